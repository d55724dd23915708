//! Selects services by name or by glob.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::{Environment, Group, ServiceName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    Exactly(ServiceName),
    /// A glob (`*`, `?`) over whole names. A plain name may leave out the role, or the group and
    /// the role.
    Pattern(String),
    /// Matches only within one environment's group, by the names with or without its suffix.
    Confined {
        selector: Box<Self>,
        group: Group,
        environment: Environment,
    },
}

impl Selector {
    pub fn new(pattern: impl Into<String>) -> Self {
        let pattern = pattern.into();
        let whole = pattern.parse().ok().filter(|name: &ServiceName| name.role.is_some());
        whole.map_or(Self::Pattern(pattern), Self::Exactly)
    }

    pub fn of_group(group: &Group) -> Self {
        Self::Pattern(format!("{group}.*"))
    }

    /// Whether the user has asked for several services at once.
    pub fn is_glob(&self) -> bool {
        match self {
            Self::Exactly(_) => false,
            Self::Pattern(pattern) => pattern.contains(['*', '?']),
            Self::Confined { selector, .. } => selector.is_glob(),
        }
    }

    /// Qualifies a bare name with the group of the command's file.
    pub fn within(self, group: &Group) -> Self {
        match &self {
            Self::Pattern(name) if !self.is_glob() && !name.contains('.') => {
                Self::Pattern(format!("{group}.{name}"))
            }
            _ => self,
        }
    }

    /// Restricts it to `group`, which is that of the environment.
    pub fn confined(self, group: &Group, environment: &Environment) -> Self {
        let declared = group.as_declared(Some(environment));
        let text = self.clone().within(group).to_string();
        match text.split_once('.').filter(|_| !self.is_glob()) {
            Some((first, rest)) if first == group.as_str() || first == declared.as_str() => {
                Self::new(format!("{group}.{rest}"))
            }
            _ => Self::Confined {
                selector: self.into(),
                group: group.clone(),
                environment: environment.clone(),
            },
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
            Self::Confined { selector, group, environment } => {
                name.group == *group
                    && (selector.matches(name)
                        || selector.matches(&name.as_declared(Some(environment))))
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
            Self::Confined { selector, group, .. } => write!(f, "{selector} of {group}"),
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

    #[test]
    fn in_an_environment_no_selector_reaches_another() {
        let names = ["shop.api.web", "shop-qa.api.web", "shop-dev.api.web", "blog-qa.api.web"];
        let selected = |pattern| {
            let selector = Selector::new(pattern)
                .confined(&"shop-qa".parse().unwrap(), &"qa".parse().unwrap());
            Vec::from_iter(
                names.into_iter().filter(|name| selector.matches(&name.parse().unwrap())),
            )
        };
        for pattern in
            ["*", "*.web", "shop*", "shop.*", "api", "shop.api", "shop.api.web", "shop-qa.api"]
        {
            assert_eq!(selected(pattern), ["shop-qa.api.web"], "{pattern}");
        }
        for pattern in ["shop-dev.api.web", "blog-qa.*", "blog.api", "db"] {
            assert!(selected(pattern).is_empty(), "{pattern}");
        }
    }
}
