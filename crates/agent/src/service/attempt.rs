//! A change that is provisional until the CLI commits it. It lives in memory alone, so an agent that
//! restarts goes back by itself.

use std::time::Duration;

use cutover_plan::revision::RevisionStatus;
use cutover_plan::{Budget, Gate, GateFailure, Moment, Stage};
use cutover_protocol::agent::{Settings, TrafficSplit};
use cutover_protocol::report::{Action, Intent};
use cutover_protocol::{Code, Failure};

use super::ledger::{Ledger, Release, Standby};
use super::tracked::Tracked;

pub struct Attempt {
    pub intent: Intent,
    pub release: Release,
    pub settings: Settings,
    pub phase: Phase,
    /// Its part of the traffic while it is gated.
    pub split: Option<TrafficSplit>,
    /// Its traffic is being judged.
    pub is_judged: bool,
    /// How many replicas served when it began.
    pub live_before: u32,
    /// This host's part of the fleet's, where the CLI deals that out.
    pub budget: Option<Budget>,
    /// The old replicas are to stop, and no new one may start yet.
    pub is_vacating: bool,
    /// The old replicas were told to stop first, as on all hosts.
    pub has_vacated: bool,
    /// All that it mounts was found in place when it was prepared.
    pub has_checked_mounts: bool,
}

pub enum Phase {
    Prepared,
    Staged {
        began: Moment,
        stage: Stage,
        gate: Gate,
    },
    /// The agent has gone back already.
    Failed(Failure),
}

impl Attempt {
    /// With `rollout.recreate`, other hosts may still run the new revision when it fails here. So the
    /// old replicas start again only when the CLI says so, or has gone.
    pub fn delays_return(&self) -> bool {
        self.has_vacated && matches!(self.phase, Phase::Failed(_))
    }

    pub fn keeps_revision(&self, ledger: &Ledger) -> bool {
        ledger.current().is_some_and(|current| current.revision == self.release.revision)
    }

    /// Whether a commit would leave the ledger as it is, but for its history.
    pub fn changes_nothing(&self, ledger: &Ledger) -> bool {
        let release = Release { standing: RevisionStatus::Current, ..self.release.clone() };
        ledger.current() == Some(&release)
            && self.settings == ledger.settings
            && ledger.hold.is_none()
    }

    /// A scale down, a drain or a stop must work on a service that is sick.
    pub fn needs_gate(&self, ledger: &Ledger) -> bool {
        let shrinks = ledger
            .current()
            .is_some_and(|current| !current.is_stopped && self.release.replicas < current.replicas);
        let is_count = matches!(self.intent.action, Action::Scale | Action::Drain | Action::Resume);
        !(self.release.is_stopped || (is_count && shrinks))
    }

    /// What becomes of the revision that ran before.
    pub fn standing_left(&self, ledger: &Ledger) -> RevisionStatus {
        match ledger.current() {
            // It is the same spec, and would only crowd out a revision that is worth keeping.
            _ if self.intent.action == Action::Restart => RevisionStatus::Abandoned,
            Some(current)
                if self.release.sequence == current.sequence
                    && self.release.has_same_spec(current) =>
            {
                RevisionStatus::Abandoned
            }
            Some(current) if self.release.sequence < current.sequence => RevisionStatus::RolledBack,
            _ => RevisionStatus::Kept,
        }
    }

    /// What is on standby once it is committed.
    pub fn standby_left(&self, ledger: &Ledger) -> Option<Standby> {
        let duration = self.settings.policy.standby;
        if duration.is_zero() || self.release.is_stopped {
            return None;
        }
        if self.keeps_revision(ledger) {
            return ledger.standby.clone();
        }
        // A rollback gives the old revision the new one's volumes, which its running replicas lack.
        let has_all_volumes = |old: &Release| {
            self.release
                .mounts()
                .all(|mount| mount.read_only || old.mounts().any(|own| own == mount))
        };
        let old = ledger.current().filter(|old| {
            old.template.proxy.is_some()
                && has_all_volumes(old)
                && self.standing_left(ledger) == RevisionStatus::Kept
        })?;
        Some(Standby {
            revision: old.revision.clone(),
            until: jiff::Timestamp::now().checked_add(duration).ok()?,
        })
    }

    /// The longest that a gate can honestly take: the earlier replicas leave, then the new ones start.
    pub fn patience(&self, ledger: &Ledger) -> Duration {
        let template = &self.release.template;
        let starting = template.app.health.timeout * (1 + template.init.len() as u32)
            + template.proving_time();
        let creating = Duration::from_secs(60 + u64::from(self.release.replicas));
        time_to_leave(ledger) + starting + creating
    }

    /// Says why a replica did not pass the gate.
    pub fn refusal(&self, replica: &Tracked, why: GateFailure, log: Vec<String>) -> Failure {
        if let Some(failure) = &replica.start_failure {
            return failure.clone();
        }
        let (name, template) = (&replica.planned.name, &self.release.template);
        let (what, hint) = match why {
            GateFailure::Exited => (
                replica.exit.unwrap_or_default().to_string(),
                "see its last lines above, and check `command` and `env`",
            ),
            GateFailure::Relapsed => {
                ("passed its check, then failed it".to_owned(), "see its last lines above")
            }
            GateFailure::TimedOut => (
                format!("was not ready within {:?}", template.app.health.timeout),
                "a check needs a 2xx answer, an open port or exit code 0: mend the app or `healthcheck`, or raise `healthcheck.timeout`",
            ),
        };
        let check = replica.last_check.iter().map(|result| format!("last check: {result}"));
        let heading = if log.is_empty() { "it printed nothing" } else { "its last lines:" };
        let (code, test) = match self.is_judged && why != GateFailure::TimedOut {
            true => (Code::VerifyFailed, "verification"),
            false => (Code::GateFailed, "health gate"),
        };
        Failure::new(code, format!("{test} failed: {name} {what}"))
            .details(
                check.chain([heading.to_owned()]).chain(log.iter().map(|line| format!("  {line}"))),
            )
            .hint(hint)
    }
}

/// The longest that a replica of any known revision may take to drain and stop.
pub fn time_to_leave(ledger: &Ledger) -> Duration {
    let of = |release: &Release| {
        release.template.stop.timeout
            + release.template.proxy.as_ref().map(|it| it.drain_timeout).unwrap_or_default()
    };
    ledger.releases.iter().map(of).max().unwrap_or_default()
}
