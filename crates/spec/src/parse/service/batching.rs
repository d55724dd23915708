//! Reads the keys of `rollout` that set the batches of hosts and the failure limits.

use crate::model::units::{parse_count, parse_duration};
use crate::yaml::{Block, Field};
use crate::{
    Amount, BatchStrategy, Batching, FailureLimits, Invalid, MAX_HOSTS, OnFailure, WorkloadKind,
};

/// These keys make sense only for several hosts.
const MULTI_HOST_KEYS: [&str; 6] =
    ["serial", "strategy", "pause", "min_hosts", "max_fail_percentage", "max_fail_hosts"];

pub(super) fn read(
    block: &mut Block,
    kind: &WorkloadKind,
    is_one_by_one: bool,
    host_count: usize,
) -> Batching {
    if kind.runs_on_one_host() {
        for key in MULTI_HOST_KEYS {
            let message = format!("`rollout.{key}` does not apply to what runs on one host only");
            block.forbid(key, &message, "remove it");
        }
    }
    let count = |key, least| block.parse(key, |text| parse_count(text, least..=MAX_HOSTS as u32));
    let strategies = [("linear", BatchStrategy::Linear), ("free", BatchStrategy::Free)];
    let policies = [("rollback", OnFailure::Rollback), ("stop", OnFailure::Stop)];
    let batching = Batching {
        serial: block.get("serial").map_or_else(|| default_serial(is_one_by_one), serial),
        pause: block.parse("pause", parse_duration).unwrap_or_default(),
        forks: count("forks", 1),
        strategy: block.choice("strategy", &strategies).unwrap_or_default(),
        min_hosts: count("min_hosts", 0).unwrap_or(0),
        tolerance: FailureLimits {
            percentage: block.parse("max_fail_percentage", parse_percentage),
            hosts: count("max_fail_hosts", 0),
            is_fatal: block.boolean("any_errors_fatal") == Some(true),
        },
        on_failure: block.choice("on_failure", &policies).unwrap_or_default(),
    };
    check(block, &batching, host_count);
    batching
}

/// A daemon, or a service behind a load balancer, is updated one host at a time by default.
pub(super) fn default_serial(is_one_by_one: bool) -> Vec<Amount> {
    Vec::from_iter(is_one_by_one.then_some(Amount::Count(1)))
}

fn serial(field: &Field) -> Vec<Amount> {
    let items = field.items();
    if items.is_empty() {
        field.error("`rollout.serial` is empty", "write `1`, `25%` or `[1, 100%]`, or remove it");
    }
    items.iter().filter_map(|item| item.parse(parse_size)).collect()
}

fn parse_size(text: &str) -> Result<Amount, Invalid> {
    match text.parse::<Amount>()? {
        amount if amount.is_zero() => Err(Invalid::new(
            format!("a batch of `{text}` holds no host"),
            "use at least 1; `100%` takes all hosts at once",
        )),
        Amount::Percent(101..) => {
            Err(Invalid::new(format!("`{text}` is more than all hosts"), "use at most `100%`"))
        }
        amount => Ok(amount),
    }
}

fn parse_percentage(text: &str) -> Result<u32, Invalid> {
    parse_count(text.strip_suffix('%').unwrap_or(text), 0..=100)
}

fn check(block: &Block, batching: &Batching, host_count: usize) {
    let FailureLimits { percentage, hosts, is_fatal } = batching.tolerance;
    for (key, limit) in [("max_fail_percentage", percentage), ("max_fail_hosts", hosts)] {
        if is_fatal && limit > Some(0) {
            let message = format!("`rollout.{key}` is not used: `any_errors_fatal` wins");
            block.warn(key, &message, "remove one of the two");
        }
    }
    if batching.serial.is_empty() {
        block.warn("pause", "`rollout.pause` is not used: all hosts are one batch", "add `serial`");
    }
    let largest = batching.sizes(host_count).into_iter().max().unwrap_or(0);
    let left = host_count - largest;
    let is_short = host_count > 0 && left < batching.min_hosts as usize;
    if is_short {
        let message = format!(
            "a batch of {largest} leaves {left} of the {host_count} host(s) in service, and \
             `min_hosts` is {}",
            batching.min_hosts
        );
        block.error(
            "min_hosts",
            &message,
            "make the batches smaller with `serial`, or lower `min_hosts`",
        );
    }
}
