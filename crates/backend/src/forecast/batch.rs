//! The batches of a deploy, and what is done around them.

use std::time::Duration;

use cutover_plan::rollout::batches;
use cutover_spec::{Hook, Host, Service};
use serde::Serialize;

use super::{HostPlan, PlannedStep};

#[derive(Debug, Serialize)]
pub struct BatchPlan {
    pub hosts: Vec<Host>,
    /// Those of them that have something to change. The others are skipped.
    pub changing: Vec<Host>,
    /// How many have their turn at once.
    pub at_once: usize,
    /// That, as a share of all the file's hosts.
    pub out_percent: f64,
}

#[derive(Debug, Serialize)]
pub struct HookPlan {
    pub hook: Hook,
    pub name: String,
    pub delegates: Vec<Host>,
}

pub fn of(service: &Service, hosts: &[HostPlan]) -> Vec<BatchPlan> {
    let is_changing = |host: &&HostPlan| host.steps.iter().any(|step| *step != PlannedStep::Pull);
    let batches = batches(&service.strategy.batching, hosts.len()).into_iter();
    batches
        .map(|batch| {
            let hosts = &hosts[batch.hosts];
            let changing: Vec<_> =
                hosts.iter().filter(is_changing).map(|it| it.host.clone()).collect();
            let at_once = batch.width.min(changing.len());
            BatchPlan {
                hosts: hosts.iter().map(|it| it.host.clone()).collect(),
                out_percent: (1000.0 * at_once as f64 / service.hosts.len() as f64).round() / 10.0,
                changing,
                at_once,
            }
        })
        .collect()
}

/// In the order in which they run, the balancers' included.
pub fn steps(service: &Service) -> Vec<HookPlan> {
    let (steps, balancer) = (&service.strategy.steps, &service.strategy.balancer);
    let own = |hook, name: &str, delegates: &[Host]| HookPlan {
        hook,
        name: name.to_owned(),
        delegates: delegates.to_vec(),
    };
    let probe = balancer.probe.map(|_| own(Hook::BeforeHost, "fail the readiness URL", &[]));
    let haproxy = balancer
        .haproxy
        .as_ref()
        .map(|it| own(Hook::BeforeHost, "drain in HAProxy", &it.delegates));
    let written = steps.all().map(|(hook, step)| own(hook, &step.name, &step.delegates));
    let mut all: Vec<_> = probe.into_iter().chain(haproxy).chain(written).collect();
    all.sort_by_key(|step| step.hook);
    all
}

/// From the time of the slowest host's own rollout. The time that steps take is not known.
pub fn duration(service: &Service, batches: &[BatchPlan], one_host: Duration) -> Duration {
    let probe = service.strategy.balancer.probe.map(|it| it.before + it.after).unwrap_or_default();
    let working: Vec<_> = batches.iter().filter(|batch| batch.at_once > 0).collect();
    let forks = service.strategy.batching.forks.map_or(usize::MAX, |forks| forks as usize);
    let turns: usize =
        working.iter().map(|it| it.changing.len().div_ceil(it.at_once.min(forks))).sum();
    let pauses = working.len().saturating_sub(1);
    (one_host + probe) * turns as u32 + service.strategy.batching.pause * pauses as u32
}
