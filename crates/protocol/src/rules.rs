//! Defines a route's rules for public requests: paths, basic auth, assets and error pages. They
//! hold no password.

use cutover_spec::{ErrorPages, Secret};
use serde::{Deserialize, Serialize};
use subtle::{Choice, ConstantTimeEq};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// Empty for all paths. Among the routes of a name, the longest that fits wins.
    pub path: String,
    pub strips_path: bool,
    pub canonical_host: Option<String>,
    pub logins: Option<BasicAuthHashes>,
    pub compresses: bool,
    pub is_sticky: bool,
    /// A file is served from the first set that has it.
    pub assets: Vec<AssetSet>,
    pub pages: ErrorPages,
    /// If set, it is served in place of the app.
    pub maintenance_page: Option<String>,
}

/// The static files of one revision. Hosts store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssetSet {
    /// The start of their URLs.
    pub path: String,
    /// A hash of the files, which names their folder among the service's.
    pub digest: String,
    /// A name never gets other content, so browsers need not ask again.
    pub is_immutable: bool,
}

/// Who may pass basic auth, as salted hashes of `user:password`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BasicAuthHashes {
    salt: [u8; 32],
    hashes: Vec<Secret>,
}

impl BasicAuthHashes {
    /// An empty password lets nobody in.
    pub fn new<'a>(salt: [u8; 32], users: impl Iterator<Item = (&'a String, &'a Secret)>) -> Self {
        let mut hashes = Vec::new();
        for (user, password) in users.filter(|(_, password)| !password.expose().is_empty()) {
            let hash =
                blake3::keyed_hash(&salt, format!("{user}:{}", password.expose()).as_bytes());
            hashes.push(Secret::new(hash.to_hex().as_str()));
        }
        Self { salt, hashes }
    }

    /// Runs in constant time, so it shows neither how close a guess was nor whether the user
    /// exists.
    pub fn admit(&self, credentials: &[u8]) -> bool {
        let guess = blake3::keyed_hash(&self.salt, credentials).to_hex();
        let is_guess = |hash: &Secret| hash.expose().as_bytes().ct_eq(guess.as_bytes());
        self.hashes.iter().fold(Choice::from(0), |found, hash| found | is_guess(hash)).into()
    }
}
