//! The plain line for each event. Scripts read these, so their beginnings stay as they are.

use cutover_fleet::{Event, listed};
use cutover_wire::Progress;
use serde::Serialize;

/// The word that stands for a state in JSON.
pub fn word(state: impl Serialize) -> String {
    serde_json::to_value(state)
        .ok()
        .and_then(|value| value.as_str().map(str::to_owned))
        .unwrap_or_default()
}

pub fn event(event: &Event) -> String {
    match event {
        Event::Host(host, step) => format!("[{host}] {}", progress(step)),
        Event::Suffixed { base, revision } => {
            format!(
                "note: revision {base} is in use for another image or other settings, so this one is {revision}"
            )
        }
        Event::CountRestored { from, to } => {
            format!(
                "note: the service was scaled to {from}; this deploy restores the file's count of {to}"
            )
        }
        Event::LeftBehind { service, hosts } => format!(
            "warning: {service} may still run on {}, which the file no longer lists\n  \
             to remove it: cutover delete {service} --hosts {} --yes",
            listed(hosts),
            shell_words::quote(&listed(hosts).replace(", ", ",")),
        ),
        Event::SecretsDiffer { revision, names, keeps_current: true } => {
            format!(
                "note: keeping the current secrets in place of those of {revision}: {}",
                listed(names)
            )
        }
        Event::SecretsDiffer { revision, names, keeps_current: false } => format!(
            "warning: the secrets of {revision} differ from the current ones: {}\n  \
             it runs with its own; `--current-secrets` keeps the current ones",
            listed(names)
        ),
        Event::EmptySecret { name } => format!("warning: the secret {name} is empty"),
    }
}

pub fn progress(progress: &Progress) -> String {
    match progress {
        Progress::Uploading { bytes } => {
            format!("uploading cutover ({:.1} MB)", *bytes as f64 / 1e6)
        }
        Progress::Installed { replaced: false } => "agent and proxy started".to_owned(),
        Progress::Installed { replaced: true } => "agent and proxy upgraded".to_owned(),
        Progress::UpgradePostponed => {
            "upgrade postponed: another command is at work in the running agent".to_owned()
        }
        Progress::WaitingForLock { holder } => format!("waiting for the lock, held by {holder}"),
        Progress::Pulling { image } => format!("pulling {image}"),
        Progress::Pulled { image } => format!("pull ok: {image}"),
        Progress::PullSkipped { policy } => format!("pull skipped (present, policy={policy})"),
        Progress::StopsFirst { port } => {
            format!(
                "stop-first: host port {port} can be bound only once, so the old replica stops first"
            )
        }
        Progress::WaitingForRoom { leaving } => {
            format!("waiting for {} to drain and stop", listed(leaving))
        }
        Progress::Starting { count } => format!("starting {count} replica(s)"),
        Progress::Running { replicas } => format!("run ok: {}", listed(replicas)),
        Progress::GatePassed { targets } => format!("health gate passed ({targets} target(s))"),
        Progress::Swapped => "proxy-swap ok".to_owned(),
        Progress::OldStopped => "stop-old ok".to_owned(),
        Progress::OldLeaving { replicas, trouble: None } => {
            format!("stop-old pending: the agent is draining and stopping {}", listed(replicas))
        }
        Progress::OldLeaving { trouble: Some(trouble), .. } => {
            format!("stop-old pending: {trouble}; the agent keeps trying")
        }
        Progress::WentBack { revision: Some(revision) } => {
            format!("given up: rev={revision} stays")
        }
        Progress::WentBack { revision: None } => "given up: nothing is deployed".to_owned(),
        Progress::Deleted => "delete ok".to_owned(),
    }
}
