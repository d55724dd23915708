//! One change of one service on all its hosts: every host finishes a step before any takes the next.

use cutover_plan::revision::{Held, Standing};
use cutover_spec::{Host, Revision, ServiceName};
use cutover_wire::agent::{Abort, Commit, Prepare, Prepared, Source, Stage, Swap};
use cutover_wire::report::{Health, Intent, ServiceStatus};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::error::listed;
use crate::fleet::not_deployed;
use crate::lock::Lease;
use crate::{Error, HostFailure, Partial};

/// A change that is live on all hosts.
#[derive(Debug, Clone, Serialize)]
pub struct Rolled {
    pub service: ServiceName,
    /// An accessory has none.
    pub revision: Option<Revision>,
    pub changed: bool,
    pub hosts: Vec<HostChange>,
    /// The count in the file that the revision came from, as it was before this change.
    #[serde(skip)]
    pub declared: u32,
}

#[derive(Debug, Clone, Serialize)]
pub struct HostChange {
    pub host: Host,
    pub previous: Option<Revision>,
    pub replicas: u32,
}

/// What one host has prepared, and the name that it is to run under.
pub struct Pick {
    pub revision: Revision,
    pub sequence: u64,
    pub prepared: Prepared,
}

impl Pick {
    /// One name for all hosts.
    pub fn all(prepared: Vec<Prepared>, revision: &Revision, sequence: u64) -> Vec<Self> {
        prepared
            .into_iter()
            .map(|prepared| Self { revision: revision.clone(), sequence, prepared })
            .collect()
    }
}

pub struct Rollout<'a> {
    pub service: ServiceName,
    pub intent: Intent,
    pub leases: Vec<Lease<'a>>,
}

impl Lease<'_> {
    pub fn current(&self) -> Option<&Held> {
        self.locked.held.iter().find(|held| held.standing == Standing::Current)
    }
}

impl<'a> Rollout<'a> {
    pub fn before(&self) -> impl Iterator<Item = &ServiceStatus> + Clone {
        self.leases.iter().map(|lease| &lease.locked.status)
    }

    pub fn held(&self) -> Vec<Vec<Held>> {
        self.leases.iter().map(|lease| lease.locked.held.clone()).collect()
    }

    /// Each host's current revision. It fails where a host has none.
    pub fn current(&self) -> Result<Vec<&Held>, HostFailure> {
        self.leases
            .iter()
            .map(|lease| {
                lease.current().ok_or_else(|| lease.link.blame(not_deployed(&self.service)))
            })
            .collect()
    }

    pub async fn prepare_one(
        &self,
        lease: &Lease<'_>,
        source: Source,
    ) -> Result<Prepared, HostFailure> {
        lease.run(Prepare { turn: lease.turn(), intent: self.intent.clone(), source }).await
    }

    /// The first failure ends the step, since the others' work will be given up anyway.
    pub async fn prepare(
        &self,
        source: impl Fn(&Lease) -> Source,
    ) -> Result<Vec<Prepared>, HostFailure> {
        try_join_all(self.leases.iter().map(|lease| self.prepare_one(lease, source(lease)))).await
    }

    /// Gates, swaps and commits what was picked. If anything fails before the commit, the picking
    /// included, all hosts go back.
    pub async fn finish(&self, picks: Result<Vec<Pick>, HostFailure>) -> Result<Rolled, Error> {
        let picks = match picks {
            Ok(picks) => picks,
            Err(cause) => {
                self.abort(&cause).await;
                return Err(cause.into());
            }
        };
        if let Err(cause) = self.go_live(&picks).await {
            let unsure = self.abort(&cause).await;
            return Err(unless_unsure(vec![cause], unsure));
        }
        self.commit(&picks).await
    }

