//! Renders one rollout: its progress, its replicas and traffic over time, and its outcome.

use std::collections::BTreeMap;

use cutover_backend::{age, listed, word};
use cutover_plan::analysis::{RevisionStats, Verdict};
use cutover_protocol::rollout::Phase;
use cutover_protocol::status::Outcome;
use cutover_spec::{Revision, ServiceName};
use jiff::Timestamp;
use maud::{Markup, html};

use super::chart::{Chart, Line, Stroke, Unit};
use super::components::{self, Tone, badge, time_tag};
use crate::actions::Job;
use crate::colors::Color;
use crate::rollout_view::{HostRollout, RolloutView, Totals};
use crate::site::{Fields, Site};
use crate::{FleetState, Summary};

pub fn render(site: &Site, fleet: &FleetState, service: &ServiceName, query: &Fields) -> Markup {
    let asked = query.get("at").and_then(|time| time.parse().ok());
    let view = match asked {
        Some(time) => RolloutView::at(fleet, service, time),
        None => RolloutView::last_significant(fleet, service),
    };
    let job = site.jobs.borrow().get(service).filter(|_| asked.is_none()).cloned();
    let last = RolloutView::times(fleet, service).pop();
    html! {
        @if let Some(job) = job.as_ref().map(|job| job.read()).filter(|job| is_current(job, last)) { (command(&job)) }
        @match view {
            None => p #none .card.empty.dim { "No such change is recorded." },
            Some(view) => {
                (heading(fleet, service, &view))
                (failure(&view))
                @if view.parts.is_empty() {
                    p #no-details .dim {
                        "Only its outcome is known. "
                        @if fleet.is_cluster { "On Kubernetes, a rollout has details only if the dashboard was running." }
                        @else { "A host keeps the details of its last five changes, for as long as its agent runs." }
                    }
                } @else {
                    (charts(fleet, service, &view))
                    (verdicts(&view))
                    (batches(fleet, service, &view, last == Some(view.intent.time)))
                }
            },
        }
    }
}

/// A command is shown until it has ended and a later change has begun.
fn is_current(job: &Job, last: Option<Timestamp>) -> bool {
    let Some(((ended, _), last)) = job.ended.zip(last) else { return true };
    // A time in the future is from a clock that is ahead.
    last <= ended || last > Timestamp::now()
}

fn command(job: &Job) -> Markup {
    html! {
        section #command .card.command {
            h2 {
                code { "cutover " (job.verb.word()) }
                span role="status" {
                    @match job.ended {
                        None => (badge(Tone::Busy, "running")),
                        Some((_, 0)) => (badge(Tone::Good, "done")),
                        Some((_, code)) => (badge(Tone::Bad, &format!("failed, with exit code {code}"))),
                    }
                }
            }
            div .tail tabindex="0" role="log" aria-label="The command's output" { pre { @for line in &job.lines { (line) "\n" } } }
        }
    }
}

fn heading(fleet: &FleetState, service: &ServiceName, view: &RolloutView) -> Markup {
    let intent = &view.intent;
    let changes =
        view.records.iter().map(|record| &record.entry.changes).find(|keys| !keys.is_empty());
    html! {
        header #rollout .rollout {
            h2 { span .sentence { (view.title()) } (view.outcome.map_or_else(|| badge(Tone::Warn, "unknown: a host is unreachable"), components::outcome)) }
            p {
                @if let (Some(from), Some(to)) = (&view.from, &view.to) {
                    @if from != to { span { (components::revision(fleet, service, from)) " → " (components::revision(fleet, service, to)) } }
                }
                span .dim { "by " (intent.user) ", " (time_tag(intent.time, "%b %-d, %H:%M:%S")) " (" (age(intent.time)) " ago)" }
                @if let Some(changes) = changes { span .dim { "changed: " (listed(changes)) } }
            }
        }
    }
}

fn failure(view: &RolloutView) -> Markup {
    let own = view.failure();
    html! {
        @if let Some(reason) = view.reason() {
            section #why .card.why {
                h3 { "Why it failed" @if let Some((Some(host), _)) = own { " on " (host) } }
                p { (reason) }
                @if let Some((_, failure)) = own {
                    @if !failure.details.is_empty() { pre { (failure.details.join("\n")) } }
                    @if let Some(hint) = &failure.hint { p .dim { "Hint: " (hint) } }
                }
            }
        } @else if view.outcome == Some(Outcome::Interrupted) {
            p #why .card.why { "It did not finish on every host: its command was stopped, or a host restarted." }
        }
    }
}

