//! Reads the proxy's access logs, with the services' secrets masked.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use cutover_protocol::access::AccessRecord;
use cutover_protocol::agent::AccessLog;
use cutover_spec::ServiceName;
use jiff::Timestamp;

use crate::rpc::responder::Responder;
use crate::service::{Service, Services};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How far each of a log's files has been read, by inode, which a rotation keeps.
#[derive(Default)]
struct ReadPosition(BTreeMap<u64, u64>);

pub async fn send_lines(services: &Services, call: &AccessLog, responder: &Responder) -> Timestamp {
    if let Some(after) = call.follow_after {
        follow(services, call, after, responder).await
    }
    // A line reaches its file a moment after its time, so the clock cannot say how far they go.
    let mut until = Timestamp::UNIX_EPOCH;
    for service in services.select(&call.selector) {
        let tail = call.tail as usize;
        let (lines, _) = read(&service, ReadPosition::default(), tail.max(1)).await;
        until = lines.iter().map(|line| line.time).fold(until, Timestamp::max);
        send(&service, lines.into_iter().take(tail), responder).await;
    }
    until
}

async fn follow(
    services: &Services,
    call: &AccessLog,
    after: Timestamp,
    responder: &Responder,
) -> ! {
    let mut positions: BTreeMap<ServiceName, ReadPosition> = BTreeMap::new();
    loop {
        for service in services.select(&call.selector) {
            let position = positions.remove(&service.name).unwrap_or_default();
            let (lines, position) = read(&service, position, usize::MAX).await;
            positions.insert(service.name.clone(), position);
            send(&service, lines.into_iter().filter(|line| line.time > after), responder).await;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn send(service: &Service, lines: impl Iterator<Item = AccessRecord>, responder: &Responder) {
    let redactor = service.state().redactor();
    for line in lines {
        let path = redactor.apply(line.path);
        let user_agent = line.user_agent.map(|text| redactor.apply(text));
        responder.send(AccessRecord { path, user_agent, ..line }).await;
    }
}

/// The last `most` of the lines after the position.
async fn read(
    service: &Service,
    mut position: ReadPosition,
    most: usize,
) -> (Vec<AccessRecord>, ReadPosition) {
    let paths = service.deps.home.proxy().access_log(&service.name.to_string());
    let read = move || (position.advance(&paths, most), position);
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

impl ReadPosition {
    fn advance(&mut self, paths: &[PathBuf; 2], most: usize) -> Vec<AccessRecord> {
        // The newer is opened first, so that a rotation in between shows one file twice, and skips none.
        let mut files: Vec<_> =
            paths.iter().rev().filter_map(|path| File::open(path).ok()).collect();
        let (known, mut lines) = (std::mem::take(&mut self.0), VecDeque::new());
        while let Some(file) = files.pop() {
            let Ok(status) = file.metadata() else { continue };
            // A file shorter than its mark is a new one that was given an old inode.
            let mark = known.get(&status.ino()).copied().filter(|mark| *mark <= status.len());
            let offset = self.0.entry(status.ino()).or_insert(mark.unwrap_or(0));
            read_lines(file, offset, |line| {
                if lines.len() == most {
                    lines.pop_front();
                }
                lines.push_back(line);
            })
            .ok();
        }
        lines.iter().filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }
}

/// Leaves a line that has no end yet for the next time.
fn read_lines(mut file: File, offset: &mut u64, mut each: impl FnMut(Vec<u8>)) -> io::Result<()> {
    file.seek(SeekFrom::Start(*offset))?;
    let mut reader = BufReader::new(file);
    loop {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Ok(());
        }
        *offset += line.len() as u64;
        each(line);
    }
}
