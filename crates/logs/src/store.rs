//! Keeps the logs of one service in a folder, within its limits of age and size.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cutover_spec::LogLimits;
use jiff::Timestamp;

use crate::block::{Extent, FULL};
use crate::file::{self, BlockReader};
use crate::stream::{LogFile, Stream};
use crate::{Cursor, NOTE, Positions, Query, Snapshot, Source};

/// Lines of probes get at most this share of `size`, and give way to any other line.
const PROBE_SHARE: u64 = 10;
/// Logs leave this much of the disk free, or a tenth of a small one.
const DISK_RESERVE: u64 = 500 << 20;
/// How much of a source's latest output stays in memory while the disk takes none.
const UNWRITTEN: usize = 64 << 10;

/// A line to be stored. Its secrets are masked already.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub time: Timestamp,
    pub text: String,
    pub is_probe: bool,
}

struct Log {
    cursor: Cursor,
    /// Its own lines, and those of probes. They are written in this order, each with the cursor, so
    /// a crash between the two loses only lines of probes.
    streams: [Stream; 2],
}

impl Default for Log {
    fn default() -> Self {
        Self { cursor: Cursor::default(), streams: [false, true].map(Stream::new) }
    }
}

pub struct Store {
    folder: PathBuf,
    /// Nothing is removed until they are known.
    pub limits: Option<LogLimits>,
    logs: BTreeMap<Source, Log>,
    /// Those that are damaged or of a later format. They count, and expire by their last change.
    unreadable: Vec<LogFile>,
    last_number: u64,
}

