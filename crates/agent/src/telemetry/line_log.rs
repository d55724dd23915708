//! Appends lines of JSON to the newer of two files, which takes the older one's place when it is full.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cutover_protocol::lines;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct LineLog {
    /// The older and the newer.
    files: [PathBuf; 2],
    max_file_bytes: u64,
}

impl LineLog {
    pub fn new(folder: &Path, names: [&str; 2], max_file_bytes: u64) -> Self {
        Self { files: names.map(|name| folder.join(name)), max_file_bytes }
    }

    pub fn append(&self, entry: &impl Serialize) -> io::Result<()> {
        let [older, newer] = &self.files;
        if newer.metadata().is_ok_and(|file| file.len() > self.max_file_bytes) {
            std::fs::rename(newer, older)?;
        }
        // The newline comes first too, so that a line cut short by a power cut spoils no other.
        let line = [&b"\n"[..], &lines::encode(entry)?].concat();
        std::fs::OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(newer)?
            .write_all(&line)
    }

    /// Oldest first, without the lines that cannot be read.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> + use<T> {
        let files = self.files.clone().map(std::fs::File::open);
        let lines = files
            .into_iter()
            .flatten()
            .flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_slice(&line).ok())
    }
}
