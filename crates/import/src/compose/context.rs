//! Holds what the translation of every Compose service needs.

use cutover_spec::Host;
use indexmap::IndexMap;

use super::env::Environment;
use super::interpolate::Variables;
use crate::input::{Budget, Node};
use crate::notes::Notes;

pub(super) type Services<'a> = IndexMap<&'a str, &'a Node>;

pub(super) struct Context<'a> {
    pub root: &'a Node,
    /// Compose's name of the project, with which the names of its volumes start.
    pub project: String,
    pub group: String,
    pub variables: &'a Variables<'a>,
    /// Of each active service.
    pub environments: IndexMap<&'a str, Environment>,
    pub budget: &'a Budget,
    pub hosts: &'a [Host],
    pub notes: &'a Notes,
}
