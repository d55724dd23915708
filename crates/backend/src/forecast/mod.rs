//! What a deploy would do, worked out from what runs.

mod batch;
mod difference;
mod host;
mod step;

use std::time::Duration;

use cutover_protocol::agent::Previewed;
use cutover_spec::{Revision, Service, ServiceName};
use serde::Serialize;

pub use self::batch::{BatchPlan, HookPlan};
pub use self::difference::Difference;
pub use self::host::{HostPlan, HostTarget, shares};
pub use self::step::PlannedStep;
use crate::HostFailure;

#[derive(Debug, Serialize)]
pub struct PlanReport {
    pub service: ServiceName,
    pub revision: Revision,
    pub changed: bool,
    pub hosts: Vec<HostPlan>,
    pub batches: Vec<BatchPlan>,
    /// The file's own.
    pub steps: Vec<HookPlan>,
    /// None where replicas must start, and no host has seen one do so.
    pub expected_seconds: Option<f64>,
    /// The median of the slowest host's recent starts.
    pub startup_seconds: Option<f64>,
    /// For how long after the deploy a rollback is one route swap.
    pub instant_rollback_seconds: f64,
}

impl PlanReport {
    pub fn new<'a>(
        service: &Service,
        revision: Revision,
        hosts: Vec<HostPlan>,
        seen: impl Iterator<Item = &'a Previewed>,
    ) -> Self {
        let startup = seen.filter_map(|it| median(&it.startups)).max();
        let each_wave = startup.map(|startup| startup + service.template.proving_time());
        let batches = batch::of(service, &hosts);
        let in_all = |seconds| batch::duration(service, &batches, Duration::from_secs_f64(seconds));
        Self {
            service: service.name.clone(),
            changed: hosts
                .iter()
                .flat_map(|host| &host.steps)
                .any(|step| *step != PlannedStep::Pull),
            expected_seconds: expected_seconds(&hosts, each_wave)
                .map(|one| in_all(one).as_secs_f64()),
            steps: batch::steps(service),
            startup_seconds: startup.map(|startup| startup.as_secs_f64()),
            instant_rollback_seconds: instant_rollback(&hosts).as_secs_f64(),
            revision,
            hosts,
            batches,
        }
    }

    /// What would make the deploy fail before it starts.
    pub fn obstacles(&self) -> Vec<HostFailure> {
        let obstacle = |it: &HostPlan| Some(HostFailure::new(&it.host, it.obstacle.clone()?));
        self.hosts.iter().filter_map(obstacle).collect()
    }
}

fn median(times: &[Duration]) -> Option<Duration> {
    let mut times = times.to_vec();
    times.sort();
    times.get(times.len() / 2).copied()
}

/// Hosts go in step, so the slowest sets the pace.
fn expected_seconds(hosts: &[HostPlan], each_wave: Option<Duration>) -> Option<f64> {
    let waves = hosts.iter().map(|host| host.waves).max().unwrap_or(0);
    let starting = if waves == 0 { Duration::ZERO } else { each_wave? * waves };
    let watching = |host: &HostPlan| host.steps.iter().map(PlannedStep::seconds_of_watching).sum();
    Some(starting.as_secs_f64() + hosts.iter().map(watching).fold(0.0, f64::max))
}

/// A rollback is instant only while it is so on every host that gets a new revision.
fn instant_rollback(hosts: &[HostPlan]) -> Duration {
    hosts.iter().filter_map(|host| host.instant_rollback).min().unwrap_or_default()
}
