//! Recognises the lines that an app's access log has for probes that passed.
//!
//! Where the format has a User-Agent, that decides. Otherwise a line is a probe's only if the app has
//! logged exactly as many requests for that path as there were probes at that moment, and did so for
//! the probes before. In any doubt, a line is the app's own.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use crate::Entry;

const USER_AGENT: &str = "cutover-health";
/// How long after its answer a request may be logged.
const LOG_DELAY: Duration = Duration::from_millis(50);
/// How long after it was stamped a line may arrive.
const ARRIVAL: Duration = Duration::from_millis(150);
/// How long a line waits for the probe's answer, and for other requests of the same moment.
const HOLD: Duration = Duration::from_millis(400);
const MAX_HELD_BYTES: usize = 256 << 10;
const MAX_HELD_LINES: usize = 1000;
const MAX_SEEN: usize = 64;
/// So many probes in a row must each have had their line; more, once one has had none.
const PROOF: u32 = 3;
const PROOF_AFTER_MISS: u32 = 20;

/// An HTTP probe that has passed.
#[derive(Debug, Clone)]
pub struct ProbeRequest {
    pub path: String,
    pub status: u16,
    pub sent: Timestamp,
    pub answered: Timestamp,
}

/// What a line says of a GET.
#[derive(Clone, Copy, PartialEq)]
enum Logged {
    Status(u16),
    /// Rails gives the status on a later line.
    Started,
}

fn logged(text: &str, path: &str) -> Option<Logged> {
    let (before, rest) = text.split_once("GET ")?;
    let rest = rest.trim_start_matches('"').strip_prefix(path)?;
    let rest = rest.strip_prefix([' ', '"'])?;
    if before.ends_with("Started ") {
        return Some(Logged::Started);
    }
    let word = rest.split_whitespace().find(|word| !word.starts_with("HTTP/"))?;
    // morgan colours it: `ESC[32m200ESC[0m`.
    let word =
        word.strip_prefix('\x1b').and_then(|word| word.split_once('m')).map_or(word, |own| own.1);
    word.split('\x1b').next()?.parse().ok().map(Logged::Status)
}

fn reports_trouble(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["error", "warn", "fail", "exception"].iter().any(|word| text.contains(*word))
}

/// Whether this is the line of a GET of `path` that passed, and that names `user_agent`.
pub fn is_passed_request(text: &str, path: &str, user_agent: &str) -> bool {
    matches!(logged(text, path), Some(Logged::Status(200..400)))
        && text.contains(user_agent)
        && !reports_trouble(text)
}

/// Podman stamps whole seconds.
fn is_coarse(time: Timestamp) -> bool {
    time.subsec_nanosecond() == 0
}

fn plus(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(time)
}

/// The stamps that the lines of some probes can have.
#[derive(Clone, Copy, PartialEq)]
struct Window {
    start: Timestamp,
    end: Timestamp,
}

impl Window {
    fn of(probe: &ProbeRequest, is_coarse: bool) -> Self {
        let second = Timestamp::from_second(probe.sent.as_second()).unwrap_or(probe.sent);
        let start = if is_coarse { second } else { probe.sent };
        Self { start, end: plus(probe.answered, LOG_DELAY) }
    }

    fn has(self, time: Timestamp) -> bool {
        (self.start..=self.end).contains(&time)
    }
}

/// What is known of how the app logs one probed path.
struct ProbedPath {
    path: String,
    /// The stamps of the latest lines for it.
    seen: VecDeque<Timestamp>,
    /// The last window, and whether all its lines were of probes.
    judged: Option<(Window, bool)>,
    streak: u32,
    proof: u32,
}

