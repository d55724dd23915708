//! The messages that cutover's processes exchange.
//!
//! Both ends may be of different builds, so a message only ever gains optional fields.

pub mod access;
pub mod agent;
pub mod bridge;
pub mod call;
pub mod console;
mod failure;
pub mod gateway;
pub mod lines;
mod progress;
pub mod proxy;
pub mod report;
pub mod rules;
pub mod runner;

pub use failure::{Code, Failure};
pub use progress::Progress;
