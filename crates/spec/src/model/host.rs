//! Parses and prints an entry of `hosts`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::Invalid;
use crate::model::names::stored_as_text;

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

    /// The host in a canonical form, without its user, for comparing machines.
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
