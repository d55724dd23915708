//! Placement is even, stable, and the same on every host.

use std::collections::BTreeMap;

use cutover_plan::Budget;
use cutover_plan::placement::{HostObservation, budget_slots, failover, own_budget, rank, shares};
use cutover_spec::{Amount, Host, RolloutPolicy, ServiceName};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn service() -> ServiceName {
    "shop.web.web".parse().unwrap()
}

fn hosts(numbers: impl IntoIterator<Item = u32>) -> Vec<Host> {
    numbers.into_iter().map(|number| format!("h{number}").parse().unwrap()).collect()
}

fn place(total: u32, ranked: &[Host]) -> BTreeMap<Host, u32> {
    ranked.iter().cloned().zip(shares(total, &vec![true; ranked.len()])).collect()
}

fn started(before: &BTreeMap<Host, u32>, after: &BTreeMap<Host, u32>) -> u32 {
    let gain = |(host, count): (&Host, &u32)| count.saturating_sub(*before.get(host).unwrap_or(&0));
    after.iter().map(gain).sum()
}

/// The fewest starts that lead to any even placement: the odd ones go where most ran before.
fn fewest_starts(total: u32, before: &BTreeMap<Host, u32>, hosts: &[Host]) -> u32 {
    let mut had: Vec<_> = hosts.iter().map(|host| *before.get(host).unwrap_or(&0)).collect();
    had.sort_by(|a, b| b.cmp(a));
    let (each, odd) = (total / hosts.len() as u32, total as usize % hosts.len());
    let start = |(at, had): (usize, &u32)| (each + u32::from(at < odd)).saturating_sub(*had);
    had.iter().enumerate().map(start).sum()
}

fn fleet() -> impl Strategy<Value = Vec<Host>> {
    prop::collection::btree_set(0..40u32, 1..25).prop_map(hosts).prop_shuffle()
}

fn amount() -> impl Strategy<Value = Amount> {
    prop_oneof![(0..8u32).prop_map(Amount::Count), (0..=100u32).prop_map(Amount::Percent)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn it_is_even_and_adds_up(total in 0..500u32, open in prop::collection::vec(any::<bool>(), 1..30)) {
        let all = shares(total, &open);
        let given: Vec<_> = all.iter().zip(&open).filter(|it| *it.1).map(|it| *it.0).collect();
        prop_assert_eq!(given.iter().sum::<u32>(), all.iter().sum::<u32>());
        if let (Some(least), Some(most)) = (given.iter().min(), given.iter().max()) {
            prop_assert_eq!(given.iter().sum::<u32>(), total);
            prop_assert!(most - least <= 1);
        }
    }

    #[test]
    fn a_new_list_of_hosts_moves_as_few_as_can_be(total in 0..100u32, lists in prop::collection::vec(fleet(), 2..5)) {
        let mut ranked = rank(&service(), &[], &lists[0]);
        for list in &lists[1..] {
            let before = place(total, &ranked);
            ranked = rank(&service(), &ranked, list);
            let after = place(total, &ranked);
            prop_assert_eq!(started(&before, &after), fewest_starts(total, &before, list));
        }
    }

    #[test]
    fn when_a_host_dies_only_its_own_replicas_move(total in 0..100u32, mut open in prop::collection::vec(any::<bool>(), 2..30), dead in any::<prop::sample::Index>()) {
        let (before, dead) = (shares(total, &open), dead.index(open.len()));
        open[dead] = false;
        let after = shares(total, &open);
        prop_assert!((0..open.len()).all(|at| at == dead || after[at] >= before[at]));
    }

    #[test]
    fn neither_the_order_of_the_list_nor_the_login_counts(list in fleet(), previous in fleet()) {
        let other: Vec<Host> = list.iter().rev().map(|it| format!("root@{it}:22").parse().unwrap()).collect();
        let ranked: Vec<_> = rank(&service(), &previous, &other).iter().map(Host::machine).collect();
        prop_assert_eq!(ranked, rank(&service(), &previous, &list));
    }

    /// Each host decides alone, in any order, on what the others last said.
    #[test]
    fn hosts_that_decide_alone_end_on_the_total_and_never_fall_short(
        total in 1..40u32,
        outages in prop::collection::vec(prop::collection::vec(any::<bool>(), 6), 1..5),
        order in Just((0..6usize).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let mut running = shares(total, &[true; 6]);
        for up in outages.iter().filter(|up| up.contains(&true)) {
            let reachable = |running: &[u32]| (0..6).filter(|at| up[*at]).map(|at| running[at]).sum::<u32>();
            for _round in 0..2 {
                for &at in order.iter().filter(|at| up[**at]) {
                    let before = reachable(&running);
                    let sight = |it: usize| if up[it] { HostObservation::Up(running[it]) } else { HostObservation::Down };
                    let seen: Vec<_> = (0..6).map(sight).collect();
                    running[at] = failover(total, &seen, at, running[at], true);
                    prop_assert!(reachable(&running) >= before.min(total));
                }
            }
            let expected = shares(total, up);
            prop_assert!((0..6).all(|at| !up[at] || running[at] == expected[at]));
        }
    }

    #[test]
    fn the_lanes_have_the_fleets_budget_and_none_is_stuck(total in 1..60u32, count in 1..12usize, max_surge in amount(), max_unavailable in amount()) {
        let policy = RolloutPolicy { max_surge, max_unavailable, ..RolloutPolicy::default() };
        let (shares, whole) = (shares(total, &vec![true; count]), Budget::of(max_surge, max_unavailable, total));
        let budget_slots = budget_slots(&policy, &shares);
        let distinct: BTreeMap<_, _> = budget_slots.iter().flatten().map(|it| (it.number, it.budget)).collect();
        prop_assert_eq!(distinct.values().map(|it| it.surge).sum::<u32>(), whole.surge);
        prop_assert_eq!(distinct.values().map(|it| it.unavailable).sum::<u32>(), whole.unavailable);
        for (lane, share) in budget_slots.iter().zip(&shares) {
            prop_assert_eq!(lane.is_some_and(|it| it.budget.surge + it.budget.unavailable > 0), *share > 0);
        }
        let alone = (0..count).map(|at| own_budget(&policy, &shares, at).unavailable);
        prop_assert!(alone.sum::<u32>() <= whole.unavailable);
    }
}

#[test]
fn by_default_every_host_starts_its_whole_share_at_once() {
    let shares = shares(7, &[true, false, true, true]);
    let budgets = budget_slots(&RolloutPolicy::default(), &shares)
        .into_iter()
        .map(|it| Some(it?.budget.surge));
    assert_eq!(budgets.collect::<Vec<_>>(), [Some(3), None, Some(2), Some(2)]);
}

#[test]
fn a_surplus_stays_while_hosts_come_and_go() {
    let seen = [HostObservation::Up(3), HostObservation::Up(3), HostObservation::Up(2)];
    assert_eq!([false, true].map(|is_steady| failover(6, &seen, 0, 3, is_steady)), [3, 2]);
}

#[test]
fn single_replicas_of_many_services_use_all_hosts() {
    let first =
        |number| rank(&format!("a.s{number}.web").parse().unwrap(), &[], &hosts(0..3)).remove(0);
    let firsts: Vec<_> = (0..300).map(first).collect();
    for host in hosts(0..3) {
        assert!(firsts.iter().filter(|it| **it == host).count() > 70, "{host}");
    }
}
