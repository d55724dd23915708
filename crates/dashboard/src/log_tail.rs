//! Follows the logs of replicas, for as long as a page shows them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use cutover_backend::{Backend, HostFailure, OnHost};
use cutover_protocol::status::LogLine;
use cutover_spec::{Host, Selector};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

const TAIL: u32 = 200;
const MAX_LINES: usize = 10_000;
const MAX_LENGTH: usize = 2000;
/// Long enough for a change of the filter, or a look at another page.
const LINGER: Duration = Duration::from_secs(30);

pub struct LogTail {
    /// Keyed by time and sequence number.
    pub lines: BTreeMap<(Timestamp, u64), OnHost<LogLine>>,
    /// Why a host's logs cannot be read, and when that was last reported.
    failures: BTreeMap<Host, (Instant, String)>,
    count: u64,
    wanted: Instant,
}

impl LogTail {
    /// Only recent ones: a host that keeps failing reports it again at each try.
    pub fn failures(&self) -> impl Iterator<Item = (&Host, &str)> {
        let recent = self.failures.iter().filter(|(_, (at, _))| at.elapsed() < LINGER);
        recent.map(|(host, (_, why))| (host, &**why))
    }

    fn add(&mut self, mut line: OnHost<LogLine>) {
        self.failures.remove(&line.host);
        let text = console::strip_ansi_codes(&line.value.text);
        let end = text.floor_char_boundary(MAX_LENGTH);
        line.value.text = format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" });
        self.count += 1;
        self.lines.insert((line.value.time, self.count), line);
        if self.lines.len() > MAX_LINES {
            self.lines.pop_first();
        }
    }
}

#[derive(Default, Clone)]
pub struct LogTails(Rc<RefCell<HashMap<String, Rc<RefCell<LogTail>>>>>);

impl LogTails {
    /// Starts following the logs, or extends the time for which they are followed.
    pub fn of(&self, backend: &Rc<dyn Backend>, selector: Selector) -> Rc<RefCell<LogTail>> {
        let key = selector.to_string();
        if let Some(tail) = self.0.borrow().get(&key) {
            tail.borrow_mut().wanted = Instant::now();
            return tail.clone();
        }
        let (lines, failures, count) = Default::default();
        let tail =
            Rc::new(RefCell::new(LogTail { lines, failures, count, wanted: Instant::now() }));
        self.0.borrow_mut().insert(key.clone(), tail.clone());
        let (all, own, backend) = (self.clone(), tail.clone(), backend.clone());
        tokio::task::spawn_local(async move {
            let add = |news: Result<_, &HostFailure>| match news {
                Ok(line) => own.borrow_mut().add(line),
                Err(HostFailure { host, failure }) => {
                    let failure = (Instant::now(), failure.to_string());
                    own.borrow_mut().failures.insert(host.clone(), failure);
                }
            };
            let unwanted = async {
                while own.borrow().wanted.elapsed() < LINGER {
                    sleep(LINGER / 4).await;
                }
            };
            tokio::select! {
                _ = backend.watch_logs(&selector, TAIL, &add) => {}
                () = unwanted => {}
            }
            all.0.borrow_mut().remove(&key);
        });
        tail
    }
}
