//! All that the agent knows of one service: what is stored, what is attempted and what runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use cutover_plan::revision::{RevisionStatus, StoredRevision};
use cutover_plan::{
    Budget, Desired, FailureStreak, Goal, Moment, Observed, Plan, Stage, Traffic, Wait,
};
use cutover_protocol::Failure;
use cutover_protocol::agent::{Settings, TrafficSplit};
use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::peers::Endpoints;
use cutover_protocol::proxy::Route;
use cutover_protocol::report::{HistoryEntry, Outcome};
use cutover_spec::{MAX_REPLICAS, ReplicaName, Revision, ServiceName};
use cutover_state::store;
use jiff::Timestamp;

use super::attempt::{Attempt, Phase};
use super::ledger::{Hold, Ledger, Release, Standby};
use super::schedule::Job;
use super::tracked::Tracked;
use crate::telemetry::events::{EventKind, EventLog};
use cutover_spec::{Redactor, Secret};

pub struct Picture {
    pub name: ServiceName,
    path: PathBuf,
    events: EventLog,
    pub custody: Custody,
    pub ledger: Ledger,
    pub attempt: Option<Attempt>,
    /// The budgets of a change that was given up, until its replicas have gone.
    pub return_settings: Option<Settings>,
    pub has_untold_rollback: bool,
    /// What the last commit replaced, for as long as its lease lasts.
    pub previous: Option<(Release, Settings)>,
    /// Its readiness URL fails for as long as a lease lasts.
    pub is_withdrawn: bool,
    /// Stopped for as long as a lease lasts.
    pub is_paused: bool,
    /// Stopped until the host knows that it missed no revision, or has fetched that.
    pub is_behind: bool,
    /// The other hosts that it runs on.
    pub abroad: Option<Endpoints>,
    pub is_settling: bool,
    pub settle_failure: Option<Failure>,

    pub replicas: BTreeMap<ReplicaName, Tracked>,
    /// The replicas that the runtime must be asked about.
    pub suspects: BTreeSet<ReplicaName>,
    pub futile: Option<FailureStreak>,
    /// The scheduled job that exists.
    pub job: Option<Job>,
    pub is_job_starting: bool,

    /// The route that the agent found when it started.
    pub inherited_route: Option<Route>,
    /// What the proxy is known to have: `Some(None)` is no route.
    pub sent_route: Option<Option<Route>>,
    /// The same for the group's gateway.
    pub sent_listing: Option<Option<GatewayEntry>>,
    pub listing_failure: Option<Failure>,
    pub route_failure: Option<Failure>,
    pub runtime_failure: Option<Failure>,
    /// The last plan has seen everything above.
    pub is_planned: bool,
    pub waits: Vec<Wait>,
    /// Revisions or images may have become unneeded.
    pub is_untidy: bool,
}

pub struct Incoming<'a> {
    pub release: &'a Release,
    pub settings: &'a Settings,
    pub stage: Stage,
    pub split: Option<TrafficSplit>,
}

/// Only a ledger that was read says what should run. Without one, what runs is left alone.
#[derive(PartialEq)]
pub enum Custody {
    Ours,
    Unknown,
    Unreadable(Failure),
}

impl Picture {
    pub fn load(name: ServiceName, path: PathBuf, events: EventLog) -> Self {
        let mut picture = Self {
            name,
            path,
            events,
            is_paused: false,
            is_settling: false,
            settle_failure: None,
            job: None,
            is_job_starting: false,
            sent_listing: None,
            listing_failure: None,
            custody: Custody::Unknown,
            ledger: Ledger::default(),
            attempt: None,
            return_settings: None,
            abroad: None,
            is_behind: false,
            replicas: BTreeMap::new(),
            suspects: BTreeSet::new(),
            futile: None,
            sent_route: None,
            inherited_route: None,
            has_untold_rollback: false,
            previous: None,
            is_withdrawn: false,
            route_failure: None,
            runtime_failure: None,
            is_planned: false,
            waits: Vec::new(),
            is_untidy: true,
        };
        picture.read();
        picture
    }

    pub fn read(&mut self) {
        (self.custody, self.ledger) = match store::read(&self.path) {
            Ok(Some(ledger)) => (Custody::Ours, ledger),
            Ok(None) => (Custody::Unknown, Ledger::default()),
            Err(error) => (Custody::Unreadable(error.into()), Ledger::default()),
        };
        self.ledger.migrate(&self.name);
        self.ledger.close_history();
    }

