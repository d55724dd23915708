//! The web dashboard: the live state of the fleet, and the pages that are rendered from it.
//!
//! All of it runs on one thread. No borrow is held across an `await`.

mod actions;
mod auth;
mod colors;
mod fleet_state;
mod live;
mod log_tail;
mod pages;
mod problems;
mod rollout_view;
mod series;
mod server;
mod site;
mod summary;

pub use actions::{Commands, Order, Teller};
pub use fleet_state::{Board, Contact};
pub use live::Live;
pub use problems::{Concern, Level, concerns};
pub use server::{listen, serve};
pub use site::Settings;
pub use summary::{Cell, Standing, Summary, mark, summaries};
