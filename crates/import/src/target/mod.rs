//! Our files: put together, checked as `validate` checks them, and written.

mod check;
mod command;
mod document;
mod files;
mod layout;
mod member;
mod paths;
mod project;
mod scalar;
mod volumes;

pub(crate) use command::{Command, split_command};
pub(crate) use document::{Document, Spot, Yaml};
pub use files::{Files, Written};
pub(crate) use layout::Layout;
pub(crate) use member::{Member, Source};
pub(crate) use paths::{folder_name, relative};
pub(crate) use project::{BareNames, Project, to_name};
pub(crate) use volumes::volume_name;
