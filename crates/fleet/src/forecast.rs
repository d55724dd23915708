//! What a deploy would do, worked out against the live hosts with nothing changed on them.

use std::time::Duration;

use cutover_plan::model::{self, Setting};
use cutover_plan::{Budget, Goal, revision};
use cutover_spec::{Duty, Host, Pull, Revision, Service, ServiceName, Share, Template};
use cutover_wire::Failure;
use cutover_wire::agent::{Preview, Previewed};
use cutover_wire::bridge::Access;
use cutover_wire::report::Health;
use serde::Serialize;

use crate::change::refuse_accessory;
use crate::link::Link;
use crate::release::Release;
use crate::verify::shares;
use crate::{Error, Partial, Reach, left_behind};

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub service: ServiceName,
    pub revision: Revision,
    pub changed: bool,
    pub hosts: Vec<HostForecast>,
    /// None until a host has seen the service start.
    pub expected_seconds: Option<f64>,
    /// The median of the slowest host's recent starts.
    pub startup_seconds: Option<f64>,
    /// For how long after the deploy a rollback is one route swap.
    pub instant_rollback_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct HostForecast {
    pub host: Host,
    pub current: Option<Revision>,
    pub differences: Vec<Difference>,
    pub steps: Vec<Step>,
    pub replicas: u32,
    pub peak: u32,
    /// The fewest replicas that serve at any time.
    pub lowest: u32,
    pub locked_by: Option<String>,
    /// What would make the deploy fail before it starts.
    pub obstacle: Option<Failure>,
}

/// The values are there only where they are short and no secret.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "step")]
pub enum Step {
    Install,
    Pull,
    EndHold {
        revision: Revision,
    },
    StopOld {
        count: u32,
    },
    Start {
        count: u32,
    },
    Gate,
    Traffic {
        percent: f64,
        seconds: f64,
    },
    Hold,
    /// The remaining replicas, as the budget makes room.
    Roll {
        count: u32,
        max_surge: u32,
        max_unavailable: u32,
    },
    Swap,
    Verify {
        seconds: f64,
    },
    Standby {
        count: u32,
        seconds: f64,
    },
    Scale {
        from: u32,
        to: u32,
    },
}

pub async fn plan(
    reach: &Reach,
    service: &Service,
    base: Option<Revision>,
    holds: bool,
) -> Result<Forecast, Error> {
    refuse_accessory(&service.name, "no deploy recreates one")?;
    let release = Release::fetch(service, base, &reach.sink).await?;
    release.check_hold(holds)?;
    let links = reach.connect(Access::Look).await?.whole()?;
    let preview = async |link: &Link| {
        let call = Preview {
            service: service.name.clone(),
            declared: release.declared(link.host(), None, None),
        };
        Ok((link.host().clone(), link.ask(call).await?))
    };
    let previews = Partial::of(links.iter().map(preview)).await.whole()?;
    left_behind(service, previews.iter().map(|(_, it)| &it.status))
        .into_iter()
        .for_each(&*reach.sink);
    let held: Vec<_> = previews.iter().map(|(_, it)| it.held.clone()).collect();
    let revision = revision::name(release.base(), &held);
    let known_lead = previews.iter().find_map(|(_, it)| it.status.lead.as_ref());
    let lead = service
        .hosts
        .iter()
        .find(|host| known_lead.is_some_and(|lead| service.is_same_host(host, lead)))
        .or(service.hosts.first());

    let mut hosts = Vec::new();
    let (mut waves, mut watching) = (0, Duration::ZERO);
    for host in reach.hosts() {
        let count = if service.template.duty == Duty::Singleton {
            u32::from(lead == Some(host))
        } else {
            service.replicas
        };
        let goal = Goal::new(
            &service.name,
            revision.clone(),
            &service.template,
            &service.policy,
            count,
            count,
        );
        let forecast = on_host(
            host,
            service,
            &goal,
            previews.iter().find(|(it, _)| it == host).map(|it| &it.1),
            holds,
        );
        let starts = |step: &Step| match step {
            Step::Start { .. } => 1,
            Step::Scale { from, to } => u32::from(to > from),
            Step::Roll { count, max_surge, max_unavailable } => {
                count.div_ceil(max_surge + max_unavailable)
            }
            _ => 0,
        };
        let watch = |step: &Step| match step {
            Step::Traffic { seconds, .. } | Step::Verify { seconds } => {
                Duration::from_secs_f64(*seconds)
            }
            _ => Duration::ZERO,
        };
        waves = waves.max(forecast.steps.iter().map(starts).sum());
        watching = watching.max(forecast.steps.iter().map(watch).sum());
        hosts.push(forecast);
    }
    let startup = previews.iter().filter_map(|(_, it)| median(it.startups.clone())).max();
    let each_wave = startup
        .or((waves == 0).then_some(Duration::ZERO))
        .map(|startup| startup + service.template.proving_time());
    let has_whole_standby = |host: &HostForecast| {
        let old =
            previews.iter().find(|(it, _)| *it == host.host).map_or(0, |(_, it)| it.status.desired);
        host.steps.iter().any(|step| matches!(step, Step::Standby { count, .. } if *count >= old))
    };
    let is_instant = hosts.iter().all(has_whole_standby);
    Ok(Forecast {
        service: service.name.clone(),
        revision,
        changed: hosts.iter().any(|host| host.steps.iter().any(|step| *step != Step::Pull)),
        expected_seconds: each_wave.map(|each| (each * waves + watching).as_secs_f64()),
        startup_seconds: startup.map(|startup| startup.as_secs_f64()),
        instant_rollback_seconds: if is_instant {
            service.policy.standby.as_secs_f64()
        } else {
            0.0
        },
        hosts,
    })
}

fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort();
    times.get(times.len() / 2).copied()
}

fn on_host(
    host: &Host,
    service: &Service,
    goal: &Goal,
    seen: Option<&Previewed>,
    holds: bool,
) -> HostForecast {
    let status = seen.map(|seen| &seen.status);
    let current = status.and_then(|status| status.revision.clone());
    let old =
        status.filter(|status| status.health != Health::Stopped).map_or(0, |status| status.desired);
    let pulls = service.pull == Pull::Always
        || (service.pull == Pull::Missing && seen.is_none_or(|seen| !seen.has_image));
    let ended_hold =
        status.and_then(|it| it.hold.clone()).filter(|hold| hold.revision != goal.revision);
    let mut steps = Vec::from_iter(seen.is_none().then_some(Step::Install));
    steps.extend((service.template.image.is_some() && pulls).then_some(Step::Pull));
    steps.extend(ended_hold.map(|hold| Step::EndHold { revision: hold.revision }));

    let (peak, lowest) = if current.as_ref() == Some(&goal.revision) {
        steps.extend((old != goal.count).then_some(Step::Scale { from: old, to: goal.count }));
        (old.max(goal.count), old.min(goal.count))
    } else {
        steps.extend(rollout_steps(service, goal, old, holds));
        let run = model::rollout(&Setting {
            old,
            new: goal.count,
            budget: goal.budget,
            ready_rounds: 1,
            broken_after: None,
        });
        // Before the swap the old count stands, where the model would cut it at once.
        let beside_old = if goal.budget.keeps_all(goal.count) { old + goal.count } else { 0 };
        (run.peak.max(beside_old), run.lowest.min(old))
    };
    let mut differences: Vec<_> = seen
        .iter()
        .flat_map(|seen| {
            seen.differences
                .iter()
                .map(|key| difference(key, seen.running.as_ref(), &service.template))
        })
        .collect();
    if current.is_some() && status.is_some_and(|status| status.desired != goal.count) {
        differences.push(Difference {
            key: "replicas".to_owned(),
            from: status.map(|it| it.desired.to_string()),
            to: Some(goal.count.to_string()),
        });
    }
    HostForecast {
        host: host.clone(),
        current,
        differences,
        steps,
        replicas: goal.count,
        peak,
        lowest,
        locked_by: status.and_then(|status| status.locked_by.clone()),
        obstacle: seen.and_then(|seen| seen.obstacle.clone()),
    }
}

fn rollout_steps(service: &Service, goal: &Goal, old: u32, holds: bool) -> Vec<Step> {
    let (policy, Budget { surge, unavailable }) = (&service.policy, goal.budget);
    let is_proxied = service.template.proxy.is_some();
    let early = unavailable.min(old);
    let first = goal.count.min(old.max(goal.count) + surge - (old - early));
    let mut steps = Vec::from_iter((early > 0).then_some(Step::StopOld { count: early }));
    steps.extend([Step::Start { count: first }, Step::Gate].into_iter().filter(|_| first > 0));
    if holds {
        steps.push(Step::Hold);
        return steps;
    }
    let seconds = policy.verify.map_or(0.0, |verify| verify.duration.as_secs_f64());
    let shares = shares(policy, goal.budget, goal.count, is_proxied && old > 0);
    steps.extend(
        shares
            .iter()
            .map(|share: &Share| Step::Traffic { percent: f64::from(share.0) / 100.0, seconds }),
    );
    let rest = goal.count - first;
    steps.push(if rest > 0 {
        Step::Roll { count: rest, max_surge: surge, max_unavailable: unavailable }
    } else {
        Step::Swap
    });
    steps
        .extend((policy.verify.is_some() && shares.is_empty()).then_some(Step::Verify { seconds }));

    let left = (old - early).min(old.max(goal.count) + surge - goal.count);
    let standby = if policy.standby.is_zero() { 0 } else { left.min(surge) };
    steps.extend((left > standby).then(|| Step::StopOld { count: left - standby }));
    steps.extend(
        (standby > 0)
            .then_some(Step::Standby { count: standby, seconds: policy.standby.as_secs_f64() }),
    );
    steps
}

fn difference(key: &str, running: Option<&Template>, file: &Template) -> Difference {
    let value = |template: &Template| match (key, key.strip_prefix("env.vars.")) {
        ("image", _) => template.image.as_ref().map(ToString::to_string),
        ("command", _) => Some(shell_words::join(&template.command)),
        (_, Some(name)) => {
            Some(template.vars.get(name).map_or("(unset)".to_owned(), |value| format!("{value:?}")))
        }
        _ => None,
    };
    // A variable that is becoming a secret, or has been one, may hold the same value on both sides.
    let is_secret = key.strip_prefix("env.vars.").is_some_and(|name| {
        running.into_iter().chain([file]).any(|it| it.secrets.contains_key(name))
    });
    let shown = running
        .and_then(value)
        .zip(value(file))
        .filter(|(from, to)| from != to && from.len() + to.len() < 200 && !is_secret);
    let (from, to) = shown.unzip();
    Difference { key: key.to_owned(), from, to }
}
