//! One change: how far it is, what it did to the replicas and the traffic, and why it ended as it did.

use std::collections::BTreeMap;

use cutover_backend::{age, listed, word};
use cutover_plan::verdict::{RevisionStats, Verdict};
use cutover_protocol::report::Outcome;
use cutover_protocol::rollout::Phase;
use cutover_spec::{Revision, ServiceName};
use jiff::Timestamp;
use maud::{Markup, html};

use super::chart::{Chart, Line, Stroke, Unit};
use super::parts::{self, Tone, badge, moment};
use crate::change::Job;
use crate::journey::{Journey, Part, Totals};
use crate::shades::Shade;
use crate::site::{Fields, Site};
use crate::{Board, Summary};

pub fn render(site: &Site, board: &Board, service: &ServiceName, query: &Fields) -> Markup {
    let asked = query.get("at").and_then(|it| it.parse().ok());
    let journey = match asked {
        Some(time) => Journey::at(board, service, time),
        None => Journey::last_of_note(board, service),
    };
    let job = site.jobs.borrow().get(service).filter(|_| asked.is_none()).cloned();
    let last = Journey::times(board, service).pop();
    html! {
        @if let Some(job) = job.as_ref().map(|job| job.look()).filter(|job| is_news(job, last)) { (command(&job)) }
        @match journey {
            None => p #none .card.empty.dim { "No such change is recorded." },
            Some(journey) => {
                (heading(board, service, &journey))
                (failure(&journey))
                @if journey.parts.is_empty() {
                    p #forgotten .dim {
                        "Only its outcome is known. "
                        @if board.is_cluster { "On Kubernetes, a rollout is drawn only if the dashboard saw it." }
                        @else { "A host keeps the course of its last five changes, for as long as its agent runs." }
                    }
                } @else {
                    (charts(board, service, &journey))
                    (verdicts(&journey))
                    (batches(board, service, &journey, last == Some(journey.intent.time)))
                }
            },
        }
    }
}

/// It is shown until it has ended and a later change than its own has come.
fn is_news(job: &Job, last: Option<Timestamp>) -> bool {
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

fn heading(board: &Board, service: &ServiceName, journey: &Journey) -> Markup {
    let (intent, changes) = (
        &journey.intent,
        journey.records.iter().map(|it| &it.entry.changes).find(|it| !it.is_empty()),
    );
    html! {
        header #journey .journey {
            h2 { span .sentence { (journey.title()) } (journey.outcome.map_or_else(|| badge(Tone::Warn, "not known: a host is unreachable"), parts::outcome)) }
            p {
                @if let (Some(from), Some(to)) = (&journey.from, &journey.to) {
                    @if from != to { span { (parts::revision(board, service, from)) " → " (parts::revision(board, service, to)) } }
                }
                span .dim { "by " (intent.user) ", " (moment(intent.time, "%b %-d, %H:%M:%S")) " (" (age(intent.time)) " ago)" }
                @if let Some(changes) = changes { span .dim { "changed: " (listed(changes)) } }
            }
        }
    }
}

fn failure(journey: &Journey) -> Markup {
    let own = journey.failure();
    html! {
        @if let Some(reason) = journey.reason() {
            section #why .card.why {
                h3 { "Why it failed" @if let Some((Some(host), _)) = own { " on " (host) } }
                p { (reason) }
                @if let Some((_, failure)) = own {
                    @if !failure.details.is_empty() { pre { (failure.details.join("\n")) } }
                    @if let Some(hint) = &failure.hint { p .dim { "Hint: " (hint) } }
                }
            }
        } @else if journey.outcome == Some(Outcome::Interrupted) {
            p #why .card.why { "It did not reach its end on every host: its command was stopped, or a host restarted." }
        }
    }
}

fn charts(board: &Board, service: &ServiceName, journey: &Journey) -> Markup {
    let totals = journey.totals();
    let (Some(first), Some(last)) = (totals.first(), totals.last()) else { return html! {} };
    let goes_on = journey.outcome == Some(Outcome::Running)
        || journey.parts.iter().any(|it| !it.is_stale && it.rollout.phase == Phase::Settling);
    let end = if goes_on { last.at.max(Timestamp::now().as_second() as f64) } else { last.at };
    let (from, to) = (first.at, first.at + Unit::Seconds.ceiling((end - first.at) * 1.02));
    let side = |word: &str, revision: &Option<Revision>| {
        let name = revision.as_ref().map(|revision| format!(" ({revision})")).unwrap_or_default();
        (format!("{word}{name}"), board.shades.of(service, revision.as_ref()))
    };
    let line = |(label, shade): (String, Shade), stroke, value: fn(&Totals) -> f64| {
        let points = totals
            .iter()
            .map(|it| (it.at, value(it)))
            .chain([(if goes_on { end } else { to }, value(last))]);
        Line { label, shade, stroke, points: points.collect() }
    };
    let chart = |title, unit, lines| {
        Chart { title, unit, from, to, step: None, lines, marks: &[], note: None }.render()
    };
    let (old, new) = (side("old", &journey.from), side("new", &journey.to));
    let is_shifted = journey.from != journey.to && !board.outline(service).routes.is_empty();
    html! {
        div #strategy .charts {
            (chart("Replicas", Unit::Count, vec![
                line(("ready".to_owned(), Shade::NONE), Stroke::Band, |it| it.ready.into()),
                line(new.clone(), Stroke::Dashes(0), |it| it.new.into()),
                line(old.clone(), Stroke::Dashes(1), |it| it.old.into()),
            ]))
            @if is_shifted {
                (chart("Traffic weights", Unit::Share, vec![
                    line(new, Stroke::Dashes(0), |it| it.share),
                    line(old, Stroke::Dashes(1), |it| if it.ready > 0 { 100.0 - it.share } else { 0.0 }),
                ]))
            }
        }
    }
}

