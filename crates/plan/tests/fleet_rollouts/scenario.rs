//! Random commands, files and fleets.

use std::time::Duration;

use cutover_plan::rollout::{Command, TaskHosts};
use cutover_spec::{
    Amount, BalancerProbe, BatchStrategy, Batching, FailureLimits, Hook, OnFailure, RolloutPolicy,
    RolloutStrategy, Step, StepAction, TrafficShare, Verify,
};
use fastrand::Rng;

/// A revision and its number of replicas.
pub type Release = (u8, u32);

#[derive(Debug)]
pub struct Scenario {
    pub command: Command,
    pub members: Vec<Member>,
    pub waves: Vec<Vec<usize>>,
    /// The executor runs one step at a time.
    pub is_sequential: bool,
}

#[derive(Debug)]
pub struct Member {
    pub strategy: RolloutStrategy,
    pub policy: Option<RolloutPolicy>,
    pub recreates: bool,
    pub is_atomic: bool,
    pub is_accessory: bool,
    pub task: Option<TaskHosts>,
    /// What each host runs at first.
    pub before: Vec<Option<Release>>,
    pub wanted: Vec<Release>,
    /// A host that the first command cannot reach.
    pub unreachable: Option<usize>,
}

impl Scenario {
    pub fn random(rng: &mut Rng) -> Self {
        use Command::*;
        let commands = [
            Deploy, Deploy, Deploy, Deploy, Rollback, Rollback, Scale, Restart, Hold, Promote,
            Drain,
        ];
        let command = commands[rng.usize(..commands.len())];
        let is_group = matches!(command, Deploy | Rollback | Drain) && rng.bool();
        let count = if is_group { rng.usize(2..=4) } else { 1 };
        let mut waves = vec![vec![0]];
        for member in 1..count {
            if command != Drain && rng.bool() {
                waves.push(Vec::new());
            }
            waves.last_mut().unwrap().push(member);
        }
        let members = (0..count).map(|_| Member::random(rng, command, is_group)).collect();
        Self { command, members, waves, is_sequential: rng.u8(..5) == 0 }
    }
}

impl Member {
    fn random(rng: &mut Rng, command: Command, is_in_group: bool) -> Self {
        let keeps_revision = matches!(command, Command::Scale | Command::Drain);
        let is_accessory = is_in_group && command == Command::Deploy && rng.u8(..5) == 0;
        let is_task = !is_accessory && command != Command::Hold && rng.u8(..6) == 0;
        let task = is_task.then(|| if rng.bool() { TaskHosts::First } else { TaskHosts::Each });
        let is_bare = keeps_revision || is_accessory || is_task || rng.u8(..3) == 0;
        let mut strategy = if is_bare { RolloutStrategy::default() } else { strategy(rng) };
        // As on Kubernetes, where a member with hooks waits for its group too.
        let is_cluster = !is_bare && command == Command::Deploy && rng.u8(..8) == 0;
        if is_cluster {
            strategy = RolloutStrategy { steps: strategy.steps, ..RolloutStrategy::default() };
            strategy.steps.0.retain(|hook, _| !hook.is_per_host() && *hook != Hook::OnFailure);
        }
        let hosts = if is_cluster { 1 } else { rng.usize(1..=5) };
        let wanted: Vec<_> =
            (0..hosts).map(|_| (if keeps_revision { 1 } else { 2 }, rng.u32(1..=3))).collect();
        let before = wanted.iter().map(|wanted| match rng.u8(..8) {
            0 => Some(*wanted),
            1 if command == Command::Deploy => None,
            _ => Some((1, 2)),
        });
        let before: Vec<_> = before.collect();
        let is_judged = matches!(command, Command::Deploy | Command::Promote) && rng.u8(..3) == 0;
        let traffic = if rng.bool() { vec![TrafficShare(1000)] } else { Vec::new() };
        let policy =
            RolloutPolicy { verify: Some(Verify::default()), traffic, ..RolloutPolicy::default() };
        // Decided without the generator, so that each seed keeps its scenario.
        let policy = RolloutPolicy { shadow: (hosts % 2 == 1).then(Box::default), ..policy };
        let is_atomic =
            is_cluster || command == Command::Hold || strategy == RolloutStrategy::default();
        let may_lose = command == Command::Deploy && !is_atomic && !is_in_group;
        let is_whole = before.iter().all(|release| *release == Some((1, 2)));
        Self {
            policy: is_judged.then_some(policy),
            recreates: is_whole && !keeps_revision && command != Command::Hold && rng.u8(..4) == 0,
            unreachable: (may_lose && rng.u8(..6) == 0).then(|| rng.usize(..hosts)),
            strategy,
            is_atomic,
            is_accessory,
            task,
            before,
            wanted,
        }
    }
}

fn strategy(rng: &mut Rng) -> RolloutStrategy {
    let tolerance = FailureLimits {
        percentage: (rng.u8(..4) == 0).then(|| rng.u32(..=100)),
        hosts: (rng.u8(..4) == 0).then(|| rng.u32(..3)),
        is_fatal: rng.u8(..6) == 0,
    };
    let batching = Batching {
        serial: (0..rng.usize(..3)).map(|_| Amount::Count(rng.u32(1..=3))).collect(),
        pause: Duration::from_secs(rng.u64(..2)),
        forks: (rng.u8(..4) == 0).then(|| rng.u32(1..=2)),
        strategy: if rng.u8(..3) == 0 { BatchStrategy::Free } else { BatchStrategy::Linear },
        min_hosts: u32::from(rng.u8(..4) == 0),
        tolerance,
        on_failure: if rng.u8(..4) == 0 { OnFailure::Stop } else { OnFailure::Rollback },
    };
    let mut strategy = RolloutStrategy { batching, ..RolloutStrategy::default() };
    for hook in Hook::ALL {
        if rng.u8(..3) == 0 {
            strategy.steps.0.insert(hook, (0..rng.usize(1..=2)).map(|_| step(rng)).collect());
        }
    }
    let probe = BalancerProbe { before: Duration::ZERO, after: Duration::ZERO };
    strategy.balancer.probe = (rng.u8(..3) == 0).then_some(probe);
    strategy
}

fn step(rng: &mut Rng) -> Step {
    Step {
        name: String::new(),
        action: if rng.bool() {
            StepAction::Exec(Vec::new())
        } else {
            StepAction::Run(String::new())
        },
        delegates: Vec::new(),
        timeout: Duration::ZERO,
        retries: 0,
        delay: Duration::ZERO,
        throttle: None,
        needs_change: rng.u8(..3) == 0,
        register: None,
        shares_output: false,
        undo: rng.bool().then(String::new),
    }
}
