//! Lists the batches and the hooks of a deploy, and estimates its duration.

use std::fmt;
use std::time::Duration;

use cutover_plan::rollout::{ServiceChange, batches};
use cutover_spec::{Hook, Host, Service, Step};
use serde::Serialize;

use crate::listed;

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

impl HookPlan {
    pub(super) fn of(hook: Hook, step: &Step) -> Self {
        Self { hook, name: step.name.clone(), delegates: step.delegates.clone() }
    }
}

impl fmt::Display for HookPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.hook, self.name)?;
        if self.delegates.is_empty() {
            Ok(())
        } else {
            write!(f, " -> {}", listed(&self.delegates))
        }
    }
}

/// `hosts` are those of the change.
pub fn of(service: &Service, hosts: &[Host], change: &ServiceChange) -> Vec<BatchPlan> {
    let mut plans = Vec::new();
    for batch in batches(&change.batching(), hosts.len()) {
        let changing = batch.hosts.clone().filter(|host| change.hosts[*host].changes);
        let changing: Vec<_> = changing.map(|host| hosts[host].clone()).collect();
        let at_once = batch.width.min(changing.len());
        let out_percent = (1000.0 * at_once as f64 / service.hosts.len() as f64).round() / 10.0;
        plans.push(BatchPlan {
            hosts: hosts[batch.hosts].to_vec(),
            changing,
            at_once,
            out_percent,
        });
    }
    plans
}

pub fn balancer_steps(service: &Service) -> impl Iterator<Item = HookPlan> {
    let balancer = &service.strategy.balancer;
    let step = |name: &str, delegates| HookPlan {
        hook: Hook::BeforeHost,
        name: name.to_owned(),
        delegates,
    };
    let probe = balancer.probe.map(|_| step("fail the readiness URL", Vec::new()));
    let haproxy = balancer
        .haproxy
        .as_ref()
        .map(|haproxy| step("drain in HAProxy", haproxy.delegates.clone()));
    probe.into_iter().chain(haproxy)
}

/// In the order in which they run, the balancers' included.
pub fn hooks(service: &Service) -> Vec<HookPlan> {
    let written = service.strategy.steps.all().map(|(hook, step)| HookPlan::of(hook, step));
    let mut all: Vec<_> = balancer_steps(service).chain(written).collect();
    all.sort_by_key(|step| step.hook);
    all
}

/// From the time of the slowest host's own rollout. The time that steps take is not known.
pub fn duration(service: &Service, batches: &[BatchPlan], one_host: Duration) -> Duration {
    let probe =
        service.strategy.balancer.probe.map(|probe| probe.before + probe.after).unwrap_or_default();
    let working: Vec<_> = batches.iter().filter(|batch| batch.at_once > 0).collect();
    let forks = service.strategy.batching.forks.map_or(usize::MAX, |forks| forks as usize);
    let turns: usize =
        working.iter().map(|batch| batch.changing.len().div_ceil(batch.at_once.min(forks))).sum();
    let pauses = working.len().saturating_sub(1);
    (one_host + probe) * turns as u32 + service.strategy.batching.pause * pauses as u32
}
