//! Reads Ansible inventories: their hosts and groups, and how to log in to each host.
//!
//! Inventories hold passwords, so no message here shows a line or a value.

mod hierarchy;
mod ini;
mod listing;
mod login;
mod pattern;
mod read;
mod variables;
mod vars_files;
mod yaml;

use indexmap::{IndexMap, IndexSet};
use wildmatch::WildMatch;

pub(crate) use self::read::read;
use crate::{Host, Problem, SshLogin};

/// The indexes of the two groups that every inventory has.
const ALL: usize = 0;
const UNGROUPED: usize = 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inventory {
    hosts: IndexMap<String, Entry>,
    groups: IndexMap<String, Members>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub host: Host,
    pub login: SshLogin,
    /// Its groups and their ancestors.
    groups: Vec<usize>,
    /// Reported only if the host is used, since an inventory may list Windows machines too.
    pub diagnostics: Diagnostics,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Diagnostics {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Members {
    hosts: IndexSet<usize>,
    children: IndexSet<usize>,
}

impl Inventory {
    /// The names of the groups, `all` and `ungrouped` included.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.groups().chain(self.hosts.keys().map(String::as_str)).collect()
    }

    /// The private keys of its hosts' logins.
    pub(crate) fn identities(&self) -> impl Iterator<Item = &std::path::Path> {
        self.hosts.values().filter_map(|entry| entry.login.identity.as_deref())
    }

    pub(crate) fn login(&self, name: &str) -> Option<&SshLogin> {
        self.hosts.get(name).map(|entry| &entry.login)
    }

    /// The host of that name, or the hosts of that group: its own first, then its children's.
    pub(crate) fn select(&self, name: &str) -> Option<Vec<&Entry>> {
        let Some(group) = self.groups.get_index_of(name) else {
            return self.hosts.get(name).map(|entry| vec![entry]);
        };
        let (mut groups, mut hosts) = (IndexSet::from([group]), IndexSet::<usize>::new());
        let mut next = 0;
        while let Some(&group) = groups.get_index(next) {
            hosts.extend(&self.groups[group].hosts);
            groups.extend(&self.groups[group].children);
            next += 1;
        }
        Some(hosts.into_iter().map(|host| &self.hosts[host]).collect())
    }

    /// Whether `glob` matches the host's name here, or one of its groups.
    pub(crate) fn calls(&self, host: &Host, glob: &str) -> bool {
        let pattern = WildMatch::new(glob);
        let is_group = |&group: &usize| {
            self.groups.get_index(group).is_some_and(|(name, _)| match group {
                // `a*` is meant for app1 and app2, not for `all`.
                ALL | UNGROUPED => name == glob,
                _ => pattern.matches(name),
            })
        };
        let mut entries = self.hosts.iter().filter(|(_, entry)| entry.host.name() == host.name());
        entries.any(|(name, entry)| pattern.matches(name) || entry.groups.iter().any(is_group))
    }
}
