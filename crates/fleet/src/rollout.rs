//! One change on all hosts: every host finishes a step before any takes the next.

use cutover_spec::{Host, Revision, ServiceName};
use cutover_wire::agent::{Abort, Commit, Prepare, Prepared, Source, Stage, Swap, Turn};
use cutover_wire::report::Intent;
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::error::listed;
use crate::lock::Lease;
use crate::{Error, HostFailure, Partial};

/// A change that is live on all hosts.
#[derive(Debug, Clone, Serialize)]
pub struct Rolled {
    pub service: ServiceName,
    pub revision: Revision,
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

/// What all hosts are to start.
pub struct Choice {
    pub revision: Revision,
    pub sequence: u64,
    pub prepared: Vec<Prepared>,
}

pub struct Rollout<'a> {
    pub service: ServiceName,
    pub intent: Intent,
    pub leases: Vec<Lease<'a>>,
}

impl Lease<'_> {
    pub fn turn(&self) -> Turn {
        self.locked.turn.clone()
    }
}

impl Rollout<'_> {
    pub async fn prepare_one(
        &self,
        lease: &Lease<'_>,
        source: Source,
    ) -> Result<Prepared, HostFailure> {
        lease.link.run(Prepare { turn: lease.turn(), intent: self.intent.clone(), source }).await
    }

    /// The first failure ends the step, since the others' work will be given up anyway.
    pub async fn prepare(
        &self,
        source: impl Fn(&Host) -> Source,
    ) -> Result<Vec<Prepared>, HostFailure> {
        try_join_all(
            self.leases.iter().map(|lease| self.prepare_one(lease, source(&lease.link.host))),
        )
        .await
    }

    /// Gates, swaps and commits what was prepared. If anything fails before the commit, `choice`
    /// included, all hosts go back.
    pub async fn finish(&self, choice: Result<Choice, HostFailure>) -> Result<Rolled, Error> {
        let choice = match choice {
            Ok(choice) => choice,
            Err(cause) => {
                self.abort(&cause).await;
                return Err(cause.into());
            }
        };
        if let Err(cause) = self.gate_and_swap(&choice).await {
            let unsure = self.abort(&cause).await;
            return Err(unless_unsure(vec![cause], unsure));
        }
        self.commit(&choice.revision).await?;

        let hosts = self.leases.iter().zip(&choice.prepared).map(|(lease, prepared)| HostChange {
            host: lease.link.host.clone(),
            previous: lease.locked.status.revision.clone(),
            replicas: prepared.replicas,
        });
        let was_so = |(lease, prepared): (&Lease, &Prepared)| {
            let before = &lease.locked.status;
            before.revision.as_ref() == Some(&choice.revision)
                && before.desired == prepared.replicas
        };
        Ok(Rolled {
            service: self.service.clone(),
            changed: !self.leases.iter().zip(&choice.prepared).all(was_so),
            hosts: hosts.collect(),
            revision: choice.revision.clone(),
            declared: self.leases.first().map_or(0, |lease| lease.locked.status.declared),
        })
    }

    async fn gate_and_swap(&self, choice: &Choice) -> Result<(), HostFailure> {
        let stage =
            |turn| Stage { turn, revision: choice.revision.clone(), sequence: choice.sequence };
        try_join_all(self.leases.iter().map(|lease| lease.link.run(stage(lease.turn())))).await?;
        try_join_all(self.leases.iter().map(|lease| lease.link.run(Swap { turn: lease.turn() })))
            .await?;
        Ok(())
    }

    async fn commit(&self, revision: &Revision) -> Result<(), Error> {
        let commits = Partial::of(
            self.leases.iter().map(|lease| lease.link.run(Commit { turn: lease.turn() })),
        )
        .await;
        let Some(cause) = commits.failures.first() else { return Ok(()) };
        let has_failed =
            |lease: &&Lease| commits.failures.iter().any(|it| it.host == lease.link.host);
        let (failed, committed): (Vec<_>, Vec<_>) = self.leases.iter().partition(has_failed);
        let unsure = abort(failed.iter().copied(), cause).await;
        if committed.is_empty() {
            return Err(unless_unsure(commits.failures, unsure));
        }
        let hosts = |leases: Vec<&Lease>| listed(leases.iter().map(|lease| &lease.link.host));
        let message = format!(
            "hosts are mixed: rev={revision} is live on {}, but not confirmed on {}",
            hosts(committed),
            hosts(failed)
        );
        Err(Error::mixed(message, commits.failures))
    }

    async fn abort(&self, cause: &HostFailure) -> Vec<HostFailure> {
        abort(self.leases.iter(), cause).await
    }
}

/// Gives the hosts that did not confirm that they went back.
async fn abort<'a>(
    leases: impl Iterator<Item = &'a Lease<'a>>,
    cause: &HostFailure,
) -> Vec<HostFailure> {
    let reason = format!("[{}] {}", cause.host, cause.failure.message);
    Partial::of(
        leases.map(|lease| lease.link.run(Abort { turn: lease.turn(), reason: reason.clone() })),
    )
    .await
    .failures
}

fn unless_unsure(mut causes: Vec<HostFailure>, unsure: Vec<HostFailure>) -> Error {
    if unsure.is_empty() {
        return causes.into();
    }
    let message =
        format!("it is not known what runs on {}", listed(unsure.iter().map(|it| &it.host)));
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
