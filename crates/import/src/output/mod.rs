//! Generates cutover's files, validates them and writes them.

mod command;
mod defaults;
mod document;
mod files;
mod layout;
mod load;
mod member;
mod merged;
mod names;
mod paths;
mod project;

pub(crate) use command::{Command, split_command};
pub(crate) use document::{Document, KeyPath, Yaml};
pub use files::{Files, WrittenFile};
pub(crate) use layout::Layout;
pub(crate) use load::with_warnings;
pub(crate) use member::{Member, ValueSource};
pub(crate) use names::{to_name, volume_name};
pub(crate) use paths::{folder_name, relative};
pub(crate) use project::{BareNames, Project};
