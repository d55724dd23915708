//! Says which log lines to read for a finding, and picks the few that explain it.

use std::collections::BTreeMap;

use cutover_backend::{HistoryRecord, LogRequest, OnHost};
use cutover_protocol::agent::{LogFilter, Since};
use cutover_protocol::log_excerpt::{self, Relevance};
use cutover_protocol::problem::ProblemKind;
use cutover_protocol::status::LogLine;
use cutover_spec::{Host, ReplicaName, Revision, ServiceName};
use jiff::{SignedDuration, Timestamp};

use super::changes::earlier;
use super::finding::{Finding, Kind};
use super::report::printable;

const MAX_LINES: usize = 9;
/// Where none of them is an error.
const LAST_LINES: usize = 4;
/// Of each container.
const READ_LINES: u32 = 400;
/// A problem is noticed after its cause, and a command's clock is not the host's.
const LEAD: SignedDuration = SignedDuration::from_mins(1);
/// How far back to read where nothing says when a problem began.
const UNKNOWN_ONSET: SignedDuration = SignedDuration::from_hours(24);
/// What was written this long before a run's last line did not end that run.
const BEFORE_EXIT: SignedDuration = SignedDuration::from_secs(10);
/// Errors, stack frames, and lines such as `DoesNotExist: no plan`.
const ERROR_PATTERN: &str =
    r"(?i:error|exception|traceback|panic|fatal)|^[ \t]|^[A-Za-z_.]*[a-z][A-Za-z]*: ";
const LIBRARY_PATHS: [&str; 5] =
    ["-packages/", "/lib/python", "node_modules/", "node:internal", "/gems/"];
const GAP: &str = "  …";

/// What one container wrote.
pub struct Excerpt {
    pub host: Host,
    pub replica: ReplicaName,
    /// That of the last line.
    pub time: Timestamp,
    pub lines: Vec<String>,
    /// Otherwise they are only its last lines.
    pub is_error: bool,
}

pub struct LogQuery {
    pub service: ServiceName,
    pub hosts: Vec<Host>,
    revision: Option<Revision>,
    since: Timestamp,
    /// When the last of `replicas` exited. Only what they wrote just before that counts.
    exit: Option<Timestamp>,
    replicas: Vec<ReplicaName>,
    paths: Vec<String>,
    /// A process that hangs or is killed writes no error of that, so an earlier one would mislead.
    pub seeks_error: bool,
}

impl LogQuery {
    /// None where the app's output says nothing of it.
    pub fn of_finding(finding: &Finding, now: Timestamp) -> Option<Self> {
        use ProblemKind::*;
        let Kind::Problem(kind @ (OutOfMemory | CrashLoop | Replicas | Requests | Job)) =
            finding.kind
        else {
            return None;
        };
        let evidence = &finding.evidence;
        let exit = evidence.exit.map(|exit| exit.time);
        let since = match (evidence.run, finding.since.into_iter().chain(exit).min()) {
            (Some(run), _) => earlier(run.started, SignedDuration::from_secs(1)),
            (None, Some(onset)) => earlier(onset, LEAD),
            (None, None) => earlier(now, UNKNOWN_ONSET),
        };
        let is_silent_end = kind == OutOfMemory
            || evidence.exit.is_some_and(|exit| exit.out_of_memory)
            || evidence.run.is_some_and(|run| run.is_running);
        Some(Self {
            service: finding.owner.clone()?,
            hosts: vec![finding.hosts.first()?.clone()],
            // A run may outlast its revision.
            revision: finding.revision.clone().filter(|_| kind != Job),
            since,
            exit,
            replicas: evidence.replicas.clone(),
            paths: evidence.requests.iter().flat_map(|own| own.paths.keys().cloned()).collect(),
            seeks_error: !is_silent_end,
        })
    }

    pub fn of_change(HistoryRecord { service, entry, hosts }: &HistoryRecord) -> Self {
        Self {
            service: service.clone(),
            hosts: hosts.clone(),
            revision: entry.revision.clone(),
            since: earlier(entry.intent.time, LEAD),
            exit: None,
            replicas: Vec::new(),
            paths: Vec::new(),
            seeks_error: true,
        }
    }

    /// With `only_errors`, the host passes over an access log that has buried them.
    pub fn request(&self, only_errors: bool) -> LogRequest {
        let filter = LogFilter {
            since: Some(Since::Time(self.since)),
            grep: only_errors.then(|| ERROR_PATTERN.to_owned()),
            revision: self.revision.clone(),
            ..LogFilter::default()
        };
        LogRequest { filter, tail: Some(READ_LINES), follows: false }
    }

