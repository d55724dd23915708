//! Holds what the translation of every role and accessory needs.

use cutover_spec::Host;

use super::secrets::Secrets;
use crate::input::Node;
use crate::notes::Notes;

pub(super) struct Context<'a> {
    pub root: &'a Node,
    pub service: String,
    pub secrets: Secrets<'a>,
    /// In place of the file's.
    pub hosts: Option<&'a [Host]>,
    pub notes: &'a Notes,
}
