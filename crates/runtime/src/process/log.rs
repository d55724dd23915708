//! Writes and reads a process's log: timestamped lines in two files of bounded size.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cutover_protocol::status::LogLine;
use cutover_spec::ReplicaName;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::folder::{Folder, RunState};
use crate::LogSpan;
use crate::log_line::log_line;

const MAX_FILE: u64 = 10 << 20;
/// A supervisor writes the last lines after its process has exited, and then records the exit.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(3);
/// A follower looks less often the longer the log has been quiet.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const BATCH_BYTES: usize = 64 << 10;
const DROPPED: &str = "[cutover] lines are dropped here: they came faster than they were read";

fn older(path: &Path) -> PathBuf {
    path.with_extension("1")
}

pub struct Writer {
    path: PathBuf,
    file: Option<File>,
    size: u64,
}

impl Writer {
    pub fn new(path: PathBuf) -> Self {
        Self { size: path.metadata().map_or(0, |found| found.len()), path, file: None }
    }

    /// A line that does not fit on the disk is lost, so that the process is never held up.
    pub fn append(&mut self, text: &[u8]) {
        if self.size >= MAX_FILE {
            std::fs::rename(&self.path, older(&self.path)).ok();
            (self.file, self.size) = (None, 0);
        }
        if self.file.is_none() {
            self.file =
                OpenOptions::new().create(true).append(true).mode(0o600).open(&self.path).ok();
        }
        let stamp = format!("{:.9} ", Timestamp::now());
        let line = [stamp.as_bytes(), text.strip_suffix(b"\n").unwrap_or(text), b"\n"].concat();
        if self.file.as_ref().is_some_and(|mut file| file.write_all(&line).is_ok()) {
            self.size += line.len() as u64;
        }
    }
}

