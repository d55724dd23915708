//! Tracks a replica's optional sidecars, which exit and start again while it serves.

use std::collections::BTreeMap;

use cutover_plan::{Moment, after_crashes};
use cutover_runtime::OptionalSidecar;
use cutover_spec::{ReplicaName, RestartPolicy};
use jiff::Timestamp;

use super::replica::STABLE_UPTIME;

/// By the names of their containers.
#[derive(Default)]
pub struct OptionalSidecars(BTreeMap<ReplicaName, Sidecar>);

#[derive(Default)]
pub struct Sidecar {
    phase: Phase,
    /// The start of its latest run, by the runtime's clock. None where its container has been removed.
    pub run: Option<Timestamp>,
    /// The exit of that run has been counted.
    has_ended: bool,
    /// Its exits and failed starts since it last ran for long.
    pub crashes: u32,
    /// The last of those, as a clause.
    pub last_failure: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Unseen,
    Starting,
    Running {
        since: Moment,
    },
    /// It is to be started again at this time.
    Waiting {
        until: Moment,
    },
    /// Its restart policy leaves it down.
    Down {
        has_succeeded: bool,
    },
}

pub enum SidecarChange<'a> {
    Seen(&'a OptionalSidecar, RestartPolicy),
    Starting,
    /// The runtime has answered the start, perhaps with the reason for its failure.
    StartEnded(Option<String>),
}

impl OptionalSidecars {
    pub fn get(&self, container: &ReplicaName) -> Option<&Sidecar> {
        self.0.get(container)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ReplicaName, &Sidecar)> {
        self.0.iter()
    }

    /// Whether this is an exit that has not been counted yet.
    pub fn is_new_exit(&self, seen: &OptionalSidecar) -> bool {
        seen.exit.is_some() && self.get(&seen.container).is_none_or(|own| own.is_news(seen))
    }

    pub(super) fn apply(&mut self, container: &ReplicaName, change: SidecarChange, now: Moment) {
        let sidecar = self.0.entry(container.clone()).or_default();
        match change {
            SidecarChange::Seen(seen, _) if !sidecar.is_news(seen) => {}
            SidecarChange::Seen(seen, policy) => {
                (sidecar.run, sidecar.has_ended) = (seen.started, seen.exit.is_some());
                let Some(exit) = seen.exit else {
                    sidecar.phase = Phase::Running { since: now };
                    return;
                };
                sidecar.fail(exit.to_string(), now);
                let has_succeeded = exit.code == Some(0);
                // With no code it has not run, so nothing says that it is done.
                if exit.code.is_some() && !policy.follows(has_succeeded) {
                    sidecar.phase = Phase::Down { has_succeeded };
                }
            }
            SidecarChange::Starting => sidecar.phase = Phase::Starting,
            SidecarChange::StartEnded(None) => sidecar.phase = Phase::Running { since: now },
            SidecarChange::StartEnded(Some(why)) => sidecar.fail(format!("failed: {why}"), now),
        }
    }
}

impl Sidecar {
    /// An answer from before its last start shows a run whose exit has been counted.
    fn is_news(&self, seen: &OptionalSidecar) -> bool {
        match self.phase {
            Phase::Unseen => true,
            Phase::Starting => false,
            Phase::Running { .. } if seen.started.is_none() => true,
            _ => seen.started != self.run || (seen.exit.is_some() && !self.has_ended),
        }
    }

    fn is_stable(&self, now: Moment) -> bool {
        matches!(self.phase, Phase::Running { since } if now >= since + STABLE_UPTIME)
    }

    fn fail(&mut self, what: String, now: Moment) {
        self.crashes = if self.is_stable(now) { 1 } else { self.crashes.saturating_add(1) };
        self.last_failure = what;
        self.phase = Phase::Waiting { until: now + after_crashes(self.crashes) };
    }

    pub fn restart_at(&self) -> Option<Moment> {
        if let Phase::Waiting { until } = self.phase { Some(until) } else { None }
    }

    /// It is in a crash loop, by the rule for replicas, or stays down after a failure.
    pub fn is_failing(&self, now: Moment) -> bool {
        match self.phase {
            Phase::Down { has_succeeded } => !has_succeeded,
            _ => self.crashes >= 3 && !self.is_stable(now),
        }
    }

    /// How it fails, as a clause.
    pub fn describe(&self) -> String {
        match self.phase {
            Phase::Down { .. } => format!("{}, and is not restarted", self.last_failure),
            _ => format!("is in a crash loop: it {}", self.last_failure),
        }
    }
}
