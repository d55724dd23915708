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

pub use actions::{ActionRequest, Commands, LineWriter};
pub use fleet_state::{FleetState, Reachability};
pub use live::Live;
pub use problems::{Problem, Severity, problems};
pub use server::{listen, serve};
pub use site::Settings;
pub use summary::{Cell, ServiceHealth, Summary, state_symbol, summaries};
