//! Batches, steps and load balancers.

use std::time::Duration;

use cutover_spec::{
    Amount, BatchStrategy, Batching, FailureLimits, Hook, Host, HttpBody, OnFailure, StepAction,
    WaitCondition,
};

use crate::folder::Folder;

#[test]
fn the_batches_reach_the_model() {
    let keys = "serial: [1, 25%], pause: 5, forks: 2, strategy: free, max_fail_percentage: 10%, \
                max_fail_hosts: 3, on_failure: stop";
    let expected = Batching {
        serial: vec![Amount::Count(1), Amount::Percent(25)],
        pause: Duration::from_secs(5),
        forks: Some(2),
        strategy: BatchStrategy::Free,
        min_hosts: 0,
        tolerance: FailureLimits { percentage: Some(10), hosts: Some(3), is_fatal: false },
        on_failure: OnFailure::Stop,
    };
    assert_eq!(
        Folder::container(&format!("rollout: {{{keys}}}")).service().strategy.batching,
        expected
    );
    let service = Folder::container("steps: {after_host: []}\nrollout: {keep: 1}").service();
    assert_eq!(service.strategy, cutover_spec::RolloutStrategy::default());
}

#[test]
fn steps_reach_the_model_and_their_names_hold_no_argument() {
    let file = "steps:
  before_host:
    - {run: TOKEN=x lbctl off, undo: lbctl on, delegate_to: [lb1, local], retries: 2}
    - exec: bin/migrate --all
    - http: {url: 'https://hooks.test/token', json: {text: $CUTOVER_HOST}, status: [200, 404]}
    - wait_for: '[::1]:80'
load_balancer: {haproxy: {delegate_to: lb2, backend: web}}";
    let strategy = Folder::container(file).service().strategy;
    let steps = strategy.steps.at(Hook::BeforeHost);
    let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
    assert_eq!(names, ["run", "exec bin/migrate", "http POST", "wait_for"]);
    assert_eq!((steps[0].retries, steps[0].undo.as_deref()), (2, Some("lbctl on")));
    let StepAction::Http(call) = &steps[2].action else { panic!("{steps:?}") };
    assert!(matches!(call.body, HttpBody::Json(_)) && call.statuses == [200, 404]);
    let port = WaitCondition::Port { host: "::1".into(), port: 80, is_open: true };
    assert_eq!(steps[3].action, StepAction::WaitFor(port));
    assert_eq!(strategy.delegates().map(Host::name).collect::<Vec<_>>(), ["lb1", "local", "lb2"]);
}

#[test]
fn what_could_not_work_is_refused_on_its_line() {
    for (line, part) in [
        ("rollout: {serial: 0}", "holds no host"),
        ("rollout: {serial: [1, 101%]}", "more than all hosts"),
        ("rollout: {serial: []}", "is empty"),
        ("rollout: {max_fail_percentage: 101}", "from 0 to 100"),
        ("rollout: {min_hosts: 1}", "leaves 0 of the 1 host(s)"),
        ("rollout: {serial: 1}\nsingleton: true", "one host only"),
        ("steps: {before_hosts: []}", "did you mean `before_host`"),
        ("steps: {before_host: [make]}", "`- run: COMMAND`"),
        ("steps: {before_host: [{name: a}]}", "has no `run`"),
        ("steps: {before_host: [{run: a, exec: b}]}", "both `run` and `exec`"),
        ("steps: {before_host: [{run: a, register: PATH}]}", "has a meaning"),
        ("steps: {before_host: [{run: a, register: a-b}]}", "a variable's name"),
        (
            "steps: {before_host: [{run: a, register: A, delegate_facts: true}]}",
            "needs `delegate_to`",
        ),
        ("steps: {before_host: [{run: a, delegate_to: '-oProxyCommand=x'}]}", "is not a host"),
        ("steps: {before_host: [{exec: a, delegate_to: lb1}]}", "the service's own hosts"),
        ("steps: {on_failure: [{exec: a}]}", "is rolled back before"),
        ("steps: {after_host: [{http: example.test}]}", "not a URL"),
        ("steps: {after_host: [{wait_for: 5s}]}", "something to wait for"),
        ("load_balancer: {probe: 5s}", "readiness URL"),
        (
            "load_balancer: {haproxy: {delegate_to: a, backend: 'web; shutdown'}}",
            "a name in HAProxy",
        ),
    ] {
        Folder::container(line).assert_only_error(5, part);
    }
}
