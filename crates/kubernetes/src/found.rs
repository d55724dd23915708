//! What a cluster has of one service.

use std::collections::BTreeMap;

use cutover_plan::revision::StoredRevision;
use cutover_protocol::Failure;
use cutover_spec::{Revision, ServiceName};

use crate::api::{Api, Kind};
use crate::change::Pick;
use crate::ledger::Ledger;
use crate::names;
use crate::pods::Pod;
use crate::release::Release;
use crate::workload::Workload;

pub struct Found {
    pub ledger: Ledger,
    pub releases: BTreeMap<Revision, Release>,
    pub workloads: Vec<Workload>,
    pub pods: Vec<Pod>,
}

impl Found {
    pub async fn fetch(api: &Api, service: &ServiceName) -> Result<Self, Failure> {
        let labels = names::selector(service);
        let (ledger, secrets, workloads, pods) = tokio::try_join!(
            Ledger::fetch(api, service),
            api.list(Kind::Secret, &labels),
            Workload::all(api, &labels),
            Pod::replicas(api, service),
        )?;
        let releases =
            secrets.iter().filter_map(|it| Some((names::revision(it)?, Release::read(it)?)));
        Ok(Self { ledger, releases: releases.collect(), workloads, pods })
    }

    /// The ledger's revisions, compared with a release that is to run.
    pub fn held(&self, next: Option<&Release>) -> [Vec<StoredRevision>; 1] {
        self.ledger.held(|it| {
            self.releases.get(it).zip(next).is_some_and(|(own, next)| own.has_same_spec(next))
        })
    }

    pub fn current_release(&self) -> Option<&Release> {
        self.releases.get(&self.ledger.current()?.revision)
    }

    pub fn stored(&self, revision: &Revision) -> Option<Pick> {
        let (record, release) = self.ledger.record(revision).zip(self.releases.get(revision))?;
        Some(Pick { record: record.clone(), release: release.clone() })
    }

    /// A revision that was applied, and neither committed nor undone.
    pub fn unsettled(&self) -> Option<Revision> {
        let current = &self.ledger.current()?.revision;
        self.workloads.iter().filter_map(Workload::revision).find(|it| it != current)
    }

    pub fn workload(&self, kind: Kind) -> Option<&Workload> {
        self.workloads.iter().find(|it| it.kind == kind)
    }
}
