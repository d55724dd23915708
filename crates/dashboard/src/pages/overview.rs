//! Renders the overview: what is up, what is changing, and what has failed.

use std::collections::BTreeSet;

use cutover_protocol::report::ReplicaState;
use maud::{Markup, html};

use super::components::{self, Tone, badge, counted, state_label};
use super::graph;
use crate::site::View;
use crate::{Board, Concern, Contact, Level, Standing, Summary, concerns, mark, summaries};

pub fn render(fleet: &Board) -> Markup {
    let summaries = summaries(fleet);
    let concerns = concerns(fleet, &summaries);
    let mut groups: BTreeSet<_> = summaries.iter().map(|summary| &summary.service.group).collect();
    groups.retain(|group| group.is_named());
    html! {
        (headline(fleet, &summaries, &concerns))
        (components::concerns(&concerns, true))
        (hosts(fleet))
        @if summaries.iter().all(|summary| summary.standing == Standing::NotDeployed) && !fleet.is_connecting() && concerns.is_empty() {
            section #nothing .card.empty {
                p { "Run " code { @if groups.is_empty() { "cutover deploy" } @else { "cutover group install" } } " in another terminal, and it appears here." }
            }
        }
        @if !summaries.is_empty() {
            section #services aria-label="Services" .card {
                @for summary in &summaries { (row(fleet, summary)) }
            }
            @if summaries.iter().flat_map(|summary| &summary.cells).any(|cell| !cell.replicas.is_empty()) { (legend()) }
        }
        @for group in groups {
            @let members: Vec<_> = summaries.iter().filter(|summary| summary.service.group == *group).collect();
            section id={ "group-" (group) } { h2 { "Group " (group) } (graph::render(fleet, &members)) }
        }
    }
}

fn headline(fleet: &Board, summaries: &[Summary], concerns: &[Concern]) -> Markup {
    let count = |standing| summaries.iter().filter(|summary| summary.standing == standing).count();
    let faults = concerns.iter().filter(|concern| concern.level == Level::Fault).count();
    let (changing, absent) = (count(Standing::Changing), count(Standing::NotDeployed));
    let (tone, text) = match () {
        () if faults > 0 => (Tone::Bad, counted(faults, "fault")),
        () if fleet.is_connecting() => (Tone::Quiet, "Connecting…".to_owned()),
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
    let live: u32 = summaries.iter().map(|summary| summary.live).sum();
    let desired: u32 = summaries.iter().map(|summary| summary.desired).sum();
    let answering = fleet.hosts.iter().filter(|host| fleet.answers(host));
    html! {
        header #headline .headline {
            h1 .(tone.class()) aria-live="polite" { span .sign aria-hidden="true" { (tone.sign()) } (text) }
            p .dim {
                (counted(summaries.len() - absent, "service")) " · " (live) " of " (counted(desired as usize, "replica")) " ready"
                @if !fleet.is_cluster { " · " (answering.count()) " of " (counted(fleet.hosts.len(), "host")) " answering" }
            }
        }
    }
}

fn hosts(fleet: &Board) -> Markup {
    html! {
        ul #hosts .hosts aria-label="Hosts" {
            @for host in &fleet.hosts {
                @let own = || fleet.presences().filter(|own| own.host == host).map(|own| own.status);
                @let (tone, suffix) = match fleet.contact(host) {
                    Contact::Lost { .. } => (Tone::Bad, " unreachable"),
                    Contact::Connecting => (Tone::Quiet, " connecting"),
                    Contact::Answering if own().any(|status| status.is_drained) => (Tone::Warn, " drained"),
                    Contact::Answering if own().any(|status| status.is_withdrawn) => (Tone::Warn, " out"),
                    Contact::Answering => (Tone::Good, ""),
                };
                li .plain[suffix.is_empty()] { (badge(tone, &format!("{host}{suffix}"))) }
            }
        }
    }
}

fn row(fleet: &Board, summary: &Summary) -> Markup {
    let Summary { service, standing, live, desired, .. } = summary;
    html! {
        article .service id={ "service-" (service) } {
            header {
                h2 { (components::service_link(service)) }
                p {
                    (badge((*standing).into(), standing.words()))
                    @if *desired > 0 { span .dim { (live) "/" (desired) " ready" } }
                    @if service.is_accessory() { span .dim { "accessory" } }
                    @for revision in &summary.revisions { (components::revision(fleet, service, revision)) }
                }
            }
            div {
                @if let Some(activity) = &summary.activity {
                    a .activity href=(View::Rollout.of(Some(service))) { (activity) }
                }
                ul .cells { @for cell in &summary.cells { (components::cell(fleet, summary, cell, None)) } }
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
                    @if state == Standby { "ready, with no traffic" } @else { (state_label(state)) }
                }
            }
            li { "Colour and letter: the revision" }
        }
    }
}
