//! Decides from the proxy's counts whether a revision fails real requests. It does no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use cutover_plan::analysis::RequestStats;
use cutover_protocol::problem::{Evidence, FailedRequests, Problem, ProblemKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::seconds_between;

/// How far back failures count, in seconds. It is long, for the sake of quiet sites.
const WINDOW: u64 = 900;
/// For how many seconds a step with failures casts doubt on a recovery.
const FRESH: u64 = 30;
const MAX_STEPS: usize = 180;
const MAX_PATHS: usize = 10;
/// The problem ends after as many requests as would have had this many failures.
const FAILURES_MISSED: u64 = 10;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RequestHealth {
    /// The steps that had requests, oldest first. It is empty while they fail.
    #[serde(skip)]
    steps: VecDeque<(Timestamp, FailedRequests)>,
    failing: Option<Failing>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Failing {
    since: Timestamp,
    /// One request of this many failed when it was noticed.
    one_in: u64,
    counts: FailedRequests,
    /// The requests, and their failures, since they last failed at a tenth of that rate or more.
    recovery: (u64, u64),
}

/// What counts of one step. A try with no answer may be a client that left a long poll, or one that
/// was repeated on another replica, so those count only where they are most of the step.
pub fn step_of(stats: &RequestStats) -> FailedRequests {
    let total = stats.answered + stats.failed;
    let is_unanswered = stats.failed >= 2 && (stats.server_errors + stats.failed) * 2 >= total;
    let failed = stats.server_errors + if is_unanswered { stats.failed } else { 0 };
    let paths = stats.failed_paths.iter().map(|(path, count)| (path.clone(), failed.min(*count)));
    FailedRequests { total, failed, paths: worst(paths.collect()).into_iter().collect() }
}

/// A client chooses the path, and a chat shows it: it must be no URL, mention or markup there.
pub fn without_markup(path: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.%:,+[]".contains(c);
    path.replace(|c: char| !is_plain(c), "_").replace("://", "_//")
}

/// The paths with the most failures, those first.
fn worst(paths: BTreeMap<String, u64>) -> Vec<(String, u64)> {
    let mut paths: Vec<_> = paths.into_iter().filter(|(_, count)| *count > 0).collect();
    paths.sort_by_key(|(_, count)| Reverse(*count));
    paths.truncate(MAX_PATHS);
    paths
}

fn add(sum: &mut FailedRequests, step: &FailedRequests) {
    sum.total += step.total;
    sum.failed += step.failed;
    if !step.paths.is_empty() {
        for (path, count) in &step.paths {
            *sum.paths.entry(path.clone()).or_default() += count;
        }
        sum.paths = worst(std::mem::take(&mut sum.paths)).into_iter().collect();
    }
}

impl RequestHealth {
    pub fn count(&mut self, step: FailedRequests, now: Timestamp) {
        if step.total == 0 {
            return;
        }
        if let Some(failing) = &mut self.failing {
            if failing.has_recovered(&step) {
                self.failing = None;
            }
            return;
        }
        let has_failures = step.failed > 0;
        self.steps.retain(|(at, _)| seconds_between(now, *at) < WINDOW);
        self.steps.drain(..self.steps.len().saturating_sub(MAX_STEPS));
        self.steps.push_back((now, step));
        if has_failures && let Some(failing) = self.verdict(now) {
            *self = Self { steps: VecDeque::new(), failing: Some(failing) };
        }
    }

    /// Looks back from the last step, one step further each time, for a stretch in which
    ///
    /// - at least 3 requests, and at least half, have failed;
    /// - or within a minute, and in two steps, at least 10 and 5%;
    /// - or on one path, and in two steps, at least 5 and 0.1% of all requests.
    fn verdict(&self, now: Timestamp) -> Option<Failing> {
        let (mut counts, mut bad_steps) = (FailedRequests::default(), 0);
        let last = &self.steps.back()?.1;
        for (at, step) in self.steps.iter().rev() {
            add(&mut counts, step);
            if step.failed == 0 {
                continue;
            }
            bad_steps += 1;
            let FailedRequests { total, failed, .. } = counts;
            let is_most = failed >= 3 && failed * 2 >= total;
            let is_many = bad_steps >= 2
                && seconds_between(now, *at) <= 60
                && failed >= 10
                && failed * 20 >= total;
            let repeated = last.paths.iter().filter_map(|(path, latest)| {
                counts.paths.get(path).copied().filter(|count| count > latest)
            });
            let of_page = repeated.max().filter(|count| *count >= 5 && count * 1000 >= total);
            let decisive = if is_most || is_many { Some(failed) } else { of_page };
            if let Some(failed) = decisive {
                let one_in = (total / failed).max(1);
                return Some(Failing { since: *at, one_in, counts, recovery: (0, 0) });
            }
        }
        None
    }

    /// Whether 1% of a recent step has failed, though that is no problem yet.
    pub fn has_fresh_failures(&self, now: Timestamp) -> bool {
        let mut recent = self.steps.iter().filter(|(at, _)| seconds_between(now, *at) < FRESH);
        recent.any(|(_, step)| step.failed * 100 >= step.total)
    }

    pub fn problem(&self) -> Option<Problem> {
        let Failing { since, counts, .. } = self.failing.as_ref()?;
        let paths = worst(counts.paths.clone());
        let most = paths.first().map(|(path, count)| format!(", {count} of them for {path}"));
        let FailedRequests { total, failed, .. } = counts;
        let message = format!("{failed} of {total} requests failed{}", most.unwrap_or_default());
        let lines = paths.iter().map(|(path, count)| format!("{path}: {count} failed")).collect();
        let evidence = Evidence { requests: Some(counts.clone()), lines, ..Evidence::default() };
        Some(Problem {
            since: Some(*since),
            ..Problem::new(ProblemKind::Requests, message).with(evidence)
        })
    }
}

impl Failing {
    fn has_recovered(&mut self, step: &FailedRequests) -> bool {
        add(&mut self.counts, step);
        let (total, failed) = (self.recovery.0 + step.total, self.recovery.1 + step.failed);
        let still_fails = failed * self.one_in * 10 >= total;
        self.recovery = if still_fails { (0, 0) } else { (total, failed) };
        self.recovery.0 >= FAILURES_MISSED * self.one_in
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often a step repeats, the seconds before each, and its answers, 5xx and unanswered tries.
    type Steps = (u64, i64, [u64; 3]);

    /// Says whether there is a problem after each entry. All failures are of one path, or each
    /// step's are of another.
    fn verdicts(entries: &[Steps], is_one_path: bool) -> Vec<bool> {
        let (mut health, mut now) = (RequestHealth::default(), 0);
        let run = |&(times, pause, [answered, server_errors, failed]): &Steps| {
            for _ in 0..times {
                now += pause;
                let path = if is_one_path { "/cart".to_owned() } else { format!("/{now}") };
                let failed_paths = [(path, server_errors + failed)].into();
                let stats = RequestStats {
                    answered,
                    server_errors,
                    failed,
                    failed_paths,
                    ..RequestStats::default()
                };
                health.count(step_of(&stats), Timestamp::from_second(now).unwrap());
            }
            health.problem().is_some()
        };
        entries.iter().map(run).collect()
    }

    #[test]
    fn failing_requests_are_a_problem_until_enough_succeed() {
        let cases: [(&str, &[Steps], &[bool]); 9] = [
            (
                "all fail, after a good hour",
                &[(720, 5, [500, 0, 0]), (1, 5, [500, 500, 0]), (1, 5, [500, 0, 0])],
                &[false, true, false],
            ),
            ("nothing is answered", &[(1, 5, [0, 0, 20])], &[true]),
            (
                "a quiet site, which silence does not clear",
                &[
                    (2, 240, [1, 1, 0]),
                    (1, 240, [1, 1, 0]),
                    (999, 5, [0; 3]),
                    (9, 60, [1, 0, 0]),
                    (1, 60, [1, 0, 0]),
                ],
                &[false, true, true, true, false],
            ),
            (
                "one page in 500",
                &[
                    (4, 5, [500, 1, 0]),
                    (1, 5, [500, 1, 0]),
                    (5, 5, [500, 0, 0]),
                    (50, 5, [500, 1, 0]),
                    (10, 5, [500, 0, 0]),
                ],
                &[false, true, true, true, false],
            ),
            ("a stray error now and then", &[(50, 1000, [1, 1, 0])], &[false]),
            ("a few in very many", &[(200, 5, [5000, 1, 0])], &[false]),
            ("one short burst", &[(1, 5, [500, 40, 0]), (9, 5, [500, 0, 0])], &[false, false]),
            ("clients that leave long polls", &[(200, 5, [10, 0, 3])], &[false]),
            ("one client that leaves", &[(200, 5, [0, 0, 1])], &[false]),
        ];
        for (what, entries, expected) in cases {
            assert_eq!(verdicts(entries, true), expected, "{what}");
        }
    }

    #[test]
    fn only_a_recent_share_of_failures_is_fresh() {
        let at = |second: i64| Timestamp::from_second(second).unwrap();
        for (total, second, expected) in [(10, 5, true), (10, 60, false), (5000, 5, false)] {
            let mut health = RequestHealth::default();
            health.count(FailedRequests { total, failed: 1, paths: BTreeMap::new() }, at(0));
            assert_eq!(health.has_fresh_failures(at(second)), expected);
        }
    }

    #[test]
    fn a_path_holds_no_url_mention_or_markup() {
        for (path, shown) in [
            ("/orders/:id/caf%C3%A9.json", "/orders/:id/caf%C3%A9.json"),
            ("/[secret]/a", "/[secret]/a"),
            ("/@everyone", "/_everyone"),
            ("/[fix](https://a.test)", "/[fix]_https_//a.test_"),
            ("/`a`\u{202e}\u{a0}\n", "/_a____"),
        ] {
            assert_eq!(without_markup(path), shown);
        }
    }

    #[test]
    fn failures_that_are_spread_over_paths_count_by_their_share() {
        assert_eq!(verdicts(&[(200, 5, [100, 1, 0]), (2, 5, [100, 10, 0])], false), [false, true]);
    }
}
