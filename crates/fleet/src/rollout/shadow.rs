//! Carries out the shadow step: runs its rounds on all hosts until there is a verdict, and words that.

use std::time::Duration;

use cutover_plan::analysis::shadow::{
    Answer, Finding, FindingKind, Focus, ShadowAnalysis, ShadowVerdict,
};
use cutover_protocol::agent::RunShadow;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, Shadow};
use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::time::Instant;

use super::failure_log;
use super::leased_service::LeasedService;
use crate::lease::Lease;
use crate::{Error, ProgressEvent};

const ROUND_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SHOWN: usize = 10;

/// Fails if the release is refused, or a host fails.
pub async fn run(
    leased: &LeasedService<'_>,
    revision: &Revision,
    shadow: &Shadow,
) -> Result<(), Error> {
    let service = leased.service.clone();
    leased.emit(ProgressEvent::Shadowing { service: service.clone(), duration: shadow.duration });
    let (began, start) = (Timestamp::now(), Instant::now());
    let call = |lease: &Lease, focus: Focus, is_over: bool| RunShadow {
        generation: lease.generation(),
        began,
        focus,
        is_over,
    };
    let mut analysis = ShadowAnalysis::new(shadow);
    let verdict = loop {
        let rounds = leased.leases.iter().enumerate().map(|(host, lease)| {
            lease.client.ask(call(lease, analysis.focus(host, start.elapsed()), false))
        });
        let reports = try_join_all(rounds).await?;
        let elapsed = start.elapsed();
        for (host, report) in reports.into_iter().enumerate() {
            analysis.add(host, report, elapsed);
        }
        if let Some(verdict) = analysis.verdict(elapsed) {
            break verdict;
        }
        tokio::time::sleep(ROUND_INTERVAL).await;
    };
    // A proxy that misses this stops by itself, and a host that has failed shows in the next step.
    let ends =
        leased.leases.iter().map(|lease| lease.client.ask(call(lease, Focus::default(), true)));
    join_all(ends).await;

    let Some(gravest) = verdict.findings.first().filter(|finding| finding.kind.refuses()) else {
        leased.emit(ProgressEvent::Shadowed { service, verdict });
        return Ok(());
    };
    let path = &gravest.path;
    let (why, hint) = match gravest.kind {
        FindingKind::Slow => (
            format!("is much slower on {path}"),
            "if that is meant, list the path in `rollout.shadow.exclude`, and not in `requests`",
        ),
        FindingKind::GoneWithMost => (
            "no longer serves most pages".to_owned(),
            "if that is meant, list them in `rollout.shadow.exclude`",
        ),
        _ if gravest.new.is_rejected() => (
            format!("no longer serves {path}"),
            "if that is meant, remove the path from `rollout.shadow.requests`",
        ),
        _ => (format!("fails on {path}"), "fix the app, or look closer with `deploy --hold`"),
    };
    let mut details = describe_findings(&verdict);
    if let Some(lease) = leased.leases.get(gravest.host) {
        details.extend(failure_log::details(lease, vec![path.clone()], start.elapsed()).await);
    }
    let message = format!("shadow test failed: {service} rev={revision} {why}");
    Err(Failure::new(Code::VerifyFailed, message).details(details).hint(hint).into())
}

/// A line for each of the gravest findings.
pub fn describe_findings(verdict: &ShadowVerdict) -> Vec<String> {
    let mut lines: Vec<_> = verdict.findings.iter().take(MAX_SHOWN).map(describe).collect();
    if verdict.findings.len() > MAX_SHOWN {
        lines.push(format!("and {} more path(s)", verdict.findings.len() - MAX_SHOWN));
    }
    lines
}

fn describe(Finding { kind, path, worse, total, old, new, .. }: &Finding) -> String {
    let what = match kind {
        FindingKind::Fails => format!("failed {worse} of {total} request(s)"),
        FindingKind::Slow => "is slower".to_owned(),
        FindingKind::Doubtful => "did worse, but too seldom to tell".to_owned(),
        FindingKind::Unserved if old.is_some() => "fails in both revisions".to_owned(),
        FindingKind::Unserved => "is not served".to_owned(),
        FindingKind::Gone | FindingKind::GoneWithMost => "is no longer served".to_owned(),
    };
    let old = old.map(|old| format!("; old: {}", describe_answer(old))).unwrap_or_default();
    format!("{path} {what} (new: {}{old})", describe_answer(*new))
}

fn describe_answer(answer: Answer) -> String {
    match answer {
        Answer::Status { status, latency } => format!("{status} in {} ms", latency.as_millis()),
        Answer::Broken => "a broken connection".to_owned(),
        Answer::TimedOut => "no answer in time".to_owned(),
    }
}