    /// Gates on all hosts, and then gives the traffic, for as long as the leases last.
    pub async fn go_live(&self, picks: &[Pick]) -> Result<(), HostFailure> {
        let stage = async |(lease, pick): (&Lease<'a>, &Pick)| {
            lease
                .run(Stage {
                    turn: lease.turn(),
                    revision: pick.revision.clone(),
                    sequence: pick.sequence,
                })
                .await
        };
        try_join_all(self.leases.iter().zip(picks).map(stage)).await?;
        self.swap().await
    }

    /// Repeated, it shows that the new revision is still well.
    pub async fn swap(&self) -> Result<(), HostFailure> {
        try_join_all(self.leases.iter().map(|lease| lease.run(Swap { turn: lease.turn() })))
            .await
            .map(drop)
    }

    pub async fn commit(&self, picks: &[Pick]) -> Result<Rolled, Error> {
        let commits =
            Partial::of(self.leases.iter().map(|lease| lease.run(Commit { turn: lease.turn() })))
                .await;
        let Some(cause) = commits.failures.first() else { return Ok(self.outcome(picks)) };
        let has_failed =
            |lease: &&Lease| commits.failures.iter().any(|it| it.host == *lease.link.host());
        let (failed, committed): (Vec<_>, Vec<_>) = self.leases.iter().partition(has_failed);
        let unsure = abort(failed.iter().copied(), cause).await;
        if committed.is_empty() {
            return Err(unless_unsure(commits.failures, unsure));
        }
        let hosts = |leases: Vec<&Lease>| listed(leases.iter().map(|lease| lease.link.host()));
        let (action, service) = (self.intent.action, &self.service);
        let message = format!(
            "hosts are mixed: the {action} of {service} is live on {}, but not confirmed on {}",
            hosts(committed),
            hosts(failed)
        );
        Err(Error::mixed(message, commits.failures))
    }

    pub fn changes(&self, picks: &[Pick]) -> bool {
        self.leases.iter().zip(picks).any(|(lease, Pick { revision, prepared, .. })| {
            let before = &lease.locked.status;
            let was_stopped = before.health == Health::Stopped && prepared.replicas > 0;
            lease.current().is_none_or(|held| held.revision != *revision)
                || before.desired != prepared.replicas
                || (was_stopped != prepared.is_stopped && prepared.replicas > 0)
        })
    }

    fn outcome(&self, picks: &[Pick]) -> Rolled {
        let hosts = self.leases.iter().zip(picks).map(|(lease, pick)| HostChange {
            host: lease.link.host().clone(),
            previous: lease.locked.status.revision.clone(),
            replicas: pick.prepared.replicas,
        });
        Rolled {
            service: self.service.clone(),
            revision: picks
                .first()
                .filter(|_| !self.service.is_accessory())
                .map(|pick| pick.revision.clone()),
            changed: self.changes(picks),
            hosts: hosts.collect(),
            declared: self.before().map(|status| status.declared).max().unwrap_or(0),
        }
    }

    /// Gives the hosts that did not confirm that they went back.
    pub async fn abort(&self, cause: &HostFailure) -> Vec<HostFailure> {
        abort(self.leases.iter(), cause).await
    }
}

async fn abort<'a>(
    leases: impl Iterator<Item = &'a Lease<'a>>,
    cause: &HostFailure,
) -> Vec<HostFailure> {
    let reason = format!("[{}] {}", cause.host, cause.failure.message);
    Partial::of(leases.map(|lease| lease.run(Abort { turn: lease.turn(), reason: reason.clone() })))
        .await
        .failures
}

/// The causes alone where every host is known to have gone back.
pub fn unless_unsure(mut causes: Vec<HostFailure>, unsure: Vec<HostFailure>) -> Error {
    if unsure.is_empty() {
        return causes.into();
    }
    let hosts: std::collections::BTreeSet<_> = unsure.iter().map(|it| &it.host).collect();
    let message = format!("it is not known what runs on {}", listed(hosts));
    for failure in unsure {
        if !causes
            .iter()
            .any(|cause| cause.host == failure.host && cause.failure == failure.failure)
        {
            causes.push(failure);
        }
    }
    Error::mixed(message, causes)
}
