//! What has become of each host, and whether the rollout must stop.

use std::cell::RefCell;

use cutover_plan::rollout::{ExceededLimit, exceeded_limit};
use cutover_spec::{Batching, Host, Revision};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::listed;
use crate::{AnalysisResult, Error, HostFailure, HostReport, Outcome};

pub struct Board {
    batching: Batching,
    state: RefCell<State>,
    stop: CancellationToken,
}

#[derive(Default)]
struct State {
    rows: Vec<Row>,
    /// Why the rollout stopped, where that is no one host's failure.
    cause: Option<Error>,
    failures: Vec<HostFailure>,
    verification: Vec<AnalysisResult>,
}

struct Row {
    report: HostReport,
    has_failed: bool,
    began: Option<Instant>,
}

impl Board {
    /// Each host comes with the revision that it runs.
    pub fn new(batching: &Batching, hosts: impl Iterator<Item = (Host, Option<Revision>)>) -> Self {
        let row = |(host, revision)| Row {
            report: HostReport { host, revision, outcome: Outcome::Untouched, seconds: None },
            has_failed: false,
            began: None,
        };
        let state = State { rows: hosts.map(row).collect(), ..State::default() };
        Self { batching: batching.clone(), state: state.into(), stop: CancellationToken::new() }
    }

    fn row<T>(&self, host: &Host, act: impl FnOnce(&mut Row) -> T) -> Option<T> {
        self.state.borrow_mut().rows.iter_mut().find(|row| row.report.host == *host).map(act)
    }

    pub fn outcome(&self, host: &Host) -> Outcome {
        self.row(host, |row| row.report.outcome).unwrap_or(Outcome::Unknown)
    }

    pub fn has_failed(&self, host: &Host) -> bool {
        self.row(host, |row| row.has_failed).unwrap_or(true)
    }

    pub fn failed_hosts(&self) -> Vec<Host> {
        let state = self.state.borrow();
        state.rows.iter().filter(|row| row.has_failed).map(|row| row.report.host.clone()).collect()
    }

    pub fn mark(&self, host: &Host, outcome: Outcome) {
        self.row(host, |row| row.report.outcome = outcome);
    }

    pub fn runs(&self, host: &Host, revision: Option<Revision>, outcome: Outcome) {
        self.row(host, |row| (row.report.revision, row.report.outcome) = (revision, outcome));
    }

    pub fn begin_turn(&self, host: &Host) {
        self.row(host, |row| row.began = Some(Instant::now()));
    }

    pub fn end_turn(&self, host: &Host) {
        self.row(host, |row| {
            if let Some(began) = row.began.take() {
                let millis = began.elapsed().as_millis() as f64;
                let earlier = (row.report.seconds.unwrap_or(0.0) * 1000.0).round();
                row.report.seconds = Some((earlier + millis) / 1000.0);
            }
        });
    }

    /// Counts a host against the limits. It gives the limit, if this is the failure that exceeds one.
    pub fn fail(&self, failure: HostFailure, outcome: Outcome) -> Option<ExceededLimit> {
        self.row(&failure.host, |row| (row.has_failed, row.report.outcome) = (true, outcome));
        self.note(failure);
        let has_failed: Vec<_> = self.state.borrow().rows.iter().map(|it| it.has_failed).collect();
        let excess = exceeded_limit(&self.batching, &has_failed).filter(|_| !self.has_stopped());
        excess.inspect(|_| self.stop.cancel())
    }

    /// A failure that is reported, and counts against nothing.
    pub fn note(&self, failure: HostFailure) {
        let failures = &mut self.state.borrow_mut().failures;
        if !failures.iter().any(|it| it.host == failure.host && it.failure == failure.failure) {
            failures.push(failure);
        }
    }

    /// Stops the rollout, whatever the limits are.
    pub fn halt(&self, mut cause: Error) {
        std::mem::take(&mut cause.hosts).into_iter().for_each(|failure| self.note(failure));
        self.judged(std::mem::take(&mut cause.verification));
        self.state.borrow_mut().cause.get_or_insert(cause);
        self.stop.cancel();
    }

    pub fn judged(&self, steps: Vec<AnalysisResult>) {
        self.state.borrow_mut().verification.extend(steps);
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    pub fn report(&self) -> Vec<HostReport> {
        self.state.borrow().rows.iter().map(|row| row.report.clone()).collect()
    }

    pub fn verification(&self) -> Vec<AnalysisResult> {
        self.state.borrow().verification.clone()
    }

    pub fn has_trouble(&self) -> bool {
        self.has_stopped() || !self.state.borrow().failures.is_empty()
    }

    /// All that has gone wrong so far.
    pub fn error(&self) -> Error {
        let state = self.state.borrow();
        Error {
            overall: state.cause.as_ref().and_then(|cause| cause.overall.clone()),
            hosts: state.failures.clone(),
            verification: state.verification.clone(),
            report: self.report(),
        }
    }

    pub fn hosts_with(&self, outcomes: &[Outcome]) -> Vec<Host> {
        let reports = self.report().into_iter().filter(|it| outcomes.contains(&it.outcome));
        reports.map(|report| report.host).collect()
    }

    /// Says how the hosts differ, unless all run what they ran before or all run what was asked for.
    pub fn mixture(&self, wanted: &Revision) -> Option<String> {
        use Outcome::*;
        let unknown = self.hosts_with(&[Unknown]);
        if !unknown.is_empty() {
            return Some(format!("it is not known what runs on {}", listed(unknown)));
        }
        let (live, others): (Vec<_>, Vec<_>) = self
            .report()
            .into_iter()
            .partition(|it| matches!(it.outcome, Changed | Unchanged | RollbackFailed));
        let has_moved = live.iter().any(|it| it.outcome != Unchanged);
        let has_older = others.iter().any(|it| it.revision.as_ref().is_some_and(|it| it != wanted));
        let is_tolerated = !self.has_stopped();
        let hosts = |reports: &[HostReport]| listed(reports.iter().map(|it| &it.host));
        (!live.is_empty() && !others.is_empty() && (has_moved || has_older || is_tolerated)).then(
            || {
                format!(
                    "hosts are mixed: rev={wanted} is live on {}, and not on {}",
                    hosts(&live),
                    hosts(&others)
                )
            },
        )
    }
}