    /// Changes the ledger on disk, and only then in memory.
    pub fn write(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<(), Failure> {
        if let Custody::Unreadable(failure) = &self.custody {
            return Err(failure.clone());
        }
        let mut ledger = self.ledger.clone();
        change(&mut ledger);
        store::write(&self.path, &ledger)?;
        (self.custody, self.ledger) = (Custody::Ours, ledger);
        Ok(())
    }

    /// Ends a line of the history. A full disk loses only the record.
    pub fn record(&mut self, entry: HistoryEntry, outcome: Outcome, reason: Option<String>) {
        let entry = HistoryEntry { outcome, reason, ..entry };
        self.announce(&entry);
        // A ledger that says "nothing should run" is not started over replicas that it never knew.
        if self.custody == Custody::Ours || self.replicas.is_empty() {
            self.ledger.record(entry);
            self.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
    }

    pub fn announce(
        &self,
        HistoryEntry { intent, revision, replicas, outcome, reason, .. }: &HistoryEntry,
    ) {
        let revision =
            revision.as_ref().map(|revision| format!("rev={revision}, ")).unwrap_or_default();
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let outcome = format!("{outcome:?}").to_lowercase().replace("running", "began");
        let message = format!(
            "{} by {} ({revision}{replicas} replica(s)) {outcome}{reason}",
            intent.action, intent.user
        );
        self.events.note(EventKind::Change, None, message);
    }

    pub fn entry(&self, attempt: &Attempt) -> HistoryEntry {
        let changes = self.ledger.current().map(|it| it.differences(&attempt.release));
        HistoryEntry {
            changes: changes.unwrap_or_default(),
            ..attempt.release.entry(&self.name, &attempt.intent)
        }
    }

    pub fn forget(&mut self) -> Result<(), Failure> {
        store::remove(&self.path)?;
        self.custody = Custody::Unknown;
        Ok(())
    }

    pub fn is_staged(&self) -> bool {
        matches!(self.attempt, Some(Attempt { phase: Phase::Staged { .. }, .. }))
    }

    /// The release that is being rolled out, or else the one that is held.
    pub fn incoming(&self) -> Option<Incoming<'_>> {
        match (&self.attempt, &self.ledger.hold) {
            (
                Some(Attempt {
                    release, settings, split, phase: Phase::Staged { stage, .. }, ..
                }),
                _,
            ) => Some(Incoming { release, settings, stage: *stage, split: *split }),
            (_, Some(Hold { release, settings, .. })) => {
                Some(Incoming { release, settings, stage: Stage::Gating, split: None })
            }
            _ => None,
        }
    }

    /// Under the budgets of the change that is under way, or that is being undone.
    pub fn goal(&self, release: &Release) -> Goal {
        let ongoing = self.incoming().map(|it| it.settings).or(self.return_settings.as_ref());
        let goal = self.goal_under(release, ongoing.unwrap_or(&self.ledger.settings));
        if self.attempt().is_ok_and(|it| it.is_vacating && it.release.revision == release.revision)
        {
            return Goal { count: 0, budget: Budget::stop_first(MAX_REPLICAS), ..goal };
        }
        let dealt = self.attempt().ok().and_then(|attempt| attempt.budget);
        Goal { budget: dealt.unwrap_or(goal.budget), ..goal }
    }

    pub fn goal_under(&self, release: &Release, Settings { policy, pool, .. }: &Settings) -> Goal {
        let Release { revision, template, replicas, declared, is_stopped, .. } = release;
        let is_current = self.ledger.current().is_some_and(|current| current.revision == *revision);
        let goal = Goal::new(&self.name, revision.clone(), template, policy, *replicas, *declared);
        Goal {
            budget: pool.as_ref().and_then(|pool| pool.budget(policy)).unwrap_or(goal.budget),
            is_stopped: *is_stopped,
            standby: self.standby().filter(|_| is_current).map(|standby| standby.revision.clone()),
            ..goal
        }
    }

    pub fn current_goal(&self) -> Option<Goal> {
        self.ledger.current().map(|release| self.goal(release))
    }

    pub fn standby(&self) -> Option<&Standby> {
        self.ledger.standby.as_ref().filter(|standby| Timestamp::now() < standby.until)
    }

    /// The replicas that a rollback would find running.
    pub fn on_standby(&self) -> impl Iterator<Item = &Tracked> {
        let is_spare = |it: &&Tracked| {
            self.standby().is_some_and(|standby| it.planned.belongs_to(&standby.revision))
        };
        self.replicas
            .values()
            .filter(is_spare)
            .filter(|it| it.planned.traffic != Traffic::Serving && !self.is_leaving(it))
    }

    pub fn is_leaving(&self, tracked: &Tracked) -> bool {
        self.waits
            .iter()
            .any(|wait| matches!(wait, Wait::Leaving(name) if *name == tracked.planned.name))
    }

    /// In seconds, the longest that a replica of the attempt took to become ready, if any was created for it.
    pub fn startup(&self) -> Option<f64> {
        let Attempt { release, phase: Phase::Staged { began, .. }, .. } = self.attempt.as_ref()?
        else {
            return None;
        };
        let own = self.replicas.values().filter(|it| it.planned.belongs_to(&release.revision));
        let took = own.filter_map(|it| {
            it.planned.proven_at(Duration::ZERO)?.checked_sub(it.launched.filter(|at| at >= began)?)
        });
        took.max().map(|took| took.as_millis() as f64 / 1000.0)
    }

    pub fn release_of(&self, revision: Option<&Revision>) -> Option<&Release> {
        self.ledger.release(revision?)
    }

    /// Without a commit or a delete in the ledger, nothing says that the replicas which it never knew
    /// should go. They stay, with their route, for as long as they run.
    pub fn plan(&self, now: Moment) -> (Plan, Option<Route>) {
        let is_adrift = self.custody != Custody::Ours
            || (self.ledger.generation == 0 && self.incoming().is_none());
        let mut observed = self.observed();
        if !is_adrift {
            let plan = cutover_plan::plan(&self.name, &self.desired(), &observed, now);
            let route = self.route(&plan).or_else(|| self.route_abroad());
            return (plan, route);
        }
        observed.replicas.retain(|replica| {
            self.custody == Custody::Ours && self.release_of(replica.revision.as_ref()).is_some()
        });
        let route = self.surviving_route().or_else(|| self.route_abroad());
        let mut names: Vec<_> = route
            .iter()
            .flat_map(|route| &route.targets)
            .map(|target| target.name.clone())
            .collect();
        names.sort();
        (
            Plan {
                route: names,
                ..cutover_plan::plan(&self.name, &Desired::Absent, &observed, now)
            },
            route,
        )
    }

    fn desired(&self) -> Desired {
        let is_held = self.is_paused || self.is_behind || self.ledger.is_restoring;
        let is_held = is_held || self.attempt.as_ref().is_some_and(Attempt::delays_return);
        let from =
            self.current_goal().map(|goal| Goal { is_stopped: goal.is_stopped || is_held, ..goal });
        match self.incoming() {
            Some(Incoming { release, stage, .. }) => {
                Desired::Rollout { from, to: self.goal(release), stage }
            }
            None => from.map_or(Desired::Absent, Desired::Steady),
        }
    }

    pub fn observed(&self) -> Observed {
        Observed {
            replicas: self.replicas.values().map(|it| it.planned.clone()).collect(),
            futile: self.futile,
        }
    }

    /// Why nothing moves, as far as is known.
    pub fn obstacle(&self) -> Option<Failure> {
        let removal = self.replicas.values().find_map(|tracked| tracked.removal_failure.as_ref());
        self.trouble().or(removal).cloned()
    }

    /// What keeps the agent from looking after the service as a whole.
    pub fn trouble(&self) -> Option<&Failure> {
        match &self.custody {
            Custody::Unreadable(failure) => Some(failure),
            _ => [
                &self.route_failure,
                &self.listing_failure,
                &self.runtime_failure,
                &self.settle_failure,
            ]
            .into_iter()
            .flatten()
            .next(),
        }
    }

    /// Every revision whose name is in use, compared with `candidate`.
    pub fn held(&self, candidate: Option<&Release>) -> Vec<StoredRevision> {
        let stored = self.ledger.releases.iter().map(|release| StoredRevision {
            revision: release.revision.clone(),
            base: release.base.clone(),
            sequence: release.sequence,
            standing: release.standing,
            same_spec: candidate.is_some_and(|candidate| candidate.has_same_spec(release)),
        });
        let unstored =
            self.revisions_in_use().into_iter().filter(|it| self.ledger.release(it).is_none()).map(
                |revision| StoredRevision {
                    base: revision.clone(),
                    revision,
                    sequence: 0,
                    standing: RevisionStatus::Abandoned,
                    same_spec: false,
                },
            );
        stored.chain(unstored).collect()
    }

    pub fn revisions_in_use(&self) -> BTreeSet<Revision> {
        let job = self.job.as_ref().and_then(|job| job.revision.clone());
        self.replicas
            .values()
            .filter_map(|tracked| tracked.planned.revision.clone())
            .chain(job)
            .collect()
    }

    /// The replicas on their way out. One that has stopped counts only if it cannot be removed.
    pub fn leaving(&self) -> Vec<&Tracked> {
        let named = self.waits.iter().filter_map(|wait| match wait {
            Wait::Leaving(name) => self.replicas.get(name),
            _ => None,
        });
        named
            .filter(|tracked| !tracked.planned.has_exited() || tracked.removal_failure.is_some())
            .collect()
    }

    pub fn serving(&self) -> impl Iterator<Item = &Tracked> {
        self.replicas
            .values()
            .filter(|it| it.planned.traffic == Traffic::Serving && it.planned.is_ready())
    }

    /// The sidecar whose exit is the replica's.
    pub fn culprit(&self, replica: &ReplicaName) -> Option<ReplicaName> {
        let tracked = self.replicas.get(replica).filter(|it| it.planned.has_exited())?;
        let template = &self.release_of(tracked.planned.revision.as_ref())?.template;
        Some(template.sidecars.get(tracked.exit?.sidecar?)?.name_in(replica))
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.secrets())
    }

    /// Those of every revision that this host knows.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let releases = self
            .ledger
            .releases
            .iter()
            .chain(self.attempt.as_ref().map(|it| &it.release))
            .chain(self.ledger.hold.as_ref().map(|hold| &hold.release))
            .chain(self.ledger.steps.iter().map(|run| &run.release));
        let webhooks = self.ledger.settings.webhooks.iter().map(|webhook| &webhook.url);
        releases.flat_map(|release| release.template.secret_values()).chain(webhooks)
    }
}
