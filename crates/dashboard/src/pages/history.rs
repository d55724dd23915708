//! Renders the history: who changed what, when, and with what outcome.

use cutover_backend::{HistoryRecord, image_name, listed};
use cutover_spec::ServiceName;
use maud::{Markup, html};

use super::components::{self, counted, rollout_link, table, time_tag};
use crate::FleetState;

const MAX_ROWS: usize = 200;

pub fn render(fleet: &FleetState, only: Option<&ServiceName>) -> Markup {
    let records = fleet.history(|service, _| only.is_none_or(|only| only == service));
    let heads = ["Time", "Service", "Action", "Revision", "What changed", "By", "Outcome"];
    let heads: Vec<_> =
        heads.into_iter().filter(|head| only.is_none() || *head != "Service").collect();
    let rows = html! {
        @for HistoryRecord { service, entry, hosts } in records.iter().rev().take(MAX_ROWS) {
            tr {
                td { a href=(rollout_link(service, entry.intent.time)) { (time_tag(entry.intent.time, "%b %-d, %H:%M:%S")) } }
                @if only.is_none() { td { (components::service_link(service)) } }
                td { (entry.intent.action) }
                td { @if let Some(revision) = &entry.revision { (components::revision(fleet, service, revision)) } }
                td .long {
                    @if !entry.changes.is_empty() { div { (listed(&entry.changes)) } }
                    div .dim { (counted(entry.replicas as usize, "replica")) @if let Some(image) = &entry.image { " of " (image_name(image)) } @if hosts.len() > 1 { " on " (hosts[0].name()) } }
                }
                td { (entry.intent.user) }
                td .long {
                    (components::outcome(entry.outcome))
                    @if fleet.hosts.len() > 1 {
                        span .dim title=(listed(hosts)) { " on " @if hosts.len() > 2 { (hosts.len()) " hosts" } @else { (listed(hosts)) } }
                    }
                    @if let Some(reason) = &entry.reason { div { (reason) } }
                }
            }
        }
    };
    html! {
        @if only.is_none() { h1 #title { "History" } }
        div #history {
            @if records.is_empty() { p .card.empty.dim { "Nothing has been changed yet." } } @else { (table("History", &heads, rows)) }
            @if records.len() > MAX_ROWS { p .dim { "The last " (MAX_ROWS) " are shown. " code { "cutover history" } " lists all." } }
        }
    }
}
