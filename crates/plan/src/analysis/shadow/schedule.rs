//! Picks the requests that one host sends in the shadow step, and bounds the load that they make.

use super::comparison::{Answer, Comparison, Focus, RoundReport, Source};

/// The most that are in flight.
const MAX_REPLAYS: usize = 4;
const MAX_COPIES: usize = 8;
/// In each round, so that neither a suspect path nor a busy one keeps the others out.
const CONFIRMATIONS_PER_ROUND: usize = 2;
const COPIES_PER_PATH_AND_ROUND: u32 = 2;
const MAX_PATHS: usize = 500;
/// How often a path that shows nothing wrong is asked.
const REPEATS: u32 = 10;
/// With no old replica, users may be waiting for the verdict.
const REPEATS_WITHOUT_OLD: u32 = 3;

/// `R` is a request that can be sent any number of times.
pub struct Schedule<R> {
    paths: Vec<PathCounts>,
    entries: Vec<Entry<R>>,
    focus: Focus,
    repeats: u32,
    takes_copies: bool,
    replays_in_flight: usize,
    copies_in_flight: usize,
    /// Counts the replays, to tell which entry has waited longest.
    turn: u64,
    unreported: Vec<Comparison>,
}

#[derive(Default)]
struct PathCounts {
    path: String,
    started: u32,
    is_compared: bool,
    copies_in_round: u32,
    /// A copy that went badly has been added for replay.
    has_suspect_copy: bool,
}

struct Entry<R> {
    request: R,
    path_id: usize,
    source: Source,
    started: u32,
    finished: u32,
    last_turn: u64,
    /// The new revision has answered it worse or more slowly, so it is the one to ask again.
    is_suspect: bool,
    /// Its last answer was slow, so it may take up only one place among the replays.
    was_slow: bool,
    /// The old revision did not answer it in time, as with a long poll.
    is_dropped: bool,
}

/// Stands for a request in flight, until it is given to [`Schedule::finish`].
pub struct Ticket {
    path_id: usize,
    /// None for a copy.
    entry: Option<usize>,
    pub source: Source,
    is_alone: bool,
}

impl<R: Clone> Schedule<R> {
    pub fn new(has_old: bool, takes_copies: bool) -> Self {
        Self {
            paths: Vec::new(),
            entries: Vec::new(),
            focus: Focus::default(),
            repeats: if has_old { REPEATS } else { REPEATS_WITHOUT_OLD },
            takes_copies,
            replays_in_flight: 0,
            copies_in_flight: 0,
            turn: 0,
            unreported: Vec::new(),
        }
    }

    /// Adds a listed request, or one to replay.
    pub fn add(&mut self, path: &str, source: Source, request: R) {
        if let Some(path_id) = self.path_id(path) {
            self.entries.push(Entry::new(request, path_id, source));
        }
    }

    /// The requests to send to both revisions now.
    pub fn start_round(&mut self, focus: Focus) -> Vec<(Ticket, R)> {
        self.focus = focus;
        for path in &mut self.paths {
            path.copies_in_round = 0;
        }
        let mut started = Vec::new();
        while self.has_room(self.replays_in_flight, MAX_REPLAYS) {
            let suspect =
                if started.len() < CONFIRMATIONS_PER_ROUND { self.next_suspect() } else { None };
            let Some(index) = suspect.or_else(|| self.next_due()) else { break };
            let is_alone = self.is_idle();
            self.turn += 1;
            self.replays_in_flight += 1;
            let entry = &mut self.entries[index];
            (entry.started, entry.last_turn) = (entry.started + 1, self.turn);
            self.paths[entry.path_id].started += 1;
            let (path_id, source) = (entry.path_id, entry.source);
            let ticket = Ticket { path_id, entry: Some(index), source, is_alone };
            started.push((ticket, entry.request.clone()));
        }
        started
    }

    /// None if this request of a user is not to be copied.
    pub fn start_copy(&mut self, path: &str) -> Option<Ticket> {
        if !self.takes_copies || !self.has_room(self.copies_in_flight, MAX_COPIES) {
            return None;
        }
        let (path_id, is_alone) = (self.path_id(path)?, self.is_idle());
        let counts = &mut self.paths[path_id];
        if counts.copies_in_round >= COPIES_PER_PATH_AND_ROUND
            || (self.focus.is_exclusive && !self.focus.suspects.contains(&path_id))
        {
            return None;
        }
        counts.copies_in_round += 1;
        counts.started += 1;
        self.copies_in_flight += 1;
        Some(Ticket { path_id, entry: None, source: Source::Copied, is_alone })
    }

