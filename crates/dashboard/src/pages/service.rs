//! One service: its heading on each of its pages, and its charts and replicas.

use cutover_backend::{age, listed};
use cutover_protocol::charts::{Load, SPAN, TRAFFIC_STEP, USAGE_STEP};
use cutover_protocol::report::{Action, Outcome};
use cutover_spec::ServiceName;
use jiff::Timestamp;
use maud::{Markup, html};

use super::chart::{Chart, Line, Stroke, Unit};
use super::parts::{self, badge, state_words, table};
use crate::change::{Choices, Verb};
use crate::series::{self, Points, Requests, Window};
use crate::shades::{self, Shade};
use crate::site::{Fields, Site, View};
use crate::{Board, Summary, concerns};

const RANGES: [(&str, i64); 3] = [("5m", 300), ("15m", 900), ("1h", SPAN)];
/// More could not be told apart.
const MAX_NAMED: usize = 6;
const MAX_DRAWN: usize = 60;

pub fn heading(site: &Site, board: &Board, service: &ServiceName, view: View) -> Markup {
    let (summary, choices) = (Summary::of(board, service), Choices::of(board, service));
    let tabs = [
        (View::Home, "Charts"),
        (View::Rollout, "Rollout"),
        (View::History, "History"),
        (View::Logs, "Logs"),
        (View::Events, "Events"),
    ];
    html! {
        header #heading .heading {
            div {
                h1 { (service) }
                p {
                    (badge(summary.standing.into(), summary.standing.words()))
                    span .dim { (summary.live) "/" (summary.desired) " ready" }
                    @for revision in &summary.revisions { (parts::revision(board, service, revision)) }
                    @if let Some(activity) = &summary.activity {
                        a .activity href=(View::Rollout.of(Some(service))) { (activity) }
                    }
                }
            }
            @match site.commands_for(service) {
                Ok(_) => div .actions {
                    @for verb in Verb::ALL.into_iter().filter(|verb| choices.offers(*verb)) {
                        a .button id=(verb.word()) href=(View::Confirm(verb).of(Some(service))) { (verb.label()) "…" }
                    }
                },
                Err(why) => @if site.settings.commands.is_some() { p .dim { (why) } },
            }
        }
        nav #tabs .tabs aria-label="This service" {
            @for (tab, name) in tabs { a href=(tab.of(Some(service))) aria-current=[(tab == view).then_some("page")] { (name) } }
        }
    }
}

pub fn render(board: &Board, service: &ServiceName, query: &Fields) -> Markup {
    let (summary, now) = (Summary::of(board, service), Timestamp::now().as_second());
    let hosts = board.charts(service);
    let traffic =
        hosts.iter().flat_map(|(_, it)| it.traffic.values()).filter_map(|it| Some(it.front()?.0));
    let usage =
        hosts.iter().flat_map(|(_, it)| it.usage.values()).filter_map(|it| Some(it.front()?.0));
    let known = now - traffic.chain(usage).min().unwrap_or(now);
    let asked =
        RANGES.into_iter().find(|(name, _)| query.get("range").is_some_and(|it| it == name));
    let (_, length) =
        asked.or(RANGES.into_iter().find(|(_, length)| *length >= known)).unwrap_or(RANGES[2]);
    html! {
        (parts::concerns(&concerns::of_service(board, &summary), false))
        div #range .bar {
            h2 { "The last " (length / 60) " minutes" }
            nav .segments aria-label="Time range" {
                @for (name, seconds) in RANGES { a href={ "?range=" (name) } aria-current=[(seconds == length).then_some("true")] { (name) } }
            }
        }
        (charts(board, service, Window::ending(now, length)))
        h2 #replicas-heading { "Replicas" }
        div #replicas { (replicas(board, &summary)) }
        (facts(board, service))
    }
}

/// When each revision came.
fn marks(board: &Board, service: &ServiceName, window: Window) -> Vec<(f64, String)> {
    let mut records = board.history(|name, entry| {
        let rolls = matches!(
            entry.intent.action,
            Action::Deploy | Action::Rollback | Action::Promote | Action::Restart
        );
        name == service && rolls && entry.intent.time.as_second() >= window.from
    });
    records.sort_by_key(|it| (it.entry.intent.time, it.entry.outcome != Outcome::Failed));
    records.dedup_by_key(|it| it.entry.intent.time);
    let mark = |cutover_backend::HistoryRecord { entry, .. }| {
        let sign = match (entry.outcome, entry.intent.action) {
            (Outcome::Failed | Outcome::Interrupted, _) => "✕",
            (_, Action::Rollback) => "↩",
            _ => "▲",
        };
        let name = entry.revision.map_or(entry.intent.action.to_string(), |it| it.to_string());
        (entry.intent.time.as_second() as f64, format!("{sign} {name:.10}"))
    };
    records.into_iter().map(mark).collect()
}

