//! Hosts, and how `ssh` reaches them.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::Inventory;
use crate::names::{Invalid, stored_as_text};

/// An entry of `hosts`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// The operator's own machine, reached without SSH.
    Local,
    /// `[user@]name[:port]`. The name never starts with `-`, so `ssh` cannot take it for an option.
    Remote { name: String, port: Option<u16>, user: Option<String> },
}

impl Host {
    /// The host without its user and port.
    pub fn name(&self) -> &str {
        match self {
            Self::Local => "local",
            Self::Remote { name, .. } => name,
        }
    }

    /// The host in one spelling, whoever logs in there.
    pub fn machine(&self) -> Self {
        match self {
            Self::Local => Self::Local,
            Self::Remote { name, port, .. } => Self::Remote {
                name: name.to_lowercase(),
                port: port.filter(|port| *port != 22),
                user: None,
            },
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.machine() == other.machine()
    }
}

pub(crate) fn is_plain_word(text: &str, also: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || also.contains(c))
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text == "local" {
            return Ok(Self::Local);
        }
        let invalid =
            |hint: &str| Invalid::new(format!("`{}` is not a host", text.escape_debug()), hint);
        let form =
            || invalid("write [USER@]NAME[:PORT], with an IPv6 address in brackets, or `local`");
        let (user, rest) = match text.rsplit_once('@') {
            Some((user, rest)) if is_plain_word(user, "@") => (Some(user.to_owned()), rest),
            Some(_) => return Err(form()),
            None => (None, text),
        };
        let is_ipv6 = |name: &str| name.parse::<Ipv6Addr>().is_ok();
        let (name, port) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((name, "")) if is_ipv6(name) => (name, None),
            Some((name, port)) if is_ipv6(name) => {
                (name, Some(port.strip_prefix(':').ok_or_else(form)?))
            }
            _ if is_ipv6(rest) => (rest, None),
            _ => rest.split_once(':').map_or((rest, None), |(name, port)| (name, Some(port))),
        };
        if !is_ipv6(name) && !is_plain_word(name, "") {
            return Err(form());
        }
        let port = port
            .map(|port| port.parse().ok().filter(|port| *port != 0))
            .map(|port| port.ok_or_else(|| invalid("use a port from 1 to 65535")))
            .transpose()?;
        Ok(Self::Remote { name: name.to_owned(), port, user })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Remote { name, port, user } = self else {
            return f.write_str("local");
        };
        if let Some(user) = user {
            write!(f, "{user}@")?;
        }
        if name.contains(':') {
            write!(f, "[{name}]")?
        } else {
            f.write_str(name)?
        }
        port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

stored_as_text!(Host);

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

/// As an entry of `hosts` would say it.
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

    /// `local` has none.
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
        let address = address.parse::<Ipv6Addr>().map_or(address, |it| it.to_string());
        Some((address.to_lowercase(), port.unwrap_or(22)))
    }

    /// Whether a word of `--limit` means the host: as written, by its name, by a group of the
    /// inventory, or by a glob (`*`, `?`) over those.
    pub fn is_called(&self, host: &Host, glob: &str) -> bool {
        WildMatch::new(glob).matches(host.name())
            || glob == host.to_string()
            || self.inventory.as_ref().is_some_and(|inventory| inventory.calls(host, glob))
    }
}

/// The options that are neither a flag nor after one, which `ssh` would take for the host.
pub(crate) fn stray_words(options: &[String]) -> impl Iterator<Item = &String> {
    let is_flag = |index: usize| options[index].starts_with('-');
    let is_stray =
        move |index: &usize| !is_flag(*index) && !index.checked_sub(1).is_some_and(is_flag);
    (0..options.len()).filter(is_stray).map(|index| &options[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_print_as_written() {
        for text in
            ["local", "h1", "root@h1", "a.b@corp@h_1:22", "deploy@[2001:db8::1]:2222", "[::1]"]
        {
            assert_eq!(text.parse::<Host>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn nothing_that_ssh_or_a_shell_could_misread_is_a_host() {
        for text in [
            "",
            "-oProxyCommand=x",
            "-l@h",
            "h 1",
            "h;id",
            "@h",
            "h:",
            "h:0",
            "h:65536",
            "[h]",
            "[::1]22",
        ] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
