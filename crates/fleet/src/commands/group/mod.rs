//! `group install`, `group rollback` and `group uninstall`.

mod install;
mod members;
mod rollback;

pub use install::install;
pub use rollback::{rollback, uninstall};
