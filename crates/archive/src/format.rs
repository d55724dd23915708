//! Defines the format of a backup archive. It is a GNU tar with, in this order:
//!
//! 1. `.cutover-manifest`: JSON that names the format and the volumes.
//! 2. Each volume under its name, in the manifest's order, depth first, a folder before its content.
//! 3. `.cutover-checksum`: a line with the blake3 of every byte before that line.
//!
//! A volume's name cannot start with a dot, so neither entry can be taken for one.

use std::io;

use serde::{Deserialize, Serialize};

use crate::errors;

/// Format 1 is laid out alike, but has only the volumes of the accessory's own container.
pub const VERSION: u64 = 2;
pub const MANIFEST: &str = ".cutover-manifest";
pub const CHECKSUM: &str = ".cutover-checksum";
pub const BLOCK: usize = 512;
/// Two blocks of zeros end a tar.
pub const END: usize = 2 * BLOCK;
pub const BUFFER: usize = 256 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    pub volumes: Vec<String>,
}

impl Manifest {
    pub fn parse(text: &[u8]) -> io::Result<Self> {
        // The version is read alone, since a newer format may have changed every other field.
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let unreadable = |_| errors::damaged("its manifest cannot be read");
        match serde_json::from_slice::<Versioned>(text).map_err(unreadable)?.format {
            0 => Err(errors::damaged("its manifest names format 0")),
            1..=VERSION => serde_json::from_slice(text).map_err(unreadable),
            newer => Err(errors::newer_format(newer)),
        }
    }
}

/// Whether a file that starts with these bytes is a backup archive.
pub fn is_archive(start: &[u8]) -> bool {
    start.strip_prefix(MANIFEST.as_bytes()).is_some_and(|rest| rest.starts_with(b"\0"))
}

pub fn checksum_line(hasher: &blake3::Hasher) -> String {
    format!("{}\n", hasher.finalize().to_hex())
}

/// How many zeros follow an entry's data, to fill its last block.
pub fn padding(size: u64) -> usize {
    (size.wrapping_neg() % BLOCK as u64) as usize
}
