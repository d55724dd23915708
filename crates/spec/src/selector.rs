//! Choosing services by a glob over their names.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::ServiceName;

/// A glob (`*`, `?`) over `<group>.<service>.<role>`. A plain name may leave out the role, or the
/// group and the role.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selector(String);

impl Selector {
    pub fn new(pattern: impl Into<String>) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, name: &ServiceName) -> bool {
        WildMatch::new(&self.0).matches(&name.to_string())
            || self.0 == name.internal()
            || self.0 == name.service.as_str()
    }
}

impl From<&ServiceName> for Selector {
    fn from(name: &ServiceName) -> Self {
        Self(name.to_string())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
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
