//! Writes the access logs on a thread of its own, so that no request waits for the disk.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use cutover_protocol::access::AccessRecord;
use cutover_spec::ServiceName;
use cutover_state::ProxyDir;
use tokio::sync::oneshot;

use crate::routing::ServiceCounters;

/// Lines that find the queue full are dropped.
const QUEUE: usize = 8192;
const FILE_SIZE: u64 = 10 << 20;
/// Lines are batched for this long, so that a worker seldom has to wake the writer.
const PAUSE: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The thread ends with the last clone.
#[derive(Clone)]
pub struct AccessLog(SyncSender<Job>);

enum Job {
    Write(Arc<ServiceCounters>, Box<AccessRecord>),
    Remove(ServiceName),
    /// Is dropped once the lines before it are written.
    Flush(oneshot::Sender<()>),
}

/// One service's lines, for one write.
struct Batch {
    counters: Arc<ServiceCounters>,
    text: Vec<u8>,
    lines: u64,
}

impl AccessLog {
    pub fn start(dir: ProxyDir) -> io::Result<Self> {
        let (sender, jobs) = mpsc::sync_channel(QUEUE);
        let writer = Writer { dir, is_failing: false };
        std::thread::Builder::new().name("access-log".into()).spawn(move || writer.run(&jobs))?;
        Ok(Self(sender))
    }

    pub fn write(&self, counters: Arc<ServiceCounters>, line: Box<AccessRecord>) {
        if let Err(TrySendError::Full(Job::Write(counters, _))) =
            self.0.try_send(Job::Write(counters, line))
        {
            counters.dropped_lines.fetch_add(1, Relaxed);
        }
    }

    pub fn remove(&self, service: ServiceName) {
        let _ = self.0.try_send(Job::Remove(service));
    }

    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.0.try_send(Job::Flush(done));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, written).await;
    }
}

struct Writer {
    dir: ProxyDir,
    is_failing: bool,
}

impl Writer {
    fn run(mut self, jobs: &Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            std::thread::sleep(PAUSE);
            self.process(std::iter::once(first).chain(jobs.try_iter().take(QUEUE)));
        }
    }

    fn process(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut batches, mut flushes) = (BTreeMap::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Write(counters, line) => {
                    let empty = || Batch { counters, text: Vec::new(), lines: 0 };
                    batches.entry(line.service.clone()).or_insert_with(empty).push(&line);
                }
                Job::Remove(service) => {
                    batches.remove(&service);
                    for path in self.dir.access_log(&service.to_string()) {
                        let _ = std::fs::remove_file(path);
                    }
                }
                Job::Flush(done) => flushes.push(done),
            }
        }
        batches.values().for_each(|batch| self.write(batch));
    }

    fn write(&mut self, batch: &Batch) {
        let written = self.append(batch);
        if let Err(error) = &written {
            batch.counters.dropped_lines.fetch_add(batch.lines, Relaxed);
            if !self.is_failing {
                tracing::warn!("dropping lines of an access log: {error}");
            }
        }
        self.is_failing = written.is_err();
    }

    /// Opens the file anew and writes once, because two proxies share it during an upgrade.
    fn append(&self, batch: &Batch) -> io::Result<()> {
        let [old, current] = self.dir.access_log(&batch.counters.service.to_string());
        match std::fs::metadata(&current) {
            Ok(file) if file.len() + batch.text.len() as u64 > FILE_SIZE => {
                fs_err::rename(&current, old)?;
            }
            Ok(_) => {}
            Err(_) => current.parent().map_or(Ok(()), cutover_state::private_dir)?,
        }
        fs_err::OpenOptions::new().create(true).append(true).open(current)?.write_all(&batch.text)
    }
}

impl Batch {
    fn push(&mut self, line: &AccessRecord) {
        if serde_json::to_writer(&mut self.text, line).is_ok() {
            self.text.push(b'\n');
            self.lines += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_that_hangs_loses_lines_and_holds_up_nobody() {
        let (sender, _never_read) = mpsc::sync_channel(QUEUE);
        let line: AccessRecord = serde_json::from_str(
            r#"{"time": "2026-01-01T00:00:00Z", "id": "1", "service": "default.a.web",
                "client": "::1", "protocol": "HTTP/1.1", "method": "GET", "authority": "a.test",
                "path": "/", "status": 200, "bytes": 0, "duration_ms": 1.0}"#,
        )
        .unwrap();
        let (log, counters) =
            (AccessLog(sender), Arc::new(ServiceCounters::new(line.service.clone())));
        for _ in 0..QUEUE + 3 {
            log.write(counters.clone(), Box::new(line.clone()));
        }
        assert_eq!(counters.dropped_lines.load(Relaxed), 3);
    }
}
