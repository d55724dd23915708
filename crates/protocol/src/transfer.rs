//! Describes an image or a folder that the CLI transfers to a host, and logins for registries.
//!
//! A transfer consists of blobs that are named by their content, so a host asks only for the
//! missing ones.

use std::fmt;

use cutover_spec::Secret;
use serde::{Deserialize, Serialize};

/// The most bytes that follow one [`crate::agent::Deliver`].
pub const MAX_SLICE: usize = 64 << 10;

/// A hash in hex, which is safe as a file's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// Half of the hash is plenty, and keeps the listing of a large folder small.
    pub fn of(hash: blake3::Hash) -> Self {
        Self(hash.to_hex()[..32].to_owned())
    }

    /// From the `ALGORITHM:HEX` of an engine.
    pub fn of_layer(diff_id: &str) -> Option<Self> {
        diff_id.split_once(':')?.1.to_owned().try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hex && (32..=128).contains(&text.len()) { Ok(Self(text)) } else { Err("no hash") }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TransferManifest {
    /// Identifies the whole transfer, and names the blob that describes the others: an image's
    /// configuration, or a folder's [`FolderListing`].
    pub key: Digest,
    /// An image's layers, lowest first. A folder has none.
    pub layers: Vec<Digest>,
    /// Whether the host may reuse blobs from the images or folders that it has.
    #[serde(rename = "is_sparing")]
    pub reuses_blobs: bool,
}

/// A folder's entries, each after the folder that holds it.
pub type FolderListing = Vec<FolderEntry>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FolderEntry {
    pub path: String,
    pub content: EntryContent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryContent {
    Folder,
    File { digest: Digest, is_executable: bool },
    Link { target: String },
}

/// A login for one pull. No host stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RegistryLogin {
    /// As [`cutover_spec::ImageRef::registry`] names it.
    pub server: String,
    pub proof: RegistryCredential,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegistryCredential {
    Password { username: Secret, password: Secret },
    IdentityToken(Secret),
}

impl RegistryLogin {
    /// The key under which Docker stores the login for `server`.
    pub fn address(server: &str) -> &str {
        if server == "docker.io" { "https://index.docker.io/v1/" } else { server }
    }
}
