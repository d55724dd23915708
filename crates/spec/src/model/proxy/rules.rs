//! Describes path prefixes, redirects, basic auth, assets and error pages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Secret;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxyRules {
    /// Empty for all paths. Otherwise whole segments, each after a `/`.
    pub path: String,
    pub strips_path: bool,
    /// One of the route's names, to which the others redirect.
    pub canonical_host: Option<String>,
    /// By user. One that is not fetched yet is empty, and lets nobody in.
    pub passwords: BTreeMap<String, Secret>,
    pub compresses: bool,
    pub is_sticky: bool,
    pub assets: Option<Assets>,
    pub pages: ErrorPages,
}

impl ProxyRules {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assets {
    /// As a client asks for it, in the form of [`ProxyRules::path`].
    pub path: String,
    /// A folder of the image, or one that is relative to where a process runs.
    pub from: String,
    /// A name never gets other content, so browsers need not ask again.
    pub is_immutable: bool,
}

/// HTML in place of the proxy's own answers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorPages {
    /// The keys are statuses. They stay text, as JSON's keys are.
    pub by_status: BTreeMap<String, String>,
    pub maintenance: Option<String>,
}

/// What follows `prefix` in `path`, if it ends there at the end of a segment.
pub fn below<'a>(prefix: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(prefix)?;
    (prefix.is_empty() || rest.is_empty() || rest.starts_with('/')).then_some(rest)
}
