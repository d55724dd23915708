//! Is everything up, what is changing, and what has failed?

use std::collections::BTreeSet;

use cutover_protocol::report::ReplicaState;
use maud::{Markup, html};

use super::graph;
use super::parts::{self, Tone, badge, counted, state_words};
use crate::site::View;
use crate::{Board, Concern, Contact, Level, Standing, Summary, concerns, mark, summaries};

pub fn render(board: &Board) -> Markup {
    let summaries = summaries(board);
    let concerns = concerns(board, &summaries);
    let groups: BTreeSet<_> =
        summaries.iter().map(|it| &it.service.group).filter(|it| it.is_named()).collect();
    html! {
        (headline(board, &summaries, &concerns))
        (parts::concerns(&concerns, true))
        (hosts(board))
        @if summaries.iter().all(|it| it.standing == Standing::NotDeployed) && !board.is_connecting() && concerns.is_empty() {
            section #nothing .card.empty {
                p { "Run " code { @if groups.is_empty() { "cutover deploy" } @else { "cutover group install" } } " in another terminal, and it appears here." }
            }
        }
        @if !summaries.is_empty() {
            section #services aria-label="Services" .card {
                @for summary in &summaries { (row(board, summary)) }
            }
            @if summaries.iter().flat_map(|it| &it.cells).any(|it| !it.replicas.is_empty()) { (legend()) }
        }
        @for group in groups {
            @let members: Vec<_> = summaries.iter().filter(|it| it.service.group == *group).collect();
            section id={ "group-" (group) } { h2 { "Group " (group) } (graph::render(board, &members)) }
        }
    }
}

fn headline(board: &Board, summaries: &[Summary], concerns: &[Concern]) -> Markup {
    let count = |standing| summaries.iter().filter(|it| it.standing == standing).count();
    let faults = concerns.iter().filter(|it| it.level == Level::Fault).count();
    let (changing, absent) = (count(Standing::Changing), count(Standing::NotDeployed));
    let (tone, text) = match () {
        () if faults > 0 => (Tone::Bad, counted(faults, "fault")),
        () if board.is_connecting() => (Tone::Quiet, "Connecting…".to_owned()),
        () if changing > 0 => (Tone::Busy, format!("{} changing", counted(changing, "service"))),
        () if absent == summaries.len() => (Tone::Quiet, "Nothing is deployed".to_owned()),
        () if absent > 0 => (Tone::Warn, format!("{} not deployed", counted(absent, "service"))),
        () if count(Standing::Degraded) + count(Standing::Down) > 0 => {
            (Tone::Warn, "Not everything is up".to_owned())
        }
        () if count(Standing::Stopped) > 0 => {
            (Tone::Quiet, format!("{} stopped", counted(count(Standing::Stopped), "service")))
        }
        () if !concerns.is_empty() => {
            (Tone::Warn, format!("Everything is up, with {}", counted(concerns.len(), "warning")))
        }
        () => (Tone::Good, "Everything is up".to_owned()),
    };
    let (live, desired) =
        summaries.iter().fold((0, 0), |sum, it| (sum.0 + it.live, sum.1 + it.desired));
    let answering = board.hosts.iter().filter(|it| board.answers(it));
    html! {
        header #headline .headline {
            h1 .(tone.class()) aria-live="polite" { span .sign aria-hidden="true" { (tone.sign()) } (text) }
            p .dim {
                (counted(summaries.len() - absent, "service")) " · " (live) " of " (counted(desired as usize, "replica")) " ready"
                @if !board.is_cluster { " · " (answering.count()) " of " (counted(board.hosts.len(), "host")) " answering" }
            }
        }
    }
}

fn hosts(board: &Board) -> Markup {
    html! {
        ul #hosts .hosts aria-label="Hosts" {
            @for host in &board.hosts {
                @let own = || board.presences().filter(|it| it.host == host).map(|it| it.status);
                @let (tone, words) = match board.contact(host) {
                    Contact::Lost { .. } => (Tone::Bad, " unreachable"),
                    Contact::Connecting => (Tone::Quiet, " connecting"),
                    Contact::Answering if own().any(|it| it.is_drained) => (Tone::Warn, " drained"),
                    Contact::Answering if own().any(|it| it.is_withdrawn) => (Tone::Warn, " out"),
                    Contact::Answering => (Tone::Good, ""),
                };
                li .plain[words.is_empty()] { (badge(tone, &format!("{host}{words}"))) }
            }
        }
    }
}

fn row(board: &Board, summary: &Summary) -> Markup {
    let Summary { service, standing, live, desired, .. } = summary;
    html! {
        article .service id={ "service-" (service) } {
            header {
                h2 { (parts::service_link(service)) }
                p {
                    (badge((*standing).into(), standing.words()))
                    @if *desired > 0 { span .dim { (live) "/" (desired) " ready" } }
                    @if service.is_accessory() { span .dim { "accessory" } }
                    @for revision in &summary.revisions { (parts::revision(board, service, revision)) }
                }
            }
            div {
                @if let Some(activity) = &summary.activity {
                    a .activity href=(View::Rollout.of(Some(service))) { (activity) }
                }
                ul .cells { @for cell in &summary.cells { (parts::cell(board, summary, cell, None)) } }
            }
        }
    }
}

fn legend() -> Markup {
    use ReplicaState::*;
    html! {
        ul #legend .legend.dim aria-label="What the tiles mean" {
            @for state in [Ready, Starting, Standby, Draining, Unready, Exited, CrashLoop, Stopped] {
                li {
                    span .tile.s6.(cutover_backend::word(state)) aria-hidden="true" { (mark(state)) }
                    @if state == Standby { "ready, with no traffic" } @else { (state_words(state)) }
                }
            }
            li { "Colour and letter: the revision" }
        }
    }
}
