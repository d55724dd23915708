//! The recent output of replicas. It is followed only while a page shows it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use cutover_backend::{Backend, HostFailure, OnHost};
use cutover_protocol::report::LogLine;
use cutover_spec::{Host, Selector};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

const TAIL: u32 = 200;
const MAX_LINES: usize = 10_000;
const MAX_LENGTH: usize = 2000;
/// Long enough for a change of the filter, or a look at another page.
const LINGER: Duration = Duration::from_secs(30);

pub struct Tail {
    /// By their time, and a number of their own.
    pub lines: BTreeMap<(Timestamp, u64), OnHost<LogLine>>,
    /// Why a host's lines cannot be had, and when it last said so.
    failures: BTreeMap<Host, (Instant, String)>,
    count: u64,
    wanted: Instant,
}

impl Tail {
    /// A host that keeps failing says so again at each try.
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
pub struct Tails(Rc<RefCell<HashMap<String, Rc<RefCell<Tail>>>>>);

impl Tails {
    /// Starts to follow, or goes on for a while longer.
    pub fn of(&self, destination: &Rc<dyn Backend>, selector: Selector) -> Rc<RefCell<Tail>> {
        let key = selector.to_string();
        if let Some(tail) = self.0.borrow().get(&key) {
            tail.borrow_mut().wanted = Instant::now();
            return tail.clone();
        }
        let tail = Tail {
            lines: BTreeMap::new(),
            failures: BTreeMap::new(),
            count: 0,
            wanted: Instant::now(),
        };
        let tail = Rc::new(RefCell::new(tail));
        self.0.borrow_mut().insert(key.clone(), tail.clone());
        let (all, own, destination) = (self.clone(), tail.clone(), destination.clone());
        tokio::task::spawn_local(async move {
            let add = |news: Result<_, &HostFailure>| match news {
                Ok(line) => own.borrow_mut().add(line),
                Err(HostFailure { host, failure }) => {
                    own.borrow_mut()
                        .failures
                        .insert(host.clone(), (Instant::now(), failure.to_string()));
                }
            };
            let unwanted = async {
                while own.borrow().wanted.elapsed() < LINGER {
                    sleep(LINGER / 4).await;
                }
            };
            tokio::select! {
                _ = destination.watch_logs(&selector, TAIL, &add) => {}
                () = unwanted => {}
            }
            all.0.borrow_mut().remove(&key);
        });
        tail
    }
}
