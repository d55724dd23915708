//! Holds one sequence of a source's lines: its files, and the block that is not written yet.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cutover_spec::LogLimits;
use jiff::Timestamp;

use crate::block::{Block, Extent};
use crate::file::{self, BlockReader, Frame};
use crate::{Cursor, Source};

/// Files are removed whole, so each holds only this share of `size`, and of `keep`.
const FILES_IN_SIZE: u64 = 16;
const FILES_IN_KEEP: u32 = 8;
const MAX_FILE: u64 = 16 << 20;
/// What a file takes of a disk, at the least.
const DISK_BLOCK: u64 = 4096;

pub struct LogFile {
    pub path: Arc<Path>,
    pub length: u64,
    pub extent: Extent,
    /// Nothing is added to a file of an earlier agent, whose end may be torn.
    is_open: bool,
}

impl LogFile {
    pub fn closed(path: PathBuf, length: u64, extent: Extent) -> Self {
        Self { path: path.into(), length, extent, is_open: false }
    }

    pub fn size(&self) -> u64 {
        self.length.max(1).next_multiple_of(DISK_BLOCK)
    }

    fn takes(&self, block: &Extent, limits: &LogLimits) -> bool {
        let age = block.latest.duration_since(self.extent.earliest).unsigned_abs();
        self.is_open
            && self.length < (limits.size / FILES_IN_SIZE).min(MAX_FILE)
            && age < limits.keep / FILES_IN_KEEP
    }
}

pub struct Stream {
    /// Unique in this process, so that a follower can tell it from one that it has replaced.
    pub id: u64,
    pub is_probes: bool,
    /// Oldest first.
    pub files: Vec<LogFile>,
    pub pending: Block,
}

impl Stream {
    pub fn new(is_probes: bool) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = COUNT.fetch_add(1, Ordering::Relaxed);
        Self { id, is_probes, files: Vec::new(), pending: Block::default() }
    }

    /// The time of its last line.
    pub fn latest(&self) -> Timestamp {
        let files = self.files.iter().map(|file| file.extent.latest);
        files.fold(self.pending.extent.latest, Timestamp::max)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.pending.text.is_empty()
    }

    /// Takes over a file, and gives the cursor of its last block that a power cut has left whole.
    pub fn adopt(
        &mut self,
        path: PathBuf,
        length: u64,
        mut frames: Vec<Frame>,
        reader: &mut BlockReader,
    ) -> Option<Cursor> {
        while frames.last().is_some_and(|last| reader.read(&path, last).is_err()) {
            frames.pop();
        }
        let mut extent = Extent::at(self.pending.extent.start);
        for frame in &frames {
            extent.extend(&frame.extent);
        }
        self.pending = Block::at(extent.end());
        self.files.push(LogFile::closed(path, length, extent));
        frames.last().map(|last| last.cursor)
    }

    /// Writes the pending block, to `new_path` if it needs a new file.
    pub fn write(
        &mut self,
        source: &Source,
        cursor: Cursor,
        limits: &LogLimits,
        new_path: impl FnOnce() -> PathBuf,
    ) -> io::Result<()> {
        let (bytes, extent) = (file::encode_block(&self.pending, cursor)?, self.pending.extent);
        match self.files.last_mut().filter(|last| last.takes(&extent, limits)) {
            Some(last) => {
                last.is_open = false;
                file::append(&last.path, last.length, &bytes)?;
                (last.is_open, last.length) = (true, last.length + bytes.len() as u64);
                last.extent.extend(&extent);
            }
            None => {
                let bytes = [file::encode_header(source, self.is_probes)?, bytes].concat();
                let (path, length) = (new_path(), bytes.len() as u64);
                file::append(&path, 0, &bytes)?;
                self.files.push(LogFile { path: path.into(), length, extent, is_open: true });
            }
        }
        self.pending = Block::at(extent.end());
        Ok(())
    }

    /// Drops the older pending lines. Positions then jump, which they may not within a file.
    pub fn shorten_pending(&mut self, bytes: usize, why: &str) {
        self.pending.keep_last(bytes, why);
        if let Some(last) = self.files.last_mut() {
            last.is_open = false;
        }
    }
}