/// Reads on another thread, which it holds only for one batch at a time.
pub fn read(folder: Folder, replica: ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
    let after = match span {
        LogSpan::Follow(after) => after,
        LogSpan::Last(count) => {
            let lines = async move {
                let lines = spawn_blocking(move || last(&folder.log(), &replica, count as usize));
                stream::iter(lines.await.unwrap_or_default())
            };
            return stream::once(lines).flatten().boxed();
        }
    };
    let follower = Follower::new(folder, replica, after);
    let batches =
        stream::unfold((follower, Instant::now()), |(mut follower, mut heard)| async move {
            let (batch, follower) =
                spawn_blocking(move || (follower.batch(), follower)).await.ok()?;
            let batch = batch?;
            if batch.is_empty() {
                tokio::time::sleep((heard.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                    .await;
            } else {
                heard = Instant::now();
            }
            Some((stream::iter(batch), (follower, heard)))
        });
    batches.flatten().boxed()
}

/// The last whole lines of a file, for which it reads more and more of its end.
fn end_of(path: &Path, count: usize) -> std::io::Result<Vec<Vec<u8>>> {
    let (mut file, mut window) = (File::open(path)?, BATCH_BYTES as u64);
    let length = file.metadata()?.len();
    loop {
        let (start, mut bytes) = (length.saturating_sub(window), Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').skip(usize::from(start > 0));
        let lines: Vec<_> = lines.filter(|line| line.ends_with(b"\n")).collect();
        if lines.len() >= count || start == 0 {
            let wanted = &lines[lines.len().saturating_sub(count)..];
            return Ok(wanted.iter().map(|line| line.to_vec()).collect());
        }
        window *= 4;
    }
}

fn last(path: &Path, replica: &ReplicaName, count: usize) -> Vec<LogLine> {
    let newer = end_of(path, count).unwrap_or_default();
    let earlier = end_of(&older(path), count - newer.len()).unwrap_or_default();
    earlier.iter().chain(&newer).filter_map(|line| log_line(replica, line)).collect()
}

fn inode(metadata: std::io::Result<std::fs::Metadata>) -> Option<u64> {
    metadata.ok().map(|found| found.ino())
}

struct Follower {
    folder: Folder,
    replica: ReplicaName,
    after: Timestamp,
    /// The time of the last line that was read.
    reached: Timestamp,
    file: Option<BufReader<File>>,
    /// The start of a line whose end is not written yet.
    partial: Vec<u8>,
    died: Option<Instant>,
}

impl Follower {
    fn new(folder: Folder, replica: ReplicaName, after: Timestamp) -> Self {
        let (file, partial, died) = Default::default();
        Self { folder, replica, after, reached: after, file, partial, died }
    }

    /// The next lines, which may be none for now. None once the process has ended and all are read.
    fn batch(&mut self) -> Option<Vec<LogLine>> {
        let (mut lines, mut bytes) = (Vec::new(), 0);
        loop {
            // These are looked at before the read, so that the read gets all that came before them.
            let (is_running, path) = (self.is_running(), self.folder.log());
            let [earlier, current] = [&older(&path), &path].map(|path| inode(path.metadata()));
            while let Some(line) = self.next_line() {
                self.reached = line.time;
                if line.time > self.after {
                    bytes += line.text.len() + size_of::<LogLine>();
                    lines.push(line);
                }
                if bytes >= BATCH_BYTES {
                    return Some(lines);
                }
            }
            let own = self.file.as_ref().and_then(|file| inode(file.get_ref().metadata()));
            let next = if own == current || (own == earlier && current.is_none()) {
                None
            } else if own == earlier || earlier.is_none() {
                File::open(&path).ok()
            } else {
                if own.is_some() {
                    let (replica, text) = (self.replica.clone(), DROPPED.to_owned());
                    lines.push(LogLine { time: self.reached, replica, text });
                }
                File::open(older(&path)).ok()
            };
            let Some(next) = next else {
                return (is_running || !lines.is_empty()).then_some(lines);
            };
            (self.file, self.partial) = (Some(BufReader::new(next)), Vec::new());
        }
    }

    fn is_running(&mut self) -> bool {
        match self.folder.run() {
            Some(RunState::Ended { .. }) => false,
            Some(RunState::Started { process, .. }) if process.is_alive() => true,
            _ if !self.folder.0.exists() => false,
            _ => self.died.get_or_insert_with(Instant::now).elapsed() < SUPERVISOR_TIMEOUT,
        }
    }

    fn next_line(&mut self) -> Option<LogLine> {
        loop {
            self.file.as_mut()?.read_until(b'\n', &mut self.partial).ok()?;
            if !self.partial.ends_with(b"\n") {
                return None;
            }
            if let Some(line) = log_line(&self.replica, &std::mem::take(&mut self.partial)) {
                return Some(line);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(writer: &mut Writer, numbers: std::ops::Range<u32>) {
        for number in numbers {
            writer.append(format!("{number:02} {}\n", "x".repeat(1 << 20)).as_bytes());
        }
    }

    fn starts(lines: Vec<LogLine>) -> Vec<String> {
        lines.iter().map(|line| line.text[..2].to_owned()).collect()
    }

    #[test]
    fn the_log_is_bounded_and_its_end_spans_both_files() {
        let folder = tempfile::tempdir().unwrap();
        let (path, replica) = (folder.path().join("log"), ReplicaName::observed("r"));
        write(&mut Writer::new(path.clone()), 0..21);
        assert_eq!(starts(last(&path, &replica, 3)), ["18", "19", "20"]);
        assert_eq!(last(&path, &replica, 100).len(), 11);
    }

    #[test]
    fn a_follower_begins_in_the_older_file_and_says_where_it_has_missed_one() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = Folder(temporary.path().into());
        let mut writer = Writer::new(folder.log());
        let mut follower = Follower::new(folder, ReplicaName::observed("r"), Timestamp::MIN);
        let mut read = || {
            let batches = std::iter::from_fn(|| follower.batch().filter(|own| !own.is_empty()));
            starts(batches.flatten().collect())
        };
        write(&mut writer, 0..11);
        assert_eq!(read().len(), 11);
        write(&mut writer, 11..41);
        assert_eq!(read()[8..11], ["19", "[c", "30"]);
    }
}
