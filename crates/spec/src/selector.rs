//! Choosing services by a glob over their names.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Group, ServiceName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    Exactly(ServiceName),
    /// A glob (`*`, `?`) over whole names. A plain name may leave out the role, or the group and
    /// the role.
    Pattern(String),
}

impl Selector {
    pub fn new(pattern: impl Into<String>) -> Self {
        let pattern = pattern.into();
        let whole = pattern.parse().ok().filter(|name: &ServiceName| !name.is_accessory());
        whole.map_or(Self::Pattern(pattern), Self::Exactly)
    }

    pub fn of_group(group: &Group) -> Self {
        Self::Pattern(format!("{group}.*"))
    }

    /// Whether the user has asked for several services at once.
    pub fn is_glob(&self) -> bool {
        matches!(self, Self::Pattern(pattern) if pattern.contains(['*', '?']))
    }

    /// Beside a file, a bare name means a service of that file's group.
    pub fn within(self, group: &Group) -> Self {
        match &self {
            Self::Pattern(name) if !self.is_glob() && !name.contains('.') => {
                Self::Pattern(format!("{group}.{name}"))
            }
            _ => self,
        }
    }

    pub fn matches(&self, name: &ServiceName) -> bool {
        match self {
            Self::Exactly(own) => own == name,
            Self::Pattern(pattern) => {
                WildMatch::new(pattern).matches(&name.to_string())
                    || *pattern == name.internal()
                    || pattern == name.service.as_str()
            }
        }
    }
}

impl From<&ServiceName> for Selector {
    fn from(name: &ServiceName) -> Self {
        Self::Exactly(name.clone())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(name) => name.fmt(f),
            Self::Pattern(pattern) => f.write_str(pattern),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_and_short_names_select() {
        let name = "shop.api.web".parse().unwrap();
        for pattern in ["*", "shop.*.web", "shop.a?i.*", "shop.api.web", "shop.api", "api"] {
            assert!(Selector::new(pattern).matches(&name), "{pattern}");
        }
        for pattern in ["shop", "web", "shop.*.worker", "ap", ""] {
            assert!(!Selector::new(pattern).matches(&name), "{pattern}");
        }
    }
}
