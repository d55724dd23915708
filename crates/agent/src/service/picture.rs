//! All that the agent knows of one service: what is stored, what is attempted and what runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use cutover_home::store;
use cutover_plan::revision::{Held, Standing};
use cutover_plan::{Desired, Goal, Observed, Stage, Streak, Traffic, Wait};
use cutover_spec::{Listen, Proxy, ReplicaName, Revision, RuntimeKind, ServiceName};
use cutover_wire::Failure;
use cutover_wire::gateway::Listing;
use cutover_wire::proxy::{Route, Target};
use cutover_wire::report::{Entry, Outcome};
use jiff::Timestamp;

use super::attempt::{Attempt, Phase};
use super::ledger::{Ledger, Release};
use super::tracked::Tracked;
use crate::journal::{Journal, Kind};
use crate::redact::Redactor;

/// How long a request waits while a service that should run has no replica: enough for a restart.
const HOLD: Duration = Duration::from_secs(5);
/// The same, for a service that stops before it starts.
const STOP_FIRST_HOLD: Duration = Duration::from_secs(30);

pub struct Picture {
    name: ServiceName,
    path: PathBuf,
    journal: Journal,
    pub custody: Custody,
    pub ledger: Ledger,
    pub attempt: Option<Attempt>,
    /// Stopped for as long as a lease lasts.
    pub is_paused: bool,
    pub is_settling: bool,
    pub settle_failure: Option<Failure>,

    pub replicas: BTreeMap<ReplicaName, Tracked>,
    /// The replicas that the runtime must be asked about.
    pub suspects: BTreeSet<ReplicaName>,
    pub futile: Option<Streak>,
    /// When the scheduled job that exists was started or found.
    pub job: Option<Timestamp>,

    /// What the proxy is known to have: `Some(None)` is no route.
    pub sent_route: Option<Option<Route>>,
    /// The same for the group's gateway.
    pub sent_listing: Option<Option<Listing>>,
    pub listing_failure: Option<Failure>,
    pub route_failure: Option<Failure>,
    pub runtime_failure: Option<Failure>,
    /// The last plan has seen everything above.
    pub is_planned: bool,
    pub waits: Vec<Wait>,
    /// Revisions or images may have become unneeded.
    pub is_untidy: bool,
}

/// Only a ledger that was read says what should run. Without one, what runs is left alone.
#[derive(PartialEq)]
pub enum Custody {
    Ours,
    Unknown,
    Unreadable(Failure),
}

