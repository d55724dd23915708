//! The keys of `rollout` that make the policy.

use std::time::Duration;

use cutover_spec::{Amount, RolloutPolicy, TrafficShare, Verify};

use crate::folder::{Folder, RELEASE};

const PROXIED: &str = "replicas: 4\nproxy: {host: a}";

/// `rollout` is on line 5.
fn file(rollout: &str, more: &str) -> Folder {
    Folder::container(&format!("rollout: {{{rollout}}}\n{more}"))
}

fn policy(rollout: &str, more: &str) -> RolloutPolicy {
    file(rollout, more).service().policy
}

#[test]
fn an_amount_is_a_count_or_a_whole_percentage() {
    assert_eq!(["2", "150%"].map(str::parse), [Ok(Amount::Count(2)), Ok(Amount::Percent(150))]);
    for text in ["", "%", "-1", "+1", "1.5", "2.5%", "010", "1%%", "4294967296"] {
        assert!(text.parse::<Amount>().is_err(), "{text}");
    }
}

#[test]
fn the_budget_and_the_standby_reach_the_model() {
    let expected = RolloutPolicy {
        max_surge: Amount::Count(4),
        max_unavailable: Amount::Percent(25),
        standby: Duration::from_secs(300),
        ..RolloutPolicy::default()
    };
    assert_eq!(policy("max_surge: 4, max_unavailable: 25%, standby: 5m", PROXIED), expected);
}

#[test]
fn what_is_off_or_empty_leaves_the_defaults() {
    for rollout in ["", "verify: false", "traffic: [], standby: 0", "verify: , traffic: "] {
        assert_eq!(policy(rollout, ""), RolloutPolicy::default(), "{rollout}");
    }
}

#[test]
fn traffic_drops_a_final_full_step_and_turns_verification_on() {
    let policy = policy("traffic: [0.01%, 12.5%, 99.99%, 100%]", PROXIED);
    assert_eq!(policy.traffic, [TrafficShare(1), TrafficShare(1250), TrafficShare(9999)]);
    assert_eq!(policy.verify, Some(Verify::default()));
}

#[test]
fn verify_is_a_switch_or_a_block() {
    let strict = Verify { needs_traffic: true, ..Verify::default() };
    let brief = Verify { duration: Duration::from_secs(5), ..Verify::default() };
    for (rollout, more, verify) in [
        ("verify: true", "", Verify::default()),
        ("verify: {for: 5}", "singleton: true", brief),
        ("verify: {on_low_traffic: fail}", PROXIED, strict),
        ("verify: true, on_low_traffic: fail", PROXIED, strict),
        ("traffic: 5%, on_low_traffic: fail", PROXIED, strict),
    ] {
        assert_eq!(policy(rollout, more).verify, Some(verify), "{rollout}");
    }
}

#[test]
fn a_standby_of_only_some_replicas_gets_a_warning() {
    let messages = file("standby: 5m, max_surge: 30%", PROXIED).messages();
    assert!(messages.contains("only 2 of the 4 old replicas"), "{messages}");
    assert_eq!(file("standby: 5m, max_surge: 76%", PROXIED).load(&RELEASE).unwrap().warnings, []);
}

#[test]
fn a_bad_policy_is_one_error() {
    let many: Vec<_> = (1..=21).map(|percent| format!("{percent}%")).collect();
    let many = format!("traffic: [{}]", many.join(", "));
    let single = "proxy: {host: a}";
    for (rollout, more, part) in [
        ("max_surge: 2.5%", "", "whole percentage"),
        ("max_unavailable: 101%", "", "at most `100%`"),
        ("max_surge: 0%, max_unavailable: 0", "", "could never move"),
        ("max_surge: 0, standby: 5m, traffic: 5%", single, "(its default)"),
        ("max_surge: 0, max_unavailable: x", "", "whole percentage"),
        ("traffic: [5]", PROXIED, "`5%`"),
        ("traffic: [0%]", PROXIED, "no requests"),
        ("traffic: [0.125%]", PROXIED, "two decimals"),
        ("traffic: [101%]", PROXIED, "to 100%"),
        ("traffic: [5%, 5%]", PROXIED, "must rise"),
        ("traffic: [100%, 50%]", PROXIED, "must rise"),
        (&many, PROXIED, "at most 20"),
        ("traffic: [5%]", "", "needs a proxy"),
        ("traffic: [5%], verify: false", PROXIED, "cannot be off"),
        ("traffic: [5%], max_unavailable: 4", PROXIED, "all of them stop"),
        ("traffic: [5%], max_unavailable: 100%", PROXIED, "all of them stop"),
        ("traffic: [5%], max_surge: 0, max_unavailable: 10%", single, "all of them stop"),
        ("verify: 30s", PROXIED, "`{for: 30s}`"),
        ("verify: {for: 0}", PROXIED, "at least `1ms`"),
        ("verify: {max_error_rate: 0.01}", PROXIED, "`1%`"),
        ("verify: {min_requests: 0}", PROXIED, "from 1 to"),
        ("verify: {max_p95: 1}", PROXIED, "did you mean `max_p99`"),
        ("verify: {max_p99: 1}", "", "only crashes"),
        ("verify: true, on_low_traffic: fail", "", "only crashes"),
        ("verify: {on_low_traffic: fail}, on_low_traffic: fail", PROXIED, "also set"),
        ("verify: {on_low_traffic: stop}", PROXIED, "`continue` or `fail`"),
        ("on_low_traffic: fail", PROXIED, "add `verify: true`"),
        ("shadow: true", "", "needs a proxy"),
        ("shadow: true, recreate: true", PROXIED, "copy_traffic: false"),
        ("shadow: {copy_traffic: false}", PROXIED, "nothing to send"),
        ("shadow: {requests: [pricing]}", PROXIED, "start it with `/`"),
        ("shadow: {exclude: ['/admin/*']}", PROXIED, "no `?` or `*`"),
        ("standby: 5m", "", "needs a proxy"),
        ("standby: 5m, keep: 0", PROXIED, "at least 1"),
        ("standby: 5m, max_surge: 0, max_unavailable: 1", PROXIED, "raise `max_surge`"),
    ] {
        file(rollout, more).assert_only_error(5, part);
    }
}

#[test]
fn what_cannot_run_twice_refuses_the_keys_that_need_it_to() {
    for rollout in ["max_surge: 1", "max_unavailable: 1", "traffic: 5%", "standby: 5m"] {
        file(rollout, "singleton: true").assert_only_error(5, "a singleton");
        file(rollout, "ports: ['81:80']").assert_only_error(5, "host port 81");
        file(rollout, "schedule: '@daily'").assert_only_error(5, "a scheduled job");
    }
    for rollout in ["verify: true", "on_low_traffic: fail"] {
        file(rollout, "schedule: '@daily'").assert_only_error(5, "a scheduled job");
    }
}
