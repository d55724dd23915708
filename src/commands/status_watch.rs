//! Runs `status --watch`.

use std::time::Duration;

use console::{Term, truncate_str};
use cutover_backend::OnHost;
use cutover_dashboard::{
    Cell, FleetState, Reachability, Severity, Summary, problems, state_symbol, summaries,
};
use cutover_protocol::status::{ReplicaState, ReplicaStatus};
use serde_json::json;

use crate::arguments::{Options, Selection};
use crate::monitor::Monitor;
use crate::output::json::ServiceJson;
use crate::output::{CommandResult, Output, listed, print, term_can_draw};

const INTERVAL: Duration = Duration::from_millis(250);
const LEGEND: &str =
    "✓ ready  … starting  ‖ no traffic  ↓ leaving  ! unready  ✕ exited  ↻ crash loop  ■ stopped";

pub async fn run(selection: Selection, options: &Options, output: &Output) -> CommandResult {
    let monitor = Monitor::new(selection, options, output)?;
    let can_draw = Term::stdout().is_term() && term_can_draw() && !output.is_json;
    let terminal = can_draw.then(Term::stdout);
    let show = async {
        let (mut shown, mut height) = (String::new(), 0);
        loop {
            tokio::time::sleep(INTERVAL).await;
            let (text, fingerprint) = match (&*monitor.fleet.read(), &terminal) {
                (fleet, None) if fleet.is_connecting() => continue,
                (fleet, None) if output.is_json => {
                    let text = data(fleet);
                    (text.clone(), text)
                }
                (fleet, None) => (lines(fleet).join("\n") + "\n", fingerprint(fleet)),
                (fleet, Some(terminal)) => {
                    let text = fitted(lines(fleet), terminal.size());
                    (text.clone(), text)
                }
            };
            if fingerprint == std::mem::replace(&mut shown, fingerprint.clone()) {
                continue;
            }
            // Drawing over the last frame leaves no terminal state to restore after Ctrl-C.
            let back = if height > 0 { format!("\x1b[{height}F\x1b[J") } else { String::new() };
            height = terminal.as_ref().map_or(0, |_| text.lines().count());
            if !print(back + &text) {
                std::process::exit(0);
            }
        }
    };
    tokio::select! {
        error = monitor.follow() => Err(error.into()),
        never = show => never,
    }
}

fn data(fleet: &FleetState) -> String {
    let answering = fleet.host_statuses().filter(|presence| !presence.is_stale);
    let services = answering
        .map(|own| ServiceJson::from(OnHost { host: own.host.clone(), value: own.status.clone() }));
    let lost = fleet
        .hosts
        .iter()
        .filter(|host| matches!(fleet.reachability(host), Reachability::Lost { .. }));
    json!({"services": services.collect::<Vec<_>>(), "unreachable": lost.collect::<Vec<_>>()})
        .to_string()
}

/// What must change for a new frame to be printed. It leaves out the ages, which change every second.
fn fingerprint(fleet: &FleetState) -> String {
    let summaries = summaries(fleet);
    let services: Vec<_> = summaries.iter().flat_map(service).collect();
    let kinds = fleet.host_statuses().flat_map(|own| &own.status.problems);
    let kinds: Vec<_> = kinds.map(|problem| problem.kind).collect();
    format!("{services:?} {kinds:?} {}", problems(fleet, &summaries).len())
}

fn lines(fleet: &FleetState) -> Vec<String> {
    let (summaries, mut lines) = (summaries(fleet), Vec::new());
    for problem in problems(fleet, &summaries) {
        let level = if problem.level == Severity::Fault { "fault" } else { "warning" };
        lines.push(format!("{level}: {}", problem.text));
    }
    lines.extend(summaries.iter().flat_map(service));
    if summaries.is_empty() {
        lines.push(
            if fleet.is_connecting() { "connecting" } else { "nothing is deployed" }.to_owned(),
        );
    }
    let mut replicas =
        summaries.iter().flat_map(|summary| &summary.cells).flat_map(|cell| &cell.replicas);
    if replicas.any(|replica| replica.state != ReplicaState::Ready) {
        lines.push(LEGEND.to_owned());
    }
    // Text from a host must not be able to move the cursor.
    lines.iter().map(|line| line.replace(char::is_control, " ")).collect()
}

fn service(summary: &Summary) -> Vec<String> {
    let Summary { service, health, live, desired, revisions, activity, cells, .. } = summary;
    let revision =
        if revisions.is_empty() { String::new() } else { format!("  rev={}", listed(revisions)) };
    let activity = activity.as_ref().map(|text| format!("  ({text})")).unwrap_or_default();
    let mut lines =
        vec![format!("{service}  {}  {live}/{desired} ready{revision}{activity}", health.label())];
    // Hosts that look alike share a line, so that many fit on a screen.
    let mut alike: Vec<(String, Vec<&str>)> = Vec::new();
    for cell in cells {
        let marks = marks_of(cell, revisions.len() > 1);
        match alike.iter_mut().find(|(theirs, _)| *theirs == marks) {
            Some((_, places)) => places.push(&cell.place),
            None => alike.push((marks, vec![&cell.place])),
        }
    }
    lines.extend(
        alike.into_iter().map(|(marks, places)| format!("  {marks}  on {}", listed(places))),
    );
    lines
}

fn marks_of(cell: &Cell, names_revisions: bool) -> String {
    let of_revision = |replicas: &[&ReplicaStatus]| {
        let name = replicas[0].revision.as_ref().filter(|_| names_revisions);
        let marks =
            replicas.iter().map(|own| if cell.is_stale { "?" } else { state_symbol(own.state) });
        name.map(|name| format!("{name} ")).unwrap_or_default() + &marks.collect::<String>()
    };
    let runs = cell.replicas.chunk_by(|one, next| one.revision == next.revision).map(of_revision);
    let remark = cell.remark.or(cell.replicas.is_empty().then_some("no replica"));
    runs.chain(remark.map(str::to_owned)).collect::<Vec<_>>().join("  ")
}

/// Cuts the lines to the window, because a line that wraps or scrolls cannot be drawn over.
fn fitted(mut lines: Vec<String>, (rows, columns): (u16, u16)) -> String {
    let room = usize::from(rows).saturating_sub(1).max(2);
    if lines.len() > room {
        let rest = lines.split_off(room - 1);
        lines.push(format!("and {} more lines", rest.len()));
    }
    let width = usize::from(columns).saturating_sub(1).max(2);
    lines.iter().map(|line| truncate_str(line, width, "…")).collect::<Vec<_>>().join("\n")
}
