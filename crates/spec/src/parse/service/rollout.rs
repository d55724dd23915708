//! Reads the keys of `rollout` that set the rolling update on one host.

use std::time::Duration;

use super::{shadow, verify};
use crate::model::units::{parse_duration, parse_share};
use crate::yaml::{Block, Field};
use crate::{Amount, ReplicaSpec, RolloutPolicy, TrafficShare};

const MAX_STEPS: usize = 20;
/// These need the old and the new revision to run side by side.
const OVERLAP_KEYS: [&str; 4] = ["max_surge", "max_unavailable", "traffic", "standby"];
const VERIFY_KEYS: [&str; 2] = ["verify", "on_low_traffic"];

/// The other settings of the file, which the policy is checked against.
pub(super) struct Subject<'a> {
    pub template: &'a ReplicaSpec,
    pub replicas: u32,
    pub keep: u32,
    pub is_scheduled: bool,
}

pub(super) fn read(mut block: Block, subject: &Subject) -> RolloutPolicy {
    forbid_what_cannot_apply(&mut block, subject);
    let recreates = block.boolean("recreate") == Some(true);
    let mut policy = RolloutPolicy { recreates, ..RolloutPolicy::default() };
    if policy.recreates {
        (policy.max_surge, policy.max_unavailable) = (Amount::Count(0), Amount::Percent(100));
        for key in OVERLAP_KEYS.iter().chain(&["serial"]) {
            let message =
                format!("`rollout.{key}` does not go with `recreate`, which stops all first");
            block.forbid(key, &message, "remove one of the two");
        }
    }
    let has_budget = read_budget(&block, &mut policy);
    let has_proxy = subject.template.proxy.is_some();

    let traffic = block.get("traffic").filter(|field| !field.items().is_empty());
    if let Some(field) = traffic {
        policy.traffic = steps(field);
        if !has_proxy {
            let message = "`rollout.traffic` needs a proxy to split the requests";
            field.refuse(message, "add a `proxy` block, or remove it");
        } else if has_budget && may_stop_all(&policy, subject.replicas) {
            field.refuse(
                "`rollout.traffic` needs an old replica for the rest of the requests, and \
                 `max_unavailable` lets all of them stop",
                "lower `max_unavailable` and allow some `max_surge`, or add replicas",
            );
        }
    }
    policy.verify = verify::read(&block, has_proxy, traffic.is_some());
    let stops_first = subject.template.is_exclusive()
        || subject.template.kind.is_stateful()
        || may_stop_all(&policy, subject.replicas);
    policy.shadow = shadow::read(&block, has_proxy, !stops_first).map(Box::new);
    policy.standby = block.parse("standby", parse_duration).unwrap_or_default();
    if let Some(field) = block.get("standby").filter(|_| policy.standby > Duration::ZERO) {
        check_standby(field, &policy, subject);
    }
    policy
}

fn forbid_what_cannot_apply(block: &mut Block, subject: &Subject) {
    let (what, cause, more): (_, _, &[_]) = if subject.is_scheduled {
        ("a scheduled job, which has no replicas to replace".into(), "`schedule`", &VERIFY_KEYS)
    } else if subject.template.kind.is_stateful() {
        let what = "a stateful service, whose replicas are replaced one at a time";
        (what.into(), "`kind: stateful`", &["recreate"])
    } else if !subject.template.is_exclusive() {
        return;
    } else if let Some(port) = subject.template.fixed_port() {
        let what = format!("a service that holds host port {port}, and so stops before it starts");
        (what, "the fixed host port", &[])
    } else if subject.template.has_host_network() {
        (
            "a service on the host's network, which stops before it starts".into(),
            "`network_mode`",
            &[],
        )
    } else {
        ("a singleton, which stops before it starts".into(), "`singleton`", &[])
    };
    for key in OVERLAP_KEYS.iter().chain(more) {
        let message = format!("`rollout.{key}` does not apply to {what}");
        block.forbid(key, &message, &format!("remove it, or remove {cause}"));
    }
}

/// Returns whether the budget is valid, so that other keys can be checked against it.
fn read_budget(block: &Block, policy: &mut RolloutPolicy) -> bool {
    let surge =
        block.get("max_surge").map_or(Some(policy.max_surge), |field| field.parse(str::parse));
    let unavailable = (block.get("max_unavailable"))
        .map_or(Some(policy.max_unavailable), |field| field.parse(Amount::parse_unavailable));
    let (Some(surge), Some(unavailable)) = (surge, unavailable) else { return false };
    if surge.is_zero() && unavailable.is_zero() {
        let default = if block.get("max_unavailable").is_none() { " (its default)" } else { "" };
        let message = format!(
            "with `max_surge` 0 and `max_unavailable` 0{default}, no replica may start and none \
             may stop, so a rollout could never move"
        );
        block.error("max_surge", &message, "raise one of them to at least 1");
        return false;
    }
    (policy.max_surge, policy.max_unavailable) = (surge, unavailable);
    true
}

/// Rounds as the planner does: down, but to at least 1 where there is no surge.
fn may_stop_all(policy: &RolloutPolicy, replicas: u32) -> bool {
    let replicas = replicas.max(1);
    (replicas == 1 && policy.max_surge.is_zero())
        || match policy.max_unavailable {
            Amount::Count(count) => count >= replicas,
            Amount::Percent(percent) => percent >= 100,
        }
}

fn steps(field: &Field) -> Vec<TrafficShare> {
    let mut steps = Vec::new();
    for item in field.items() {
        let Some(share) = item.parse(|text| parse_share(text, "5%")) else { continue };
        match steps.last() {
            _ if share == TrafficShare::NONE => {
                item.error("a step of 0% has no requests to verify", "remove it");
            }
            Some(last) if share <= *last => {
                let message = format!("the steps must rise, and {share} comes after {last}");
                item.error(&message, "list each once, from the least, as in `[5%, 50%]`");
            }
            _ => steps.push(share),
        }
    }
    // Every rollout ends with the full swap.
    steps.pop_if(|last| *last == TrafficShare::ALL);
    if steps.len() > MAX_STEPS {
        let message = format!("`rollout.traffic` has {} steps", steps.len());
        field.error(&message, &format!("use at most {MAX_STEPS}"));
    }
    steps
}

fn check_standby(field: &Field, policy: &RolloutPolicy, subject: &Subject) {
    let replicas = u64::from(subject.replicas);
    let surge = match policy.max_surge {
        Amount::Count(count) => count.into(),
        Amount::Percent(percent) => (u64::from(percent) * replicas).div_ceil(100),
    };
    if subject.template.proxy.is_none() {
        let message = "`rollout.standby` needs a proxy to keep the old replicas from working";
        field.refuse(message, "add a `proxy` block, or remove it");
    } else if subject.keep == 0 {
        let message = "`rollout.standby` keeps the old revision, and `keep: 0` removes it";
        field.refuse(message, "set `keep` to at least 1, or remove `standby`");
    } else if policy.max_surge.is_zero() {
        let message = "replicas on standby count against `max_surge`, which is 0";
        field.refuse(message, "raise `max_surge`, or remove `standby`");
    } else if surge < replicas {
        let message = format!(
            "only {surge} of the {replicas} old replicas can stay on standby, since they count \
             against `max_surge`"
        );
        field.warn(&message, "set `max_surge: 100%` for a rollback at full capacity");
    }
}