impl Store {
    /// The folder is created with the first file.
    pub fn open(folder: PathBuf) -> Self {
        let mut found = BTreeMap::new();
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_suffix(".zst")?.parse::<u64>().ok());
            if let (Some(number), Ok(metadata)) = (number, entry.metadata()) {
                found.insert(number, (entry.path(), metadata));
            }
        }
        let last_number = found.keys().next_back().copied().unwrap_or(0);
        let (mut logs, mut unreadable) = (BTreeMap::<Source, Log>::new(), Vec::new());
        let mut reader = BlockReader::default();
        for (path, metadata) in found.into_values() {
            let length = metadata.len();
            let Some((header, frames)) = file::list(&path, length, 0) else {
                let changed = metadata.modified().ok().and_then(|at| Timestamp::try_from(at).ok());
                let extent = Extent { latest: changed.unwrap_or_default(), ..Extent::default() };
                unreadable.push(LogFile::closed(path, length, extent));
                continue;
            };
            let log = logs.entry(header.source).or_default();
            let stream = &mut log.streams[usize::from(header.is_probes)];
            let cursor = stream.adopt(path, length, frames, &mut reader);
            log.cursor = log.cursor.max(cursor.unwrap_or_default());
        }
        Self { folder, limits: None, logs, unreadable, last_number }
    }

    pub fn cursor(&self, source: &Source) -> Cursor {
        self.logs.get(source).map(|log| log.cursor).unwrap_or_default()
    }

    /// Its container is gone, so the next line is new even if it has the time of the last.
    pub fn mark_removed(&mut self, source: &Source) {
        if let Some(log) = self.logs.get_mut(source) {
            log.cursor.count = 0;
        }
    }

    /// Adds the next line that a source has printed. It can be found at once, and is written later.
    pub fn push(&mut self, source: &Source, entry: &Entry) {
        if !self.logs.contains_key(source) {
            self.logs.insert(source.clone(), Log::default());
        }
        let Some(log) = self.logs.get_mut(source) else { return };
        log.cursor.advance(entry.time);
        let pending = &mut log.streams[usize::from(entry.is_probe)].pending;
        pending.push(entry.time, &entry.text);
        if pending.text.len() >= FULL {
            self.flush(source);
        }
    }

    /// Adds a line of cutover's own to a source's.
    pub fn note(&mut self, source: &Source, time: Timestamp, text: &str) {
        let log = self.logs.entry(source.clone()).or_default();
        log.cursor = log.cursor.max(Cursor { time, count: 0 });
        log.streams[0].pending.push(time, &format!("{NOTE} {text}"));
    }

    /// Writes what is pending of a source. Where that fails, its latest lines wait in memory.
    pub fn flush(&mut self, source: &Source) {
        let Self { folder, limits, logs, last_number, .. } = self;
        let Some(Log { cursor, streams }) = logs.get_mut(source) else { return };
        if streams.iter().all(|stream| stream.pending.text.is_empty()) {
            return;
        }
        let (limits, mut written) = (limits.unwrap_or_default(), prepare(folder));
        for stream in streams.iter_mut().filter(|stream| !stream.pending.text.is_empty()) {
            let new_path = || {
                *last_number = last_number.saturating_add(1);
                folder.join(format!("{last_number:010}.zst"))
            };
            written = written.and_then(|()| stream.write(source, *cursor, &limits, new_path));
            if let Err(error) = &written
                && stream.pending.text.len() > 2 * UNWRITTEN
            {
                let why = format!("{NOTE} earlier lines were dropped: {error}");
                stream.shorten_pending(UNWRITTEN, &why);
            }
        }
        self.limit_size();
    }

    /// Writes all that is pending, and removes what is beyond the limits.
    pub fn maintain(&mut self, now: Timestamp) {
        for source in self.logs.keys().cloned().collect::<Vec<_>>() {
            self.flush(&source);
        }
        let Some(limits) = self.limits else { return };
        let horizon = now.checked_sub(limits.keep).unwrap_or_default();
        for (_, files) in self.file_lists() {
            files.retain(|file| file.extent.latest >= horizon || !remove(file));
        }
        self.logs.retain(|_, log| {
            log.cursor.time >= horizon || log.streams.iter().any(|own| !own.files.is_empty())
        });
        self.limit_size();
    }

    /// Each list of files, with whether they hold the lines of probes.
    fn file_lists(&mut self) -> impl Iterator<Item = (bool, &mut Vec<LogFile>)> {
        let streams = self.logs.values_mut().flat_map(|log| &mut log.streams);
        let lists = streams.map(|stream| (stream.is_probes, &mut stream.files));
        lists.chain([(false, &mut self.unreadable)])
    }

    fn limit_size(&mut self) {
        let Some(LogLimits { size, .. }) = self.limits else { return };
        loop {
            let mut sizes = [0, 0];
            for (is_probes, files) in self.file_lists() {
                sizes[usize::from(is_probes)] += files.iter().map(LogFile::size).sum::<u64>();
            }
            let [own, probes] = sizes;
            if own + probes <= size && probes <= size / PROBE_SHARE {
                return;
            }
            let lists = self.file_lists().filter(|(_, files)| !files.is_empty());
            match lists.min_by_key(|(is_probes, files)| (!*is_probes, files[0].extent.latest)) {
                Some((_, files)) if remove(&files[0]) => drop(files.remove(0)),
                _ => return,
            }
        }
    }

    /// Removes all lines, and the folder.
    pub fn delete(&mut self) -> io::Result<()> {
        self.logs.clear();
        self.unreadable.clear();
        cutover_state::remove_dir(&self.folder)
    }

    /// What a search needs to read the lines after `positions`, which move to the end.
    pub fn snapshot(&self, query: &Query, positions: &mut Positions) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let mut streams = Vec::new();
        for (source, log) in &self.logs {
            let own = log.streams.iter().filter(|stream| !stream.is_empty());
            streams.extend(own.map(|stream| (source, stream)));
        }
        if let Some(running) = &query.running {
            let gone = streams.iter().filter(|(source, _)| !running.contains(&source.revision));
            let last = gone.max_by_key(|(_, stream)| stream.latest());
            let last = last.map(|(source, _)| source.revision.clone());
            streams.retain(|(Source { revision, .. }, _)| {
                running.contains(revision) || last.as_ref() == Some(revision)
            });
        }
        for (source, stream) in streams {
            snapshot.add(source, stream, query, positions);
        }
        snapshot
    }
}

fn remove(file: &LogFile) -> bool {
    cutover_state::if_exists(std::fs::remove_file(&file.path)).is_ok()
}

/// Creates the folder, unless the rest of its disk is needed for the host's state.
fn prepare(folder: &Path) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder.ancestors().find(|own| own.exists()).unwrap_or(folder))?;
    let [free, total] = [disk.f_bavail, disk.f_blocks].map(|n| n.saturating_mul(disk.f_frsize));
    if free < DISK_RESERVE.min(total / 10) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is almost full"));
    }
    cutover_state::private_dir(folder)
}