fn figures(side: &str, figures: &RevisionStats) -> Markup {
    let rate = 100.0 * figures.errors() as f64 / figures.requests.max(1) as f64;
    html! {
        tr {
            th scope="row" { (side) }
            td { (figures.requests) }
            td title={ "(" (figures.server_errors) " 5xx, " (figures.unanswered) " unanswered)" } { (figures.errors()) span .dim { " (" (Unit::Percent.words(rate)) ")" } }
            td { (figures.p99_ms.map_or("–".to_owned(), |p99| Unit::Seconds.words(p99 / 1000.0))) }
        }
    }
}

fn verdict(verdict: Option<Verdict>, goes_on: bool) -> Markup {
    match verdict {
        None if goes_on => badge(Tone::Busy, "being judged"),
        None => badge(Tone::Quiet, "cut short"),
        Some(Verdict::Passed) => badge(Tone::Good, "passed"),
        Some(Verdict::Unverified) => badge(Tone::Warn, "too few requests"),
        Some(Verdict::Shared(fault)) => {
            badge(Tone::Warn, &format!("over the limit on {}, as the old one is", word(fault)))
        }
        Some(Verdict::Suspect(fault) | Verdict::Condemned(fault)) => {
            badge(Tone::Bad, &format!("over the limit on {}", word(fault)))
        }
    }
}

fn verdicts(journey: &Journey) -> Markup {
    let steps = journey.assessments();
    html! {
        @if !steps.is_empty() {
            section #verdicts {
                h2 { "Verification" }
                div .steps {
                    @for (at, (batch, step)) in steps.iter().enumerate() {
                        div .card { table {
                            caption {
                                @if let Some(batch) = batch.filter(|it| it.of > 1) { "Batch " (batch.number) ", at " } @else { "At " }
                                (step.share) " "
                                (verdict(step.verdict, journey.outcome == Some(Outcome::Running) && at + 1 == steps.len()))
                            }
                            thead { tr { td {} @for head in ["Requests", "Failed", "p99"] { th scope="col" { (head) } } } }
                            tbody { (figures("new", &step.new)) (figures("old", &step.old)) }
                        } }
                    }
                }
            }
        }
    }
}

fn progress(journey: &Journey, Part { host, rollout, is_stale }: &Part) -> Markup {
    let ending =
        journey.records.iter().find(|it| it.hosts.contains(host)).map(|it| it.entry.outcome);
    match (rollout.phase, ending) {
        (Phase::Settling | Phase::Over, Some(Outcome::Failed)) if rollout.failure.is_none() => {
            badge(Tone::Quiet, "given up")
        }
        (Phase::Settling | Phase::Over, Some(outcome)) => parts::outcome(outcome),
        (Phase::Settling | Phase::Over, None) => badge(Tone::Quiet, "untouched"),
        _ if *is_stale => badge(Tone::Warn, "unknown"),
        _ if journey.outcome != Some(Outcome::Running) => badge(Tone::Warn, "interrupted"),
        (Phase::Waiting, _) => badge(Tone::Quiet, "waiting"),
        (Phase::Starting, _) => badge(Tone::Busy, "starting"),
        (Phase::Trying, _) => badge(Tone::Busy, "on trial"),
        (Phase::Swapping, _) => badge(Tone::Busy, "swapping"),
    }
}

/// The replicas that run now say nothing of an earlier change.
fn batches(board: &Board, service: &ServiceName, journey: &Journey, is_last: bool) -> Markup {
    let (summary, mut batches) = (Summary::of(board, service), BTreeMap::<_, Vec<_>>::new());
    journey.parts.iter().for_each(|it| {
        batches.entry(it.rollout.batch.filter(|it| it.of > 1)).or_default().push(it)
    });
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
                                @let cells: Vec<_> = summary.cells.iter().filter(|it| is_last && (board.is_cluster || it.place == place)).collect();
                                @for cell in &cells { (parts::cell(board, &summary, cell, Some(progress(journey, part)))) }
                                @if cells.is_empty() { li .cell { span .place { (place) } (progress(journey, part)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
