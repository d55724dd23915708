//! Holds what the command line adds to a file.

use crate::{Environment, Host, ImageRef};

/// What the command line adds. `image` and `hosts` win over the file.
#[derive(Debug, Clone)]
pub struct Options {
    /// Not used for a group.
    pub image: Option<ImageRef>,
    /// For a group, the hosts of every member.
    pub hosts: Option<Vec<Host>>,
    /// Its overlays are laid over the files, and its name is added to the group's.
    pub environment: Option<Environment>,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The file is to be deployed.
    Release,
    /// The file only says which service and hosts are meant. `env.file` is not read, and the image
    /// may be missing, so the template must not be run.
    Address,
}
