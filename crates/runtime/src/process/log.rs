//! Writes and reads a process's log: timestamped lines in two files of bounded size.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cutover_protocol::status::LogLine;
use cutover_spec::ReplicaName;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use jiff::Timestamp;
use tokio::sync::mpsc;

use super::folder::{Folder, RunState};
use crate::LogSpan;
use crate::log_line::log_line;

const MAX_FILE: u64 = 10 << 20;
/// A supervisor writes the last lines after its process has exited, and then records the exit.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(3);
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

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

pub fn read(folder: Folder, replica: ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
    let (sender, mut receiver) = mpsc::channel(256);
    tokio::task::spawn_blocking(move || {
        let mut reader = Reader { replica, partial: Vec::new() };
        match span {
            LogSpan::Last(count) => {
                let lines = reader.last(&folder.log(), count);
                lines.into_iter().try_for_each(|line| sender.blocking_send(line)).ok()
            }
            LogSpan::Follow(after) => reader.follow(&folder, after, &sender),
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

struct Reader {
    replica: ReplicaName,
    /// The start of a line whose end is not written yet.
    partial: Vec<u8>,
}

impl Reader {
    fn next(&mut self, file: &mut BufReader<File>) -> Option<LogLine> {
        loop {
            file.read_until(b'\n', &mut self.partial).ok()?;
            if !self.partial.ends_with(b"\n") {
                return None;
            }
            if let Some(line) = log_line(&self.replica, &std::mem::take(&mut self.partial)) {
                return Some(line);
            }
        }
    }

    fn last(&mut self, path: &Path, count: u32) -> VecDeque<LogLine> {
        let mut lines = VecDeque::new();
        for mut file in [&older(path), path].into_iter().flat_map(File::open).map(BufReader::new) {
            while let Some(line) = self.next(&mut file) {
                lines.push_back(line);
                lines.drain(..lines.len().saturating_sub(count as usize));
            }
        }
        lines
    }

    fn follow(
        &mut self,
        folder: &Folder,
        after: Timestamp,
        sender: &mpsc::Sender<LogLine>,
    ) -> Option<()> {
        let inode =
            |metadata: std::io::Result<std::fs::Metadata>| metadata.ok().map(|found| found.ino());
        let mut open: Option<BufReader<File>> = None;
        let mut died = None;
        while !sender.is_closed() {
            // Both are looked at before the read, so that the read gets all that came before them.
            let running = match folder.run() {
                Some(RunState::Ended { .. }) => false,
                Some(RunState::Started { process, .. }) if process.is_alive() => true,
                _ => died.get_or_insert_with(Instant::now).elapsed() < SUPERVISOR_TIMEOUT,
            };
            let current = inode(folder.log().metadata());
            while let Some(line) = open.as_mut().and_then(|file| self.next(file)) {
                if line.time > after {
                    sender.blocking_send(line).ok()?;
                }
            }
            if current.is_some()
                && current != open.as_ref().and_then(|file| inode(file.get_ref().metadata()))
            {
                open = Some(BufReader::new(File::open(folder.log()).ok()?));
            } else if running {
                std::thread::sleep(FOLLOW_INTERVAL);
            } else {
                break;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_bounded_and_its_end_spans_both_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut writer = Writer::new(path.clone());
        for number in 0..21 {
            writer.append(format!("{number} {}\n", "x".repeat(1 << 20)).as_bytes());
        }
        let mut reader = Reader { replica: ReplicaName::observed("r"), partial: Vec::new() };
        let numbers = |lines: VecDeque<LogLine>| {
            lines.iter().map(|line| line.text[..2].to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(numbers(reader.last(&path, 3)), ["18", "19", "20"]);
        assert_eq!(reader.last(&path, 100).len(), 11);
    }
}