fn charts(fleet: &FleetState, service: &ServiceName, view: &RolloutView) -> Markup {
    let totals = view.totals();
    let (Some(first), Some(last)) = (totals.first(), totals.last()) else { return html! {} };
    let is_running = view.outcome == Some(Outcome::Running)
        || view.parts.iter().any(|part| !part.is_stale && part.rollout.phase == Phase::Settling);
    let end = if is_running { last.at.max(Timestamp::now().as_second() as f64) } else { last.at };
    let (from, to) = (first.at, first.at + Unit::Seconds.ceiling((end - first.at) * 1.02));
    let side = |word: &str, revision: &Option<Revision>| {
        let name = revision.as_ref().map(|revision| format!(" ({revision})")).unwrap_or_default();
        (format!("{word}{name}"), fleet.colors.of(service, revision.as_ref()))
    };
    let line = |(label, color): (String, Color), stroke, value: fn(&Totals) -> f64| {
        let mut points: Vec<_> = totals.iter().map(|total| (total.at, value(total))).collect();
        points.push((if is_running { end } else { to }, value(last)));
        Line { label, color, stroke, points }
    };
    let chart = |title, unit, lines| {
        Chart { title, unit, from, to, step: None, lines, marks: &[], note: None }.render()
    };
    let (old, new) = (side("old", &view.from), side("new", &view.to));
    let is_shifted = view.from != view.to && !fleet.info(service).routes.is_empty();
    html! {
        div #timeline .charts {
            (chart("Replicas", Unit::Count, vec![
                line(("ready".to_owned(), Color::NONE), Stroke::Band, |total| total.ready.into()),
                line(new.clone(), Stroke::Dashes(0), |total| total.new.into()),
                line(old.clone(), Stroke::Dashes(1), |total| total.old.into()),
            ]))
            @if is_shifted {
                (chart("Traffic weights", Unit::Share, vec![
                    line(new, Stroke::Dashes(0), |total| total.share),
                    line(old, Stroke::Dashes(1), |total| if total.ready > 0 { 100.0 - total.share } else { 0.0 }),
                ]))
            }
        }
    }
}

fn stats_row(side: &str, stats: &RevisionStats) -> Markup {
    let rate = 100.0 * stats.errors() as f64 / stats.requests.max(1) as f64;
    html! {
        tr {
            th scope="row" { (side) }
            td { (stats.requests) }
            td title={ "(" (stats.server_errors) " 5xx, " (stats.unanswered) " unanswered)" } { (stats.errors()) span .dim { " (" (Unit::Percent.format(rate)) ")" } }
            td { (stats.p99_ms.map_or("–".to_owned(), |p99| Unit::Seconds.format(p99 / 1000.0))) }
        }
    }
}

fn verdict(verdict: Option<Verdict>, is_running: bool) -> Markup {
    match verdict {
        None if is_running => badge(Tone::Busy, "being analyzed"),
        None => badge(Tone::Quiet, "not finished"),
        Some(Verdict::Passed) => badge(Tone::Good, "passed"),
        Some(Verdict::Unverified) => badge(Tone::Warn, "too few requests"),
        Some(Verdict::Shared(fault)) => {
            badge(Tone::Warn, &format!("over the limit on {}, like the old revision", word(fault)))
        }
        Some(Verdict::Suspect(fault) | Verdict::Rejected(fault)) => {
            badge(Tone::Bad, &format!("over the limit on {}", word(fault)))
        }
    }
}

fn verdicts(view: &RolloutView) -> Markup {
    let steps = view.assessments();
    html! {
        @if !steps.is_empty() {
            section #verdicts {
                h2 { "Verification" }
                div .steps {
                    @for (at, (batch, step)) in steps.iter().enumerate() {
                        div .card { table {
                            caption {
                                @if let Some(batch) = batch.filter(|batch| batch.of > 1) { "Batch " (batch.number) ", at " } @else { "At " }
                                (step.share) " "
                                (verdict(step.verdict, view.outcome == Some(Outcome::Running) && at + 1 == steps.len()))
                            }
                            thead { tr { td {} @for head in ["Requests", "Failed", "p99"] { th scope="col" { (head) } } } }
                            tbody { (stats_row("new", &step.new)) (stats_row("old", &step.old)) }
                        } }
                    }
                }
            }
        }
    }
}

fn progress(view: &RolloutView, HostRollout { host, rollout, is_stale }: &HostRollout) -> Markup {
    let record = view.records.iter().find(|record| record.hosts.contains(host));
    let ending = record.map(|record| record.entry.outcome);
    match (rollout.phase, ending) {
        (Phase::Settling | Phase::Over, Some(Outcome::Failed)) if rollout.failure.is_none() => {
            badge(Tone::Quiet, "rolled back")
        }
        (Phase::Settling | Phase::Over, Some(outcome)) => components::outcome(outcome),
        (Phase::Settling | Phase::Over, None) => badge(Tone::Quiet, "unchanged"),
        _ if *is_stale => badge(Tone::Warn, "unknown"),
        _ if view.outcome != Some(Outcome::Running) => badge(Tone::Warn, "interrupted"),
        (Phase::Waiting, _) => badge(Tone::Quiet, "waiting"),
        (Phase::Starting, _) => badge(Tone::Busy, "starting"),
        (Phase::Trying, _) => badge(Tone::Busy, "canary"),
        (Phase::Swapping, _) => badge(Tone::Busy, "swapping"),
    }
}

/// Shows the current replicas only for the latest change.
fn batches(fleet: &FleetState, service: &ServiceName, view: &RolloutView, is_last: bool) -> Markup {
    let (summary, mut batches) = (Summary::of(fleet, service), BTreeMap::<_, Vec<_>>::new());
    for part in &view.parts {
        batches.entry(part.rollout.batch.filter(|batch| batch.of > 1)).or_default().push(part);
    }
    html! {
        section #batches {
            h2 { @if batches.keys().any(Option::is_some) { "Batches" } @else { "Hosts" } }
            div .batches {
                @for (batch, hosts) in &batches {
                    div .card.batch {
                        @if let Some(batch) = batch { h3 { "Batch " (batch.number) " of " (batch.of) } }
                        ul .cells {
                            @for part in hosts {
                                @let place = part.host.to_string();
                                @let cells: Vec<_> = summary.cells.iter().filter(|cell| is_last && (fleet.is_cluster || cell.place == place)).collect();
                                @for cell in &cells { (components::cell(fleet, &summary, cell, Some(progress(view, part)))) }
                                @if cells.is_empty() { li .cell { span .place { (place) } (progress(view, part)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