    /// For a copy, `replay` is the form in which it may be asked again, if there is one.
    pub fn finish(&mut self, ticket: Ticket, old: Option<Answer>, new: Answer, replay: Option<R>) {
        let Ticket { path_id, entry, source, is_alone } = ticket;
        let counts = &mut self.paths[path_id];
        counts.is_compared = true;
        let path = counts.path.clone();
        let comparison = Comparison { path, path_id, source, old, new, is_alone };
        let is_slow = comparison.is_slow();
        let is_suspect = is_slow || comparison.is_worse();
        self.unreported.push(comparison);
        if let Some(index) = entry {
            self.replays_in_flight -= 1;
            let entry = &mut self.entries[index];
            entry.finished += 1;
            entry.is_suspect |= is_suspect;
            entry.was_slow = is_slow;
            entry.is_dropped |= old == Some(Answer::TimedOut);
            return;
        }
        self.copies_in_flight -= 1;
        if let Some(request) = replay
            && is_suspect
            && !counts.has_suspect_copy
        {
            counts.has_suspect_copy = true;
            let entry = Entry::new(request, path_id, Source::Replayed);
            self.entries.push(Entry { is_suspect, ..entry });
        }
    }

    pub fn take_report(&mut self) -> RoundReport {
        let is_untried = |entry: &&Entry<R>| {
            let is_covered = entry.source == Source::Replayed
                && !entry.is_suspect
                && self.paths[entry.path_id].is_compared;
            entry.finished == 0 && !is_covered
        };
        let untried = self.entries.iter().filter(is_untried).count();
        let has_more = self.takes_copies
            || !self.is_idle()
            || self.entries.iter().any(|entry| self.is_due(entry));
        RoundReport { comparisons: std::mem::take(&mut self.unreported), untried, has_more }
    }

    fn path_id(&mut self, path: &str) -> Option<usize> {
        let known = self.paths.iter().position(|counts| counts.path == path);
        if known.is_some() || self.paths.len() >= MAX_PATHS {
            return known;
        }
        self.paths.push(PathCounts { path: path.to_owned(), ..PathCounts::default() });
        Some(self.paths.len() - 1)
    }

    fn is_idle(&self) -> bool {
        self.replays_in_flight + self.copies_in_flight == 0
    }

    fn has_room(&self, in_flight: usize, limit: usize) -> bool {
        if self.focus.is_exclusive { self.is_idle() } else { in_flight < limit }
    }

    /// Copies count towards a path's repeats, so a request is replayed often only where traffic is thin.
    fn is_due(&self, entry: &Entry<R>) -> bool {
        let asked = match entry.source {
            Source::Listed => entry.started,
            _ => self.paths[entry.path_id].started,
        };
        !entry.is_dropped && (entry.started == 0 || asked < self.repeats)
    }

    fn next_suspect(&self) -> Option<usize> {
        let suspects = self.entries.iter().enumerate().filter(|(_, entry)| {
            let is_busy = entry.was_slow && entry.started > entry.finished;
            entry.is_suspect && !is_busy && self.focus.suspects.contains(&entry.path_id)
        });
        suspects.min_by_key(|(_, entry)| entry.last_turn).map(|(index, _)| index)
    }

    /// What is listed or suspect and has never been sent comes first, and then the path asked least.
    fn next_due(&self) -> Option<usize> {
        if self.focus.is_exclusive {
            return None;
        }
        let idle = self.entries.iter().enumerate().filter(|(_, own)| own.started == own.finished);
        let next = idle.filter(|(_, entry)| self.is_due(entry)).min_by_key(|(_, entry)| {
            let is_urgent =
                entry.started == 0 && (entry.source == Source::Listed || entry.is_suspect);
            (!is_urgent, self.paths[entry.path_id].started, entry.started)
        });
        next.map(|(index, _)| index)
    }
}

impl<R> Entry<R> {
    fn new(request: R, path_id: usize, source: Source) -> Self {
        Self {
            request,
            path_id,
            source,
            started: 0,
            finished: 0,
            last_turn: 0,
            is_suspect: false,
            was_slow: false,
            is_dropped: false,
        }
    }
}