    /// The lines of the one container that says most, and of those the one that said it last.
    pub fn excerpt(&self, lines: Vec<OnHost<LogLine>>) -> Option<Excerpt> {
        let mut by_container = BTreeMap::<_, Vec<_>>::new();
        for OnHost { host, value: line } in lines {
            let line = LogLine { text: printable(&line.text), ..line };
            // A sidecar's name begins with its replica's.
            let is_of = |replica: &ReplicaName| line.replica.as_str().starts_with(replica.as_str());
            let is_wanted = (self.replicas.is_empty() || self.replicas.iter().any(is_of))
                // Kubernetes has the time of an exit in whole seconds.
                && self.exit.is_none_or(|exit| line.time.as_second() <= exit.as_second());
            if is_wanted && !is_noise(&line.text) {
                by_container.entry((host, line.replica.clone())).or_default().push(line);
            }
        }
        let excerpts =
            by_container.into_iter().filter_map(|((host, _), own)| self.of_one(host, own));
        let best = excerpts.max_by_key(|(relevance, excerpt)| (*relevance, excerpt.time));
        best.map(|(_, excerpt)| excerpt)
    }

    fn of_one(&self, host: Host, mut lines: Vec<LogLine>) -> Option<(Relevance, Excerpt)> {
        let end = lines.last()?.time;
        if self.exit.is_some() {
            lines.retain(|line| end.duration_since(line.time) <= BEFORE_EXIT);
        }
        let (relevance, range) = log_excerpt::find(&lines, &self.paths);
        let is_error = self.seeks_error && relevance >= Relevance::Error;
        let (relevance, chosen) =
            if is_error { (relevance, &lines[range]) } else { (Relevance::None, &lines[..]) };
        let LogLine { time, replica, .. } = chosen.last()?.clone();
        let texts = chosen.iter().map(|line| line.text.as_str()).collect();
        let lines = if is_error { shortened(texts) } else { last_few(texts) };
        Some((relevance, Excerpt { host, replica, time, lines, is_error }))
    }
}

/// An empty line, the marks under a line of Python, or a line of an access log.
fn is_noise(text: &str) -> bool {
    let is_status = |word: &str| word.len() == 3 && word.parse::<u16>().is_ok();
    let is_request = |method: &&str| {
        text.split_once(&format!("{method} /")).is_some_and(|(before, after)| {
            !before.to_lowercase().contains("error") && after.split([' ', '"']).any(is_status)
        })
    };
    text.chars().all(|c| " ^~".contains(c))
        || ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].iter().any(is_request)
}

/// Each only once, since every run of a crash loop writes the same.
fn last_few(texts: Vec<&str>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for text in texts.into_iter().rev() {
        if lines.len() == LAST_LINES || lines.iter().any(|later| later == text) {
            break;
        }
        lines.insert(0, text.to_owned());
    }
    lines
}

fn indentation(text: &str) -> usize {
    text.len() - text.trim_start().len()
}

/// Fits a stack trace. The frames of libraries go first, and then those furthest from the error's message.
fn shortened(mut texts: Vec<&str>) -> Vec<String> {
    texts.dedup();
    if texts.len() > MAX_LINES {
        let mut library_depth: Option<usize> = None;
        for text in &mut texts {
            let depth = indentation(text);
            // A frame's source stands below it, further in.
            library_depth = library_depth.filter(|frame| depth > *frame);
            if depth > 0 && LIBRARY_PATHS.iter().any(|path| text.contains(*path)) {
                library_depth = library_depth.or(Some(depth));
            }
            if library_depth.is_some() {
                *text = GAP;
            }
        }
        texts.dedup();
    }
    if texts.len() > MAX_LINES {
        if texts.last().is_some_and(|last| indentation(last) > 0) {
            // The message stands first, or after the last `Caused by:`.
            let cause =
                texts[MAX_LINES - 3..].iter().rposition(|text| text.starts_with("Caused by"));
            let cause = cause.map(|at| texts[MAX_LINES - 3 + at..].iter().take(2).copied());
            let end: Vec<_> = cause.into_iter().flatten().collect();
            texts.truncate(MAX_LINES - 1 - end.len());
            texts.push(GAP);
            texts.extend(end);
        } else {
            texts.drain(..texts.len() - MAX_LINES);
            texts[0] = GAP;
        }
        texts.dedup();
    }
    texts.into_iter().map(str::to_owned).collect()
}
