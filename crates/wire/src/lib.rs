//! The messages that cutover's processes exchange.
//!
//! Both ends may be of different builds, so a message only ever gains optional fields.

mod failure;
pub mod lines;
pub mod proxy;

pub use failure::{Code, Failure};
