//! Collects an inventory's hosts and groups while either format is parsed.

use std::path::Path;
use std::rc::Rc;

use indexmap::IndexMap;

use super::Members;
use super::pattern::{self, MAX_LISTED};
use super::variables::{Value, Variables};
use crate::{Invalid, Problem};

const MAX_GROUPS: usize = 10_000;
/// Hosts in groups, counted with ranges expanded, and again with the groups' ancestors.
pub(super) const MAX_MEMBERSHIPS: usize = 200_000;

pub(super) struct Listing {
    pub path: Rc<Path>,
    pub hosts: IndexMap<String, ListedHost>,
    pub groups: IndexMap<String, ListedGroup>,
    memberships: usize,
}

#[derive(Default)]
pub(super) struct ListedHost {
    pub line: usize,
    pub groups: Vec<usize>,
    pub variables: Variables,
    pub ignored_port: Option<Problem>,
    port: Option<u16>,
}

#[derive(Default)]
pub(super) struct ListedGroup {
    pub members: Members,
    /// Each with the line that makes it one.
    pub parents: Vec<(usize, usize)>,
    pub variables: Variables,
}

impl Listing {
    pub fn new(path: &Path) -> Self {
        let groups = ["all", "ungrouped"].map(|name| (name.to_owned(), ListedGroup::default()));
        Self { path: path.into(), hosts: IndexMap::new(), groups: groups.into(), memberships: 0 }
    }

    pub fn problem(&self, line: usize, message: &str, hint: &str) -> Problem {
        Problem::new(&self.path, message, hint).on_line(line)
    }

    pub fn name_of(&self, group: usize) -> &str {
        self.groups.get_index(group).map_or("", |(name, _)| name)
    }

    /// Past a limit, reading stops: every further line would be one more error.
    pub fn is_full(&self) -> bool {
        self.hosts.len() > MAX_LISTED
            || self.groups.len() > MAX_GROUPS
            || self.memberships > MAX_MEMBERSHIPS
    }

    fn check_size(&self) -> Result<(), Invalid> {
        if self.is_full() { Err(too_large()) } else { Ok(()) }
    }

    pub fn add_group(&mut self, name: &str) -> Result<usize, Invalid> {
        let is_allowed = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || name.len() > pattern::MAX_NAME || !name.chars().all(is_allowed) {
            let hint = "use letters, digits, `_`, `-` and `.`";
            return Err(Invalid::new("this is not a group's name", hint));
        }
        let entry = self.groups.entry(name.to_owned());
        let group = entry.index();
        entry.or_default();
        self.check_size().map(|()| group)
    }

    pub fn add_child(&mut self, parent: usize, child: usize, line: usize) {
        if self.groups[parent].members.children.insert(child) {
            self.groups[child].parents.push((parent, line));
        }
    }

    pub fn add_hosts(
        &mut self,
        group: usize,
        pattern: &str,
        variables: &Variables,
        line: usize,
    ) -> Result<(), Invalid> {
        let (names, port) = pattern::expand(pattern)?;
        self.memberships += names.len();
        for name in names {
            let host = self.add_host(name, port, line);
            self.hosts[host].variables.overlay(variables);
            self.join(group, host);
        }
        self.check_size()
    }

    pub fn join(&mut self, group: usize, host: usize) {
        if self.groups[group].members.hosts.insert(host) {
            self.hosts[host].groups.push(group);
        }
    }

    fn add_host(&mut self, name: String, port: Option<u16>, line: usize) -> usize {
        if let Some(host) = self.hosts.get_index_of(&name) {
            if port.is_some() && port != self.hosts[host].port {
                let first = self.hosts[host].line;
                let message = format!("this port is not used: line {first} lists `{name}` first");
                let hint = "give each machine its own name, with `ansible_host` and `ansible_port`";
                self.hosts[host].ignored_port = Some(self.problem(line, &message, hint));
            }
            return host;
        }
        let mut host = ListedHost { line, port, ..ListedHost::default() };
        if let Some(port) = port {
            host.variables.set("ansible_port", Value::Text(port.to_string()), &self.path, line);
        }
        self.hosts.insert_full(name, host).0
    }
}

pub(super) fn too_large() -> Invalid {
    Invalid::new(
        format!(
            "the inventory has over {MAX_LISTED} hosts, {MAX_GROUPS} groups or \
             {MAX_MEMBERSHIPS} memberships"
        ),
        "split it, or narrow its ranges",
    )
}
