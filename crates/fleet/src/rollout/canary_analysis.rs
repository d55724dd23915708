//! Canary analysis: shifts traffic to a staged revision in steps, and judges it over all hosts.

use std::collections::BTreeMap;
use std::time::Duration;

use cutover_backend::{AnalysisResult, shares};
use cutover_plan::analysis::RequestStats;
use cutover_plan::analysis::{AnalysisFault, EarlierStats, RevisionStats, Verdict, judge};
use cutover_protocol::agent::{Measure, Shift, TrafficSplit};
use cutover_protocol::rollout::{AnalysisReport, Annotation};
use cutover_protocol::status::ServiceStatus;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, RolloutPolicy, TrafficShare, Verify};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::time::Instant;

use super::failure_log;
use super::leased_service::{LeasedService, PreparedRevision};
use crate::lease::Lease;
use crate::{Error, ProgressEvent};

const MEASURE_INTERVAL: Duration = Duration::from_millis(100);
/// Those who watch get the figures of every so many measurements.
const MEASUREMENTS_PER_ANNOTATION: u32 = 5;
const BASELINE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many requests may fail between two measurements, over all hosts, before the proxies stop sending more.
const BREAKER_LIMIT: u32 = 18;
/// A revision that seems bad with all the traffic shares it with the old one, to tell whose fault it is.
const CONTROL: TrafficShare = TrafficShare(5000);
const CONTROL_TIME: Duration = Duration::from_secs(10);
const MAX_SHOWN_PATHS: usize = 10;

pub fn describe_stats(figures: &RevisionStats) -> String {
    let RevisionStats { requests, server_errors, unanswered, p99_ms, .. } = figures;
    if *requests == 0 {
        return "no requests".to_owned();
    }
    let rate = 100.0 * figures.errors() as f64 / *requests as f64;
    let p99 = p99_ms
        .map(|p99| format!(", p99 {p99:.0$} ms", usize::from(p99 < 10.0)))
        .unwrap_or_default();
    format!(
        "{requests} request(s), {rate:.1}% failed ({server_errors} 5xx, {unanswered} unanswered){p99}"
    )
}

fn has_failed(step: &AnalysisResult) -> bool {
    matches!(step.verdict, Verdict::Rejected(_))
}

pub struct Analysis<'a> {
    leased: &'a LeasedService<'a>,
    baseline: &'a [Lease<'a>],
    verify: Verify,
    revision: &'a Revision,
    is_proxied: bool,
    /// Each host's last reading.
    readings: Vec<BTreeMap<Revision, RequestStats>>,
    new: RequestStats,
    old: RequestStats,
    /// The new revision's requests in all steps, for the paths that failed.
    all_new: RequestStats,
    earlier: EarlierStats,
    steps: Vec<AnalysisResult>,
}

