//! Reads one container's output into the store, through all its runs.

use std::sync::Arc;
use std::time::Duration;

use cutover_logs::probes::ProbeFilter;
use cutover_logs::{Cursor, FloodLimit, Source};
use cutover_runtime::LogSpan;
use cutover_spec::Redactor;
use futures_util::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::collector::Collector;
use super::containers::Container;
use super::probe_log::ProbeLog;

/// The output of a container that may run is opened again after these pauses.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A flood is not read for this long, and then from its last lines, which may be those of a crash.
const FLOOD_PAUSE: Duration = Duration::from_secs(5);
const LINES_AFTER_FLOOD: u32 = 200;
const FLOOD_NOTE: &str = "lines are dropped here: it prints more than 1 MB a second";
/// A stamp that is further ahead is from before the clock was set back.
const MAX_AHEAD: Duration = Duration::from_secs(5);
/// Other containers get their turn after so many lines.
const LINES_A_TURN: u64 = 64;

/// What the agent's thread tells a reader. Each change has it read again.
#[derive(Clone)]
pub struct Assignment {
    pub container: Container,
    pub redactor: Arc<Redactor>,
    /// Counts the requests to read to the end.
    pub requests: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The last request after which the output was read to its end, and written.
    pub served: u64,
    /// The time of the last line in the store.
    pub time: Timestamp,
    pub is_flooded: bool,
}

pub struct Reader {
    collector: Arc<Collector>,
    source: Source,
    assignment: watch::Receiver<Assignment>,
    progress: watch::Sender<Progress>,
    probes: ProbeLog,
    filter: ProbeFilter,
    limit: FloodLimit,
}

#[derive(PartialEq)]
enum Ending {
    Closed,
    Flooded,
}

impl Reader {
    pub fn new(
        collector: Arc<Collector>,
        assignment: watch::Receiver<Assignment>,
        progress: watch::Sender<Progress>,
        probes: ProbeLog,
    ) -> Self {
        let Container { source, probed_paths, .. } = assignment.borrow().container.clone();
        let (filter, limit) = (ProbeFilter::new(&probed_paths), FloodLimit::default());
        Self { collector, source, assignment, progress, probes, filter, limit }
    }

    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let Assignment { container, requests, .. } =
                self.assignment.borrow_and_update().clone();
            let began = Instant::now();
            if self.read(None).await == Ending::Flooded {
                self.skip_flood().await;
                continue;
            }
            if self.cursor() == Cursor::default()
                && let Some(why) = self.collector.runtime.log_obstacle(&self.source.name).await
            {
                self.note((self.collector.clock)(), &why);
            }
            self.collector.with_store(|store| store.flush(&self.source));
            self.progress.send_modify(|progress| progress.served = requests);
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            pause = tokio::select! {
                changed = self.assignment.changed() => match changed {
                    Ok(()) => FIRST_PAUSE,
                    Err(_) => return,
                },
                () = sleep(pause), if container.may_run => LONGEST_PAUSE.min(pause * 2),
            };
        }
    }

    async fn skip_flood(&mut self) {
        self.note(self.cursor().time, FLOOD_NOTE);
        self.progress.send_modify(|progress| progress.is_flooded = true);
        timeout(FLOOD_PAUSE, self.assignment.changed()).await.ok();
        self.read(Some(LINES_AFTER_FLOOD)).await;
        self.progress.send_modify(|progress| progress.is_flooded = false);
    }

    /// Stores the lines that the store lacks, until the container ends; or only those among its `last`.
    async fn read(&mut self, last: Option<u32>) -> Ending {
        let (clock, mut cursor) = (self.collector.clock, self.cursor());
        let is_ahead = |time: Timestamp| time > clock() + MAX_AHEAD;
        if is_ahead(cursor.time) {
            cursor = Cursor { time: clock(), count: 0 };
        }
        self.progress.send_modify(|progress| progress.time = cursor.time);
        let span = last.map_or(LogSpan::Follow(cursor.resume_after()), LogSpan::Last);
        let mut lines = self.collector.runtime.logs(&self.source.name, span);
        let (mut is_new, mut count) = (false, 0_u64);
        let ending = loop {
            let next = match self.release(false) {
                None => lines.next().await,
                Some(wait) => match timeout(wait, lines.next()).await {
                    Ok(next) => next,
                    Err(_) => continue,
                },
            };
            let Some(line) = next else { break Ending::Closed };
            count += 1;
            if count.is_multiple_of(LINES_A_TURN) {
                tokio::task::yield_now().await;
            }
            is_new = is_new || !(is_ahead(line.time) || cursor.skips(line.time));
            if !is_new {
                continue;
            }
            if last.is_none() && !self.limit.allows(line.time, line.text.len()) {
                break Ending::Flooded;
            }
            let redactor = self.assignment.borrow().redactor.clone();
            self.filter.push(line.time, redactor.apply(line.text));
        };
        self.release(true);
        ending
    }

    /// Moves the lines that have waited long enough into the store. Gives the wait of the next.
    fn release(&mut self, takes_all: bool) -> Option<Duration> {
        loop {
            let now = (self.collector.clock)();
            let wait = self.filter.wait(now)?;
            if !takes_all && !wait.is_zero() {
                return Some(wait);
            }
            let entry = self.filter.pop(now, || self.probes.latest())?;
            self.collector.with_store(|store| store.push(&self.source, &entry));
            self.progress.send_modify(|progress| progress.time = progress.time.max(entry.time));
            self.collector.added.send_replace(());
        }
    }

    fn cursor(&self) -> Cursor {
        self.collector.with_store(|store| store.cursor(&self.source))
    }

    fn note(&self, time: Timestamp, text: &str) {
        self.collector.with_store(|store| store.note(&self.source, time, text));
        self.collector.added.send_replace(());
    }
}
