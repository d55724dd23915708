//! Stores the output of a service in compressed files, and searches it. It reads no clock.

mod block;
mod cursor;
mod file;
mod flood;
mod pattern;
pub mod probes;
mod search;
mod store;
mod stream;

pub use cursor::Cursor;
pub use file::Source;
pub use flood::FloodLimit;
pub use pattern::Pattern;
pub use search::{Line, Positions, Query, Search, Snapshot};
pub use store::{Entry, Store};

/// Begins each line that cutover itself adds to a log.
pub const NOTE: &str = "[cutover]";