impl<'a> Analysis<'a> {
    /// Gives how each step ended. `earlier` are the steps of earlier batches. With a `baseline` of hosts
    /// that still run the old revision, the judged hosts have swapped already.
    pub async fn run(
        leased: &'a LeasedService<'a>,
        largest: &'a PreparedRevision,
        baseline: Option<&'a [Lease<'a>]>,
        earlier: &[AnalysisResult],
    ) -> Result<Vec<AnalysisResult>, Error> {
        let Some(policy @ RolloutPolicy { verify: Some(verify), .. }) = &leased.policy else {
            return Ok(Vec::new());
        };
        let PreparedRevision { revision, prepared, .. } = largest;
        let is_old =
            |status: &ServiceStatus| status.live > 0 && status.revision.as_ref() != Some(revision);
        let has_old = baseline.is_none() && prepared.is_proxied && leased.before().any(is_old);
        let baseline = baseline.unwrap_or_default();
        let mut analysis = Self {
            leased,
            baseline,
            verify: *verify,
            revision,
            is_proxied: prepared.is_proxied,
            readings: vec![BTreeMap::new(); leased.leases.len() + baseline.len()],
            new: RequestStats::default(),
            old: RequestStats::default(),
            all_new: RequestStats::default(),
            earlier: EarlierStats::default(),
            steps: Vec::new(),
        };
        for step in earlier {
            analysis.earlier.add(step.verdict, step.new, step.old);
        }
        let began = Instant::now();
        let shares = shares(policy, prepared.budget, prepared.replicas, has_old);
        let Err(mut error) = analysis.at_shares(&shares).await else { return Ok(analysis.steps) };
        if let Some(failure) = &mut error.overall
            && failure.code == Code::VerifyFailed
        {
            failure.details.extend(analysis.evidence(began.elapsed()).await);
        }
        Err(Error { verification: analysis.steps, ..error })
    }

    /// The paths that failed, and what the app wrote then on the host where most did.
    async fn evidence(&self, within: Duration) -> Vec<String> {
        let failed = self.all_new.most_failed(MAX_SHOWN_PATHS);
        let describe = |(path, count): &(String, u64)| format!("{path} failed {count} request(s)");
        let mut details: Vec<_> = failed.iter().map(describe).collect();
        let worst = self.leased.leases.iter().zip(&self.readings).max_by_key(|(_, reading)| {
            reading.get(self.revision).map(|stats| stats.server_errors + stats.failed)
        });
        if let Some((lease, _)) = worst {
            let paths = failed.into_iter().map(|(path, _)| path).collect();
            details.extend(failure_log::details(lease, paths, within).await);
        }
        details
    }

    async fn at_shares(&mut self, shares: &[TrafficShare]) -> Result<(), Error> {
        if shares.is_empty() {
            return self.during_swap().await;
        }
        for share in shares {
            let judged = self.step(*share).await?;
            self.conclude(judged)?;
        }
        Ok(())
    }

    async fn step(&mut self, share: TrafficShare) -> Result<AnalysisResult, Error> {
        let duration = self.verify.duration;
        self.shift(share, duration).await?;
        // With no share of its own, the old revision's figures are from stray moments, and can
        // neither condemn nor excuse the new one.
        let needs_control =
            |step: &AnalysisResult| share == TrafficShare::ALL && step.verdict.is_over_a_limit();
        let is_final = |step: &AnalysisResult| has_failed(step) || needs_control(step);
        let end = Instant::now() + duration;
        let judged = self.watch(share, || Some(end), is_final).await?;
        if !needs_control(&judged) {
            return Ok(judged);
        }
        let least = CONTROL_TIME.min(duration);
        let time = end.saturating_duration_since(Instant::now()).max(least);
        self.leased.emit(ProgressEvent::ComparingWithOld {
            service: self.leased.service.clone(),
            new: judged.new,
        });
        self.shift(CONTROL, time).await?;
        let end = Instant::now() + time;
        let control = self.watch(CONTROL, || Some(end), has_failed).await?;
        let doubted = match control.verdict {
            Verdict::Unverified => judged,
            // Either an outage has ended, or the revision fails only under the whole load.
            Verdict::Passed => {
                self.shift(share, least).await?;
                let end = Instant::now() + least;
                let again = self.watch(share, || Some(end), needs_control).await?;
                if !needs_control(&again) {
                    return Ok(control);
                }
                again
            }
            _ => return Ok(control),
        };
        let verdict = judge(&self.verify, &doubted.new, &control.old, true);
        Ok(AnalysisResult { verdict, old: control.old, ..doubted })
    }

    /// Watches from the start of the swap until `for` after its end.
    async fn during_swap(&mut self) -> Result<(), Error> {
        self.begin(TrafficShare::ALL, self.verify.duration).await?;
        let (leased, duration, end) =
            (self.leased, self.verify.duration, std::cell::Cell::new(None));
        let swap = async {
            try_join_all(leased.leases.iter().map(Lease::swap)).await?;
            end.set(Some(Instant::now() + duration));
            std::future::pending().await
        };
        // The old revision's figures may yet come while its replicas serve, or while requests are few.
        let enough = u64::from(self.verify.min_requests);
        let is_final = |step: &AnalysisResult| {
            let is_suspect = matches!(step.verdict, Verdict::Suspect(_));
            has_failed(step) || (is_suspect && end.get().is_some() && step.new.requests >= enough)
        };
        let judged = tokio::select! {
            failed = swap => return failed,
            judged = self.watch(TrafficShare::ALL, || end.get(), is_final) => judged?,
        };
        if self.is_proxied { self.conclude(judged) } else { Ok(()) }
    }

    async fn begin(&mut self, share: TrafficShare, duration: Duration) -> Result<(), Error> {
        self.measure().await?;
        (self.new, self.old) = Default::default();
        let share = Some(share).filter(|_| self.is_proxied);
        self.leased.emit(ProgressEvent::Verifying {
            service: self.leased.service.clone(),
            share,
            duration,
        });
        Ok(())
    }

    async fn shift(&mut self, share: TrafficShare, duration: Duration) -> Result<(), Error> {
        self.begin(share, duration).await?;
        let leases = &self.leased.leases;
        let split =
            TrafficSplit { share, breaker_threshold: (BREAKER_LIMIT / leases.len() as u32).max(2) };
        try_join_all(
            leases.iter().map(|lease| lease.run(Shift { generation: lease.generation(), split })),
        )
        .await?;
        Ok(())
    }

    /// Adds what each host has seen since the last measurement. It fails where a new replica has.
    async fn measure(&mut self) -> Result<(), Error> {
        let measure =
            |lease: &'a Lease<'a>| lease.client.ask(Measure { generation: lease.generation() });
        // A baseline host that is silent or lost only makes the old revision's figures fewer.
        let measure_baseline = async |lease| {
            let reading = tokio::time::timeout(BASELINE_TIMEOUT, measure(lease)).await;
            reading.ok().and_then(Result::ok).unwrap_or_default()
        };
        let (readings, baseline) = tokio::join!(
            try_join_all(self.leased.leases.iter().map(measure)),
            join_all(self.baseline.iter().map(measure_baseline))
        );
        let readings = [readings?, baseline].concat();
        self.new.waiting.clear();
        self.old.waiting.clear();
        for (now, before) in readings.iter().zip(&self.readings) {
            for (revision, stats) in now {
                let grown = stats.since(before.get(revision).unwrap_or(&RequestStats::default()));
                if revision == self.revision {
                    self.new.add(&grown);
                    self.all_new.add(&grown);
                } else {
                    self.old.add(&grown);
                }
            }
        }
        // A proxy that did not answer this time must not have its counts taken for new ones next time.
        for (before, now) in self.readings.iter_mut().zip(readings) {
            if !now.is_empty() {
                *before = now;
            }
        }
        Ok(())
    }

    async fn watch(
        &mut self,
        share: TrafficShare,
        end: impl Fn() -> Option<Instant>,
        is_final: impl Fn(&AnalysisResult) -> bool,
    ) -> Result<AnalysisResult, Error> {
        let (began, mut measurements) = (Timestamp::now(), 0);
        loop {
            tokio::time::sleep(MEASURE_INTERVAL).await;
            let is_over = end().is_some_and(|end| Instant::now() >= end);
            self.measure().await?;
            let (new, old) = (
                RevisionStats::of(&self.new, &self.verify),
                RevisionStats::of(&self.old, &self.verify),
            );
            let (verdict, new, old) = self.earlier.judge(&self.verify, new, old, is_over);
            let judged = AnalysisResult { share, verdict, new, old };
            let ending = (is_over || is_final(&judged)).then_some(verdict);
            if self.is_proxied
                && (ending.is_some() || measurements % MEASUREMENTS_PER_ANNOTATION == 0)
            {
                let annotation = Annotation::Assessment(AnalysisReport {
                    began,
                    share,
                    verdict: ending,
                    new,
                    old,
                });
                for lease in &self.leased.leases {
                    lease.annotate(&self.leased.intent, annotation.clone());
                }
            }
            measurements += 1;
            if ending.is_some() {
                return Ok(judged);
            }
        }
    }

    fn conclude(&mut self, judged: AnalysisResult) -> Result<(), Error> {
        self.steps.push(judged.clone());
        self.earlier.add(judged.verdict, judged.new, judged.old);
        let (service, revision, Verify { max_error_rate, max_p99, min_requests, .. }) =
            (&self.leased.service, self.revision, self.verify);
        let (code, why, hint) = match judged.verdict {
            Verdict::Rejected(AnalysisFault::Errors) | Verdict::Suspect(AnalysisFault::Errors) => (
                Code::VerifyFailed,
                format!("more than {max_error_rate} of its requests failed"),
                "its check passes, so try its real paths: `deploy --hold` lets you",
            ),
            Verdict::Rejected(AnalysisFault::Latency)
            | Verdict::Suspect(AnalysisFault::Latency) => (
                Code::VerifyFailed,
                format!("its p99 is above {:?}", max_p99.unwrap_or_default()),
                "fix the app, or raise `rollout.verify.max_p99`",
            ),
            _ if self.verify.needs_traffic
                && judged.new.requests < u64::from(min_requests.max(1)) =>
            {
                (
                    Code::LowTraffic,
                    format!("it had fewer than {min_requests} requests"),
                    "send it traffic, lengthen `for`, or drop `on_low_traffic: fail`",
                )
            }
            _ => {
                self.leased.emit(ProgressEvent::Judged {
                    service: service.clone(),
                    step: judged,
                    min_requests,
                });
                return Ok(());
            }
        };
        let message = format!(
            "verification failed: {service} rev={revision} at {} of the traffic: {why}",
            judged.share
        );
        let figures = [
            format!("new: {}", describe_stats(&judged.new)),
            format!("old: {}", describe_stats(&judged.old)),
        ];
        Err(Failure::new(code, message).details(figures).hint(hint).into())
    }
}
