//! Defines the input and output of a command that `exec`, `run`, `backup` or `restore` runs on a
//! host.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// In the replica of that index, or else in any that is ready.
    Exec { index: Option<u32>, command: Vec<String> },
    /// In a one-off copy of the running revision. With no command, the revision's own.
    Run { command: Vec<String> },
    /// In an accessory, once all of its input has arrived.
    Restore { command: Vec<String> },
    /// Writes an archive of a paused accessory's volumes and host folders.
    Archive,
    /// Reads such an archive. If it is complete, it replaces the old data when the pause ends.
    Unpack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Data(Data),
    Resize(Size),
    End,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chunk {
    Output(Data),
    Error(Data),
}

/// Any bytes, as base64.
#[derive(Clone)]
pub struct Data(pub Vec<u8>);

impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{} bytes]", self.0.len())
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map(Self)
            .map_err(serde::de::Error::custom)
    }
}