/// Of those that still run, or else ran last. They come last, to lie on top.
fn name_the_highest(lines: Vec<Line>) -> Vec<Line> {
    let mut ranked: Vec<_> = lines.into_iter().enumerate().collect();
    ranked.sort_by_key(|(_, line)| {
        line.points.last().map(|(at, value)| (-(*at as i64), -(value * 1e3) as i64))
    });
    ranked.truncate(MAX_DRAWN);
    let others = ranked.split_off(ranked.len().min(MAX_NAMED));
    ranked.sort_by_key(|(place, _)| *place);
    let name = |(at, (_, line)): (usize, (usize, Line))| Line {
        shade: Shade(at % shades::COUNT),
        stroke: Stroke::Dashes(at),
        ..line
    };
    others
        .into_iter()
        .map(|(_, line)| line)
        .chain(ranked.into_iter().enumerate().map(name))
        .collect()
}

fn charts(board: &Board, service: &ServiceName, window: Window) -> Markup {
    let (hosts, marks) = (board.charts(service), marks(board, service, window));
    let requests = series::requests(&hosts, window);
    let chart = |title, unit, step: i64, lines: Vec<Line>| {
        let note = (step == USAGE_STEP && lines.len() > MAX_NAMED)
            .then(|| format!("the highest {MAX_NAMED} are named"));
        let (from, to, step) =
            (window.from as f64, window.to as f64, Some(window.step(step) as f64));
        Chart { title, unit, from, to, step, lines, marks: &marks, note }.render()
    };
    let by_revision = |title, unit, points: fn(&Requests) -> &Points| {
        let line = |(revision, all): (&&cutover_spec::Revision, &Requests)| {
            let shade = board.shades.of(service, Some(revision));
            Line {
                label: revision.to_string(),
                shade,
                stroke: Stroke::Dashes(shade.0),
                points: points(all).clone(),
            }
        };
        chart(title, unit, TRAFFIC_STEP, requests.iter().map(line).collect())
    };
    let by_replica = |title, unit, value: fn(&Load) -> f64| {
        let line = |(host, replica, points): (&cutover_spec::Host, &str, Points)| {
            let own = replica.strip_prefix(&format!("{service}.")).unwrap_or(replica);
            let label =
                if hosts.len() > 1 { format!("{} {own}", host.name()) } else { own.to_owned() };
            Line { label, shade: Shade::NONE, stroke: Stroke::Faint, points }
        };
        chart(
            title,
            unit,
            USAGE_STEP,
            name_the_highest(series::usage(&hosts, window, value).into_iter().map(line).collect()),
        )
    };
    let is_served = !requests.is_empty() || !board.outline(service).routes.is_empty();
    html! {
        @if board.is_cluster {
            p #on-cluster .dim { "On Kubernetes cutover sees no requests, and CPU and memory only since this dashboard started." }
        } @else if is_served {
            div #traffic .charts {
                (by_revision("Requests", Unit::PerSecond, |it| &it.per_second))
                (by_revision("Errors", Unit::PerSecond, |it| &it.errors_per_second))
                (by_revision("Latency, p99", Unit::Seconds, |it| &it.p99))
            }
        }
        div #usage .charts {
            (by_replica("CPU", Unit::Percent, |it| it.cpu_percent.into()))
            (by_replica("Memory", Unit::Bytes, |it| f64::from(it.memory_kib) * 1024.0))
        }
    }
}

fn replicas(board: &Board, summary: &Summary) -> Markup {
    if summary.cells.iter().all(|cell| cell.replicas.is_empty()) {
        return html! { p .card.empty.dim { "No replica runs." } };
    }
    let rows = html! {
        @for cell in &summary.cells {
            @for replica in &cell.replicas {
                tr {
                    td { (parts::tile(board, summary, replica, cell.is_stale)) " " code { (replica.name) } }
                    td { (cell.place) }
                    td { @if cell.is_stale { "unknown" } @else { (state_words(replica.state)) } }
                    td { (replica.restarts) }
                    td { (replica.started.map_or("–".to_owned(), age)) }
                    td .long.dim { (replica.detail.as_deref().unwrap_or_default()) }
                }
            }
        }
    };
    table("Replicas", &["Replica", "Host", "State", "Restarts", "Age", "Last check or exit"], rows)
}

fn facts(board: &Board, service: &ServiceName) -> Markup {
    let (outline, presences) = (board.outline(service), board.presences_of(service));
    let each = |fact: fn(&cutover_protocol::report::ServiceStatus) -> Option<String>| {
        listed(
            presences
                .iter()
                .filter_map(|it| fact(it.status))
                .collect::<std::collections::BTreeSet<_>>(),
        )
    };
    let facts = [
        ("Image", each(|it| Some(it.image.as_ref()?.to_string()))),
        ("Routes", listed(&outline.routes)),
        ("Needs", listed(&outline.needs)),
        ("Volumes", listed(&outline.volumes)),
        ("Kept for a rollback", listed(Choices::of(board, service).kept)),
        (
            "Certificates",
            each(|it| (!it.certificates.is_empty()).then(|| listed(&it.certificates))),
        ),
        ("Last run", each(|it| it.last_run.clone())),
        ("Next run", each(|it| Some(format!("{:.0}", it.next_run?)))),
    ];
    html! { dl #facts .facts { @for (name, text) in facts.iter().filter(|it| !it.1.is_empty()) { dt { (name) } dd { (text) } } } }
}
