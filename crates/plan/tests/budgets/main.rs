//! Random budgets, faults and changes of mind, from fixed seeds. Every pass goes before a checker
//! that shares no code with the planner or its model.

mod agent;
mod checker;
mod machine;

use std::time::Duration;

use cutover_plan::Traffic;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::agent::{Agent, Release};
use crate::checker::{Checker, Order, Written};
use crate::machine::{Fault, Machine};

#[derive(Debug, Clone)]
enum Turn {
    Wait(u32),
    /// There are few revisions, so some deploys return to one whose replicas are still there.
    Deploy {
        revision: u8,
        order: Order,
        standby: bool,
    },
    Scale(u32),
    Abort,
    Hold(bool),
    EndStandby,
    Suffer(Fault, usize),
}

#[derive(Debug, Clone)]
struct Story {
    first: Order,
    proving_seconds: u64,
    delays: Vec<u64>,
    turns: Vec<Turn>,
}

fn order() -> impl Strategy<Value = Order> {
    let written = || {
        prop_oneof![
            2 => Just(Written::Count(0)),
            4 => (1..4u32).prop_map(Written::Count),
            2 => (1..=100u32).prop_map(Written::Percent),
            1 => Just(Written::Percent(100)),
        ]
    };
    let order = |(replicas, surge, unavailable)| Order { replicas, surge, unavailable };
    (0..9u32, written(), written()).prop_map(order)
}

fn story() -> impl Strategy<Value = Story> {
    let deploy = |(revision, order, standby)| Turn::Deploy { revision, order, standby };
    let fault = prop::sample::select(&[Fault::Crash, Fault::Vanish, Fault::Hang][..]);
    let turn = prop_oneof![
        6 => (1..4u32).prop_map(Turn::Wait),
        4 => (4..30u32).prop_map(Turn::Wait),
        3 => (0..4u8, order(), any::<bool>()).prop_map(deploy),
        1 => (0..9u32).prop_map(Turn::Scale),
        1 => Just(Turn::Abort),
        1 => prop::bool::weighted(0.3).prop_map(Turn::Hold),
        1 => Just(Turn::EndStandby),
        4 => (fault, 0..64usize).prop_map(|(fault, pick)| Turn::Suffer(fault, pick)),
    ];
    let delays = prop::collection::vec(prop_oneof![3 => 0..3u64, 1 => 3..15u64], 1..8);
    (order(), 0..3u64, delays, prop::collection::vec(turn, 0..40)).prop_map(
        |(first, proving_seconds, delays, turns)| Story { first, proving_seconds, delays, turns },
    )
}

fn deploy(agent: &mut Agent, revision: &str, order: Order, standby: bool) {
    let current = &agent.committed.goal;
    let mut release = Release::new(revision.parse().unwrap(), order, current.min_ready_time);
    let is_replacement = release.goal.revision != current.revision;
    release.goal.standby = (standby && is_replacement).then(|| current.revision.clone());
    agent.begin(release);
}

/// Plays the story, after which nothing fails and nobody holds a release.
fn play(story: Story) -> Agent {
    let min_ready_time = Duration::from_secs(story.proving_seconds);
    let mut agent = Agent {
        machine: Machine::new(story.delays),
        committed: Release::new("r0".parse().unwrap(), story.first, min_ready_time),
        checker: Checker::default(),
        attempt: None,
        is_holding: false,
    };
    agent.step_until("started", |agent, _| agent.machine.serving() == story.first.replicas);
    for turn in story.turns {
        match turn {
            Turn::Wait(ticks) => (0..ticks).for_each(|_| drop(agent.step())),
            Turn::Deploy { revision, order, standby } => {
                deploy(&mut agent, &format!("r{revision}"), order, standby);
            }
            Turn::Scale(replicas) => {
                let Release { order, goal } = agent.committed.clone();
                let order = Order { replicas, ..order };
                let mut release = Release::new(goal.revision, order, min_ready_time);
                release.goal.standby = goal.standby;
                agent.begin(release);
            }
            Turn::Abort => agent.attempt = None,
            Turn::Hold(is_holding) => agent.is_holding = is_holding,
            Turn::EndStandby => agent.committed.goal.standby = None,
            Turn::Suffer(fault, pick) => agent.machine.suffer(fault, pick),
        }
    }
    agent.is_holding = false;
    agent
}

/// The committed replicas serve, nothing else is left but a standby, and so it stays.
fn converges(agent: &mut Agent) {
    agent.step_until("ended the rollout", |agent, _| agent.attempt.is_none());
    agent.step_until("came to rest", |_, plan| {
        plan.actions.is_empty() && plan.waits.is_empty() && plan.wake_at.is_none()
    });
    let goal = agent.committed.goal.clone();
    let replicas = agent.machine.observed.replicas.iter();
    let (own, others): (Vec<_>, Vec<_>) =
        replicas.partition(|replica| replica.revision.as_ref() == Some(&goal.revision));
    let is_whole = own.len() == goal.count as usize
        && own.iter().all(|replica| replica.is_ready() && replica.traffic == Traffic::Serving)
        && others.iter().all(|it| it.revision == goal.standby && it.traffic != Traffic::Serving)
        && others.len() <= goal.budget.surge as usize;
    assert!(is_whole, "at rest, but not whole\n{}", agent.describe());
    for pause in [0, 1, 30, 86_400] {
        agent.machine.now += Duration::from_secs(pause);
        assert_eq!(agent.step().actions, [], "{}", agent.describe());
        assert_eq!(agent.machine.serving(), goal.count);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_budgets_hold_and_the_host_comes_to_rest(story in story()) {
        converges(&mut play(story));
    }

    #[test]
    fn going_back_from_any_point_comes_to_rest(story in story()) {
        let mut agent = play(story);
        agent.attempt = None;
        converges(&mut agent);
    }

    #[test]
    fn a_good_release_gets_through_whatever_came_before(
        story in story(),
        order in order(),
        standby: bool,
        only_it_starts: bool,
    ) {
        let mut agent = play(story);
        agent.machine.only_starts = only_it_starts.then(|| "good".parse().unwrap());
        deploy(&mut agent, "good", order, standby);
        converges(&mut agent);
        prop_assert_eq!(agent.committed.goal.revision.as_str(), "good");
    }
}
