//! All that the agent knows of one service: what is stored, what is attempted and what runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use cutover_home::store;
use cutover_plan::revision::{Held, Standing};
use cutover_plan::{Desired, Observed, Stage, Streak, Traffic, Wait};
use cutover_spec::{Listen, Proxy, ReplicaName, Revision, ServiceName};
use cutover_wire::Failure;
use cutover_wire::proxy::{Route, Target};

use super::attempt::{Attempt, Phase};
use super::ledger::{Ledger, Release};
use super::tracked::Tracked;
use crate::redact::Redactor;

/// How long a request waits while a service that should run has no replica: enough for a restart.
const HOLD: Duration = Duration::from_secs(5);
/// The same, for a service that stops before it starts.
const STOP_FIRST_HOLD: Duration = Duration::from_secs(30);

pub struct Picture {
    path: PathBuf,
    pub custody: Custody,
    pub ledger: Ledger,
    pub attempt: Option<Attempt>,

    pub replicas: BTreeMap<ReplicaName, Tracked>,
    /// The replicas that the runtime must be asked about.
    pub suspects: BTreeSet<ReplicaName>,
    pub futile: Option<Streak>,

    /// What the proxy is known to have: `Some(None)` is no route.
    pub sent_route: Option<Option<Route>>,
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
    pub fn load(path: PathBuf) -> Self {
        let mut picture = Self {
            path,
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
        let from = self.ledger.current().map(Release::goal);
        (self.custody == Custody::Ours).then(|| match self.staged() {
            Some((release, stage)) => Desired::Rollout { from, to: release.goal(), stage },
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
    pub fn route(&self, service: &ServiceName, chosen: &[ReplicaName]) -> Option<Route> {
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
        let hold_of = |release: &Release| match release.template.fixed_port() {
            _ if release.replicas == 0 => Duration::ZERO,
            Some(_) => STOP_FIRST_HOLD,
            None => HOLD,
        };
        Some(Route {
            targets: chosen.iter().filter_map(target).collect(),
            hold: involved.into_iter().flatten().map(hold_of).max().unwrap_or_default(),
            ..empty_route(service, proxy)
        })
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
        listen: proxy.listen.unwrap_or(Listen::PUBLIC),
        hosts: proxy.hosts.clone(),
        targets: Vec::new(),
        hold: Duration::ZERO,
    }
}
