//! Starts, stops, lists and watches replicas, and cutover's own two processes.

mod bundle;
pub mod docker;
mod installation;
pub mod process;
mod replicas;

pub use bundle::Bundle;
pub use installation::Installation;
pub use replicas::{
    Address, Change, Exit, ImageWish, Instance, Launch, Life, LogSpan, Report, Runtime,
};
