//! Works out how `ssh` logs in to a host, from the file and the inventory.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::{Host, Inventory};

/// The `ssh` block, and the inventory, which wins over it. A host's own user and port beat both.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity: Option<PathBuf>,
    /// Raw arguments for `ssh`.
    pub options: Vec<String>,
    pub inventory: Option<Arc<Inventory>>,
}

/// How `ssh` reaches one host. What is missing is left to the user's SSH configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SshLogin {
    /// It never starts with `-`.
    pub address: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity: Option<PathBuf>,
    /// Raw arguments for `ssh`.
    pub options: Vec<String>,
}

impl SshLogin {
    pub(crate) fn at(address: &str) -> Self {
        Self { address: address.to_owned(), ..Self::default() }
    }
}

/// Prints it as an entry of `hosts`.
impl fmt::Display for SshLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Host::Remote { name: self.address.clone(), port: self.port, user: self.user.clone() }.fmt(f)
    }
}

impl Ssh {
    /// What the inventory says of a host that is reached over SSH.
    pub fn listed(&self, host: &Host) -> Option<&SshLogin> {
        self.inventory.as_ref().filter(|_| *host != Host::Local)?.login(host.name())
    }

    /// The host's `ansible_host`, or else its name.
    pub fn address_of<'a>(&'a self, host: &'a Host) -> &'a str {
        self.listed(host).map_or(host.name(), |login| &login.address)
    }

    /// Returns `None` for `local`.
    pub fn login(&self, host: &Host) -> Option<SshLogin> {
        let Host::Remote { name, port, user } = host else { return None };
        let listed = self.listed(host).cloned().unwrap_or_else(|| SshLogin::at(name));
        Some(SshLogin {
            address: listed.address,
            user: user.clone().or(listed.user).or_else(|| self.user.clone()),
            port: port.or(listed.port).or(self.port),
            identity: listed.identity.or_else(|| self.identity.clone()),
            // For `ssh`, the first value of an option wins.
            options: [listed.options, self.options.clone()].concat(),
        })
    }

    /// The address and port, which tell machines apart whoever logs in. `local` has none.
    pub(crate) fn machine(&self, host: &Host) -> Option<(String, u16)> {
        let SshLogin { address, port, .. } = self.login(host)?;
        let address = address.parse::<Ipv6Addr>().map_or(address, |ip| ip.to_string());
        Some((address.to_lowercase(), port.unwrap_or(22)))
    }

    /// Whether a word of `--limit` matches the host: as written, by its name, by a group of the
    /// inventory, or by a glob (`*`, `?`) over those.
    pub fn matches_limit(&self, host: &Host, glob: &str) -> bool {
        WildMatch::new(glob).matches(host.name())
            || glob == host.to_string()
            || self.inventory.as_ref().is_some_and(|inventory| inventory.calls(host, glob))
    }
}

/// The options that are neither a flag nor after one, which `ssh` would take for the host.
pub(crate) fn bare_arguments(options: &[String]) -> impl Iterator<Item = &String> {
    let is_flag = |index: usize| options[index].starts_with('-');
    let is_stray =
        move |index: &usize| !is_flag(*index) && !index.checked_sub(1).is_some_and(is_flag);
    (0..options.len()).filter(is_stray).map(|index| &options[index])
}
