//! Keeps the Ansible variables that affect a connection, and drops all others.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use crate::Problem;

// Of two names for one setting, Ansible takes the later in these lists, wherever each is set.
pub(super) const ADDRESS: &[&str] = &["ansible_host", "ansible_ssh_host"];
pub(super) const USER: &[&str] = &["ansible_user", "ansible_ssh_user"];
pub(super) const PORT: &[&str] = &["ansible_port", "ansible_ssh_port"];
pub(super) const KEY: &[&str] = &["ansible_private_key_file", "ansible_ssh_private_key_file"];
pub(super) const HOST_KEY_CHECKING: &[&str] =
    &["ansible_host_key_checking", "ansible_ssh_host_key_checking"];

/// All three apply, in this order.
pub(super) const OPTIONS: &[&str] =
    &["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];
pub(super) const CONNECTION: &str = "ansible_connection";
pub(super) const EXECUTABLE: &str = "ansible_ssh_executable";
pub(super) const PRIORITY: &str = "ansible_group_priority";

const USE_A_KEY: &str = "log in with `ansible_ssh_private_key_file`, or with a key in ssh-agent";
/// The variables that cutover ignores, each with a hint.
pub(super) const UNUSED: &[(&str, &str)] = &[
    ("ansible_password", USE_A_KEY),
    ("ansible_ssh_pass", USE_A_KEY),
    ("ansible_ssh_password", USE_A_KEY),
    ("ansible_private_key", USE_A_KEY),
    ("ansible_ssh_private_key", USE_A_KEY),
    ("ansible_ssh_pkcs11_provider", "put `-o PKCS11Provider=PATH` in `ansible_ssh_common_args`"),
    ("ansible_ssh_timeout", "put `-o ConnectTimeout=SECONDS` in `ansible_ssh_common_args`"),
];

pub(super) enum Value {
    Text(String),
    Null,
    /// A list, a map, an encrypted value, or an expression of Python.
    Opaque,
}

pub(super) struct Variable {
    name: &'static str,
    pub value: Value,
    file: Rc<Path>,
    line: usize,
}

impl Variable {
    pub fn problem(&self, predicate: &str, hint: &str) -> Problem {
        Problem::new(&self.file, format!("`{}` {predicate}", self.name), hint).on_line(self.line)
    }
}

#[derive(Default)]
pub(super) struct Variables {
    by_name: BTreeMap<&'static str, Rc<Variable>>,
    /// Those written with capitals, which Ansible takes for other variables.
    miscased: BTreeMap<&'static str, Rc<Variable>>,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: Value, file: &Rc<Path>, line: usize) {
        let single = &[CONNECTION, EXECUTABLE, PRIORITY];
        let used = [ADDRESS, USER, PORT, KEY, HOST_KEY_CHECKING, OPTIONS, single];
        let mut known = used.into_iter().flatten().chain(UNUSED.iter().map(|(name, _)| name));
        if let Some(&known) = known.find(|known| known.eq_ignore_ascii_case(name)) {
            let map = if known == name { &mut self.by_name } else { &mut self.miscased };
            map.insert(known, Rc::new(Variable { name: known, value, file: file.clone(), line }));
        }
    }

    pub fn overlay(&mut self, stronger: &Self) {
        self.by_name.extend(stronger.by_name.clone());
        self.miscased.extend(stronger.miscased.clone());
    }

    pub fn miscased(&self) -> impl Iterator<Item = &Variable> {
        self.miscased.values().map(|variable| &**variable)
    }

    /// The last of these that has a value.
    pub fn get(&self, names: &[&str]) -> Option<&Variable> {
        let mut set = names.iter().rev().filter_map(|name| self.by_name.get(*name));
        set.find(|variable| !matches!(variable.value, Value::Null)).map(|variable| &**variable)
    }
}
