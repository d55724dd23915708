//! Assembles the parts that look after each service of the host.
//!
//! Calls from a CLI change what is desired, and then wait. The loop in `reconcile` does the work.

mod controller;
mod delete;
mod gc;
mod handle;
pub mod image_recovery;
pub mod networks;
pub mod placements;
mod registry;

pub use self::controller::Controller;
pub use self::delete::delete;
pub use self::handle::{Dependencies, Service};
pub use self::registry::Services;