impl Picture {
    pub fn load(name: ServiceName, path: PathBuf, journal: Journal) -> Self {
        let mut picture = Self {
            name,
            path,
            journal,
            is_paused: false,
            is_settling: false,
            settle_failure: None,
            job: None,
            sent_listing: None,
            listing_failure: None,
            custody: Custody::Unknown,
            ledger: Ledger::default(),
            attempt: None,
            replicas: BTreeMap::new(),
            suspects: BTreeSet::new(),
            futile: None,
            sent_route: None,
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
        self.ledger.close_history();
    }

    /// Changes the ledger on disk, and only then in memory.
    pub fn write(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<(), Failure> {
        let mut ledger = self.ledger.clone();
        change(&mut ledger);
        store::write(&self.path, &ledger)?;
        (self.custody, self.ledger) = (Custody::Ours, ledger);
        Ok(())
    }

    /// Ends a line of the history. A full disk loses only the record.
    pub fn record(&mut self, entry: Entry, outcome: Outcome, reason: Option<String>) {
        let entry = Entry { outcome, reason, ..entry };
        self.announce(&entry);
        // A ledger that says "nothing should run" is not started over replicas that it never knew.
        if self.custody == Custody::Ours || self.replicas.is_empty() {
            self.ledger.record(entry);
            self.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
    }

    pub fn announce(&self, Entry { intent, revision, replicas, outcome, reason, .. }: &Entry) {
        let revision =
            revision.as_ref().map(|revision| format!("rev={revision}, ")).unwrap_or_default();
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let outcome = format!("{outcome:?}").to_lowercase().replace("running", "began");
        let message = format!(
            "{} by {} ({revision}{replicas} replica(s)) {outcome}{reason}",
            intent.action, intent.user
        );
        self.journal.note(Kind::Change, None, message);
    }

    pub fn entry(&self, attempt: &Attempt) -> Entry {
        attempt.release.entry(&self.name, &attempt.intent)
    }

    pub fn forget(&mut self) -> Result<(), Failure> {
        store::remove(&self.path)?;
        self.custody = Custody::Unknown;
        Ok(())
    }

    /// The release that is being rolled out, and how far it is.
    pub fn staged(&self) -> Option<(&Release, Stage)> {
        match &self.attempt {
            Some(Attempt { release, phase: Phase::Staged { stage, .. }, .. }) => {
                Some((release, *stage))
            }
            _ => None,
        }
    }

    pub fn release_of(&self, revision: Option<&Revision>) -> Option<&Release> {
        self.ledger.release(revision?)
    }

    pub fn desired(&self) -> Option<Desired> {
        let is_held = self.is_paused || self.ledger.is_restoring;
        let from = self.ledger.current().map(|release| release.goal(&self.name));
        let from = from.map(|goal| Goal { is_stopped: goal.is_stopped || is_held, ..goal });
        (self.custody == Custody::Ours).then(|| match self.staged() {
            Some((release, stage)) => {
                Desired::Rollout { from, to: release.goal(&self.name), stage }
            }
            None => from.map_or(Desired::Absent, Desired::Steady),
        })
    }

    pub fn observed(&self) -> Observed {
        Observed {
            replicas: self.replicas.values().map(|it| it.planned.clone()).collect(),
            futile: self.futile,
        }
    }

    /// The proxy's route for the replicas that the planner chose.
    pub fn route(&self, chosen: &[ReplicaName]) -> Option<Route> {
        let staged = self.staged();
        let release = match (staged, self.ledger.current()) {
            (Some((release, Stage::Serving)), _) | (_, Some(release)) => release,
            (Some((release, Stage::Gating)), None) if !chosen.is_empty() => release,
            _ => return None,
        };
        let proxy = release.template.proxy.as_ref()?;
        let target = |name: &ReplicaName| {
            let tracked = self.replicas.get(name)?;
            let own = self.release_of(tracked.planned.revision.as_ref()).unwrap_or(release);
            Some(Target {
                name: name.clone(),
                address: tracked.address?.socket(own.template.proxy.as_ref()?.port),
            })
        };
        let involved = [Some(release), staged.map(|(release, _)| release)];
        let hold_of = |release: &Release| match release.goal(&self.name) {
            Goal { count: 0, .. } | Goal { is_stopped: true, .. } => Duration::ZERO,
            goal if goal.budget.unavailable > 0 => STOP_FIRST_HOLD,
            _ => HOLD,
        };
        Some(Route {
            targets: chosen.iter().filter_map(target).collect(),
            hold: involved.into_iter().flatten().map(hold_of).max().unwrap_or_default(),
            ..empty_route(&self.name, proxy)
        })
    }

    /// What the group's gateway must know for as long as anything of the service may run.
    pub fn listing(&self) -> Option<Listing> {
        let in_use = self.revisions_in_use();
        let releases: Vec<_> = (self.ledger.releases.iter())
            .filter(|it| it.standing == Standing::Current || in_use.contains(&it.revision))
            .chain(self.staged().map(|(release, _)| release))
            .filter(|it| it.template.runtime == RuntimeKind::Docker)
            .collect();
        let staged = self.attempt.as_ref().filter(|_| self.staged().is_some());
        let mut names =
            staged.map_or(&self.ledger.settings, |it| &it.settings).membership.declared.clone();
        names.insert(self.name.service.clone());
        let ports =
            releases.iter().filter_map(|it| Some(it.template.proxy.as_ref()?.port)).collect();
        (self.name.group.is_named() && !releases.is_empty()).then_some(Listing { names, ports })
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
    pub fn held(&self, candidate: Option<&Release>) -> Vec<Held> {
        let stored = self.ledger.releases.iter().map(|release| Held {
            revision: release.revision.clone(),
            base: release.base.clone(),
            sequence: release.sequence,
            standing: release.standing,
            same_spec: candidate.is_some_and(|candidate| candidate.has_same_spec(release)),
        });
        let unstored =
            self.revisions_in_use().into_iter().filter(|it| self.ledger.release(it).is_none()).map(
                |revision| Held {
                    base: revision.clone(),
                    revision,
                    sequence: 0,
                    standing: Standing::Abandoned,
                    same_spec: false,
                },
            );
        stored.chain(unstored).collect()
    }

    pub fn revisions_in_use(&self) -> BTreeSet<Revision> {
        self.replicas.values().filter_map(|tracked| tracked.planned.revision.clone()).collect()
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

    pub fn redactor(&self) -> Redactor {
        let releases =
            self.ledger.releases.iter().chain(self.attempt.as_ref().map(|it| &it.release));
        Redactor::new(releases.flat_map(|release| release.template.secrets.values()))
    }
}

pub fn empty_route(service: &ServiceName, proxy: &Proxy) -> Route {
    Route {
        service: service.clone(),
        listen: (!proxy.hosts.is_empty()).then(|| proxy.listen.unwrap_or(Listen::PUBLIC)),
        hosts: proxy.hosts.clone(),
        targets: Vec::new(),
        hold: Duration::ZERO,
    }
}
