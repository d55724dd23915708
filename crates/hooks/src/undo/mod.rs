//! Stores and runs the undos of hooks, which must run even if the CLI is gone.

mod recovery;
mod registered;
mod run;
mod store;

pub use recovery::{recover, run_leftover_undos};
pub use registered::RegisteredUndos;
pub use store::UndoStore;
