//! Gives the verdict of the shadow step, path by path, so that no broken page hides among the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cutover_spec::Shadow;

use super::comparison::{Answer, Focus, RoundReport, Source};
use super::path_record::{LATENCY_WARM_UP, PathRecord};
use crate::analysis::paths::is_file;

/// Where all paths fail, asking each in turn would take long to prove it of any.
const MAX_SUSPECTS: usize = 2;

/// From the gravest. The first three refuse the release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    /// It fails, and the old revision's does not.
    Fails,
    Slow,
    /// It now gets a 4xx, and so do most pages, which is no removal on purpose.
    GoneWithMost,
    /// It did worse, but too seldom to tell.
    Doubtful,
    /// It is not served, and no old revision does better.
    Unserved,
    /// A page that users had now gets a 4xx.
    Gone,
}

impl FindingKind {
    pub fn refuses(self) -> bool {
        self <= Self::GoneWithMost
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub kind: FindingKind,
    pub path: String,
    /// The index of the host that showed it.
    pub host: usize,
    /// How many comparisons were worse, of how many.
    pub worse: u64,
    pub total: u64,
    /// The answers to one request that shows it.
    pub old: Option<Answer>,
    pub new: Answer,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShadowVerdict {
    /// One for each path that has any, the gravest first.
    pub findings: Vec<Finding>,
    pub requests: u64,
    pub paths: usize,
    /// The requests that there was no time to send.
    pub untried: usize,
}

impl ShadowVerdict {
    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.refuses())
    }
}

/// Each host's paths are judged by themselves, since a release may be broken on only one. So are a
/// path's copies, since its replays have no credentials and may only reach a login page.
pub struct ShadowAnalysis {
    duration: Duration,
    time_limit: Duration,
    records: BTreeMap<(String, usize, Source), PathRecord>,
    /// Each host's last report, without its comparisons.
    reports: BTreeMap<usize, RoundReport>,
}

impl ShadowAnalysis {
    pub fn new(shadow: &Shadow) -> Self {
        Self {
            duration: shadow.duration,
            time_limit: shadow.time_limit(),
            records: BTreeMap::new(),
            reports: BTreeMap::new(),
        }
    }

    /// `elapsed` is the time since the step began, here and below.
    pub fn add(&mut self, host: usize, mut report: RoundReport, elapsed: Duration) {
        for comparison in std::mem::take(&mut report.comparisons) {
            let record = self.records.entry((comparison.path.clone(), host, comparison.source));
            record.or_insert_with(|| PathRecord::new(comparison.clone())).add(comparison, elapsed);
        }
        self.reports.insert(host, report);
    }

    pub fn focus(&self, host: usize, elapsed: Duration) -> Focus {
        let own = self.records.iter().filter(|(key, _)| key.1 == host);
        let own: Vec<&PathRecord> = own.map(|(_, record)| record).collect();
        let slow: Vec<&PathRecord> =
            own.iter().copied().filter(|record| record.seems_slow(elapsed)).collect();
        // Timing one path alone holds up all others, so it waits for what is more urgent.
        let may_time = elapsed >= LATENCY_WARM_UP && !own.iter().any(|own| own.keeps_failing());
        let slowest = (slow.iter().filter(|record| may_time && record.slow_run > 1))
            .max_by_key(|record| (record.timeout_run > 0, record.slow_alone, record.slow_run));
        if let Some(record) = slowest {
            return Focus { suspects: vec![record.last.path_id], is_exclusive: true };
        }
        let mut failing = own;
        failing.retain(|record| record.seems_to_fail());
        failing.sort_by_key(|record| Reverse(record.lead()));
        let suspects = failing.iter().take(MAX_SUSPECTS).chain(&slow);
        Focus {
            suspects: suspects.map(|record| record.last.path_id).collect(),
            is_exclusive: false,
        }
    }

    /// None while the step must go on. A refusal comes as soon as it is certain. A pass waits for `for`,
    /// unless there is nothing more to send, and for every suspect path to be cleared.
    pub fn verdict(&self, elapsed: Duration) -> Option<ShadowVerdict> {
        let untried = self.reports.values().map(|report| report.untried).sum::<usize>();
        let is_due =
            elapsed >= self.duration || self.reports.values().all(|report| !report.has_more);
        let is_suspect = |record: &PathRecord| record.seems_to_fail() || record.seems_slow(elapsed);
        let is_settled = untried == 0 && !self.records.values().any(is_suspect);
        let is_out_of_time = elapsed >= self.time_limit;
        let is_final = is_out_of_time || (is_due && is_settled);

        let failing_before = self.paths_where(|record| record.old_failed > 0);
        let are_most_gone = is_final && self.are_most_pages_gone();
        let kind_of = |path: &str, record: &PathRecord| {
            let has_failed_before = failing_before.contains(path);
            // A host that has no old replica goes by what the others' do.
            let is_excused = has_failed_before && record.last.old.is_none();
            if (record.fails(is_final) && !is_excused)
                || (is_final && record.fails_every_copy() && !has_failed_before)
            {
                Some(FindingKind::Fails)
            } else if record.is_slow(elapsed, is_final, is_out_of_time) && !is_excused {
                Some(FindingKind::Slow)
            } else if record.is_gone() && !is_file(path) {
                Some(if are_most_gone { FindingKind::GoneWithMost } else { FindingKind::Gone })
            } else if record.is_unserved() {
                Some(FindingKind::Unserved)
            } else {
                record.is_doubtful().then_some(FindingKind::Doubtful)
            }
        };
        let mut findings: Vec<Finding> = Vec::new();
        for ((path, host, _), record) in &self.records {
            findings.extend(kind_of(path, record).map(|kind| finding(kind, *host, record)));
        }
        if !is_final && !findings.iter().any(|finding| finding.kind.refuses()) {
            return None;
        }
        findings.sort_by_key(|finding| (finding.kind, Reverse(finding.worse)));
        let mut seen = BTreeSet::new();
        findings.retain(|finding| seen.insert(finding.path.clone()));

        let requests = self.records.values().map(|record| record.all.total).sum();
        let paths = self.paths_where(|_| true).len();
        Some(ShadowVerdict { findings, requests, paths, untried })
    }

    fn paths_where(&self, test: impl Fn(&PathRecord) -> bool) -> BTreeSet<&str> {
        let records = self.records.iter().filter(|(_, record)| test(record));
        records.map(|((path, ..), _)| path.as_str()).collect()
    }

    /// As when the app has lost its routes, or no longer knows its host name.
    fn are_most_pages_gone(&self) -> bool {
        let mut pages = self.paths_where(|record| record.old_served > 0);
        pages.retain(|path| !is_file(path));
        // A page that still serves its users' copies has only come to need a login.
        let served = self.paths_where(|record| record.last.new.is_served());
        let gone = &self.paths_where(PathRecord::is_gone) - &served;
        let (gone, all) = (gone.intersection(&pages).count(), pages.len());
        gone * 2 > all && (gone >= 3 || gone == all)
    }
}

fn finding(kind: FindingKind, host: usize, record: &PathRecord) -> Finding {
    let example = match kind {
        FindingKind::Fails => record.last_worse.as_ref(),
        FindingKind::Doubtful if record.slow_run == 0 => record.last_worse.as_ref(),
        _ => None,
    };
    let example = example.unwrap_or(&record.last);
    let (worse, total) = (record.all.worse, record.all.total);
    let (path, old, new) = (example.path.clone(), example.old, example.new);
    Finding { kind, path, host, worse, total, old, new }
}