impl ProbedPath {
    /// The window and the status of the probes, if the line of this time is one of theirs.
    fn judge(
        &mut self,
        time: Timestamp,
        probes: &[ProbeRequest],
        now: Timestamp,
    ) -> Option<(Window, u16)> {
        let own = probes.iter().filter(|probe| probe.path == self.path);
        let own: Vec<_> = own.map(|probe| (Window::of(probe, is_coarse(time)), probe)).collect();
        let (first, probe) = *own.iter().find(|(window, _)| window.has(time))?;
        if let Some((window, is_probes)) = self.judged.filter(|(window, _)| window.has(time)) {
            return is_probes.then_some((window, probe.status));
        }
        // A readiness and a liveness probe may ask at the same moment.
        let (mut window, mut count) = (first, 0);
        for (other, _) in &own {
            if other.start <= first.end && other.end >= first.start {
                (window.start, window.end) =
                    (window.start.min(other.start), window.end.max(other.end));
                count += 1;
            }
        }
        if let Some((last, _)) = self.judged
            && own.iter().any(|(other, _)| other.start > last.end && other.end < window.start)
        {
            (self.streak, self.proof) = (0, PROOF_AFTER_MISS);
        }
        let last_second = Timestamp::from_second(window.end.as_second() + 1).unwrap_or(window.end);
        let is_complete =
            plus(if is_coarse(time) { last_second } else { window.end }, ARRIVAL) <= now;
        let lines = self.seen.iter().filter(|seen| window.has(**seen)).count();
        let has_lost_count = self.seen.len() > MAX_SEEN && self.seen[0] >= window.start;
        self.streak =
            if lines == count && !has_lost_count { self.streak.saturating_add(1) } else { 0 };
        let is_probes = is_complete && self.streak >= self.proof;
        self.judged = Some((window, is_probes));
        is_probes.then_some((window, probe.status))
    }
}

/// Takes the lines of one container, and gives them back in the same order, with those of probes marked.
pub struct ProbeFilter {
    paths: Vec<ProbedPath>,
    logs_user_agent: bool,
    /// Each with the path for which it is still to be judged.
    held: VecDeque<(Entry, Option<(usize, Logged)>)>,
    held_bytes: usize,
}

impl ProbeFilter {
    pub fn new(paths: &[String]) -> Self {
        let probed = |path: &String| ProbedPath {
            path: path.clone(),
            seen: VecDeque::new(),
            judged: None,
            streak: 0,
            proof: PROOF,
        };
        let paths = paths.iter().map(probed).collect();
        Self { paths, logs_user_agent: false, held: VecDeque::new(), held_bytes: 0 }
    }

    pub fn push(&mut self, time: Timestamp, text: String) {
        let mut paths = self.paths.iter().enumerate();
        let mut request = paths.find_map(|(at, own)| Some((at, logged(&text, &own.path)?)));
        let mut is_probe = false;
        if let Some((at, _)) = request {
            let ProbedPath { path, seen, .. } = &mut self.paths[at];
            seen.drain(..seen.len().saturating_sub(MAX_SEEN));
            seen.push_back(time);
            is_probe = is_passed_request(&text, path, USER_AGENT);
            self.logs_user_agent |= is_probe;
        }
        if self.logs_user_agent {
            request = None;
        }
        self.held_bytes += text.len();
        self.held.push_back((Entry { time, text, is_probe }, request));
    }

    /// How long [`Self::pop`] has nothing, if it holds lines.
    pub fn wait(&self, now: Timestamp) -> Option<Duration> {
        let (entry, request) = self.held.front()?;
        let is_full = self.held_bytes > MAX_HELD_BYTES || self.held.len() > MAX_HELD_LINES;
        if request.is_none() || is_full || entry.time > plus(now, HOLD) {
            return Some(Duration::ZERO);
        }
        let hold = HOLD + Duration::from_secs(is_coarse(entry.time).into());
        Some(Duration::try_from(plus(entry.time, hold).duration_since(now)).unwrap_or_default())
    }

    /// The oldest line. Taken before its wait is over, it may not be recognised.
    pub fn pop(
        &mut self,
        now: Timestamp,
        probes: impl FnOnce() -> Vec<ProbeRequest>,
    ) -> Option<Entry> {
        let (mut entry, request) = self.held.pop_front()?;
        self.held_bytes -= entry.text.len();
        if let Some((at, logged)) = request
            && let Some((window, status)) = self.paths[at].judge(entry.time, &probes(), now)
            && !reports_trouble(&entry.text)
        {
            entry.is_probe = [Logged::Started, Logged::Status(status)].contains(&logged);
            if logged == Logged::Started {
                self.mark_rest_of_rails(window, status);
            }
        }
        Some(entry)
    }

    /// These lines name no path, so they are marked only where no other request has any.
    fn mark_rest_of_rails(&mut self, window: Window, status: u16) {
        const KINDS: [&str; 3] = ["Started ", "Processing by ", "Completed "];
        let entries = self.held.iter_mut().map(|(entry, _)| entry);
        let mut lines: Vec<_> = entries
            .filter(|entry| window.has(entry.time))
            .filter(|entry| KINDS.iter().any(|kind| entry.text.contains(*kind)))
            .collect();
        if let [processing, completed] = &mut lines[..]
            && processing.text.contains("Processing by ")
            && completed.text.contains(&format!("Completed {status} "))
        {
            (processing.is_probe, completed.is_probe) = (true, true);
        }
    }
}
