//! The figures that the planner gives on the model.

use cutover_plan::Budget;
use cutover_plan::simulate::{Change, Deploy, Event, Setting, reconcile, rollout, simulate_deploy};

fn six(surge: u32, unavailable: u32) -> Setting {
    let budget = Budget { surge, unavailable };
    Setting { old: 6, new: 6, budget, ready_rounds: 2, broken_after: None }
}

#[test]
fn budgets_trade_time_against_capacity_and_room() {
    for (surge, unavailable, expected) in [
        (0, 1, (19, 18, 6)),
        (1, 0, (18, 0, 7)),
        (1, 1, (10, 9, 7)),
        (2, 2, (6, 5, 8)),
        (6, 0, (3, 0, 12)),
    ] {
        let run = rollout(&six(surge, unavailable));
        let figures = (run.rounds, run.below_capacity_rounds, run.peak);
        assert_eq!(figures, expected, "{surge}/{unavailable}");
        assert_eq!((run.created, run.removed, run.lowest), (6, 6, 6 - unavailable));
        assert_eq!((run.back_rounds, run.wasted, run.is_stuck), (None, 0, false));
    }
}

#[test]
fn a_broken_rollout_goes_back_on_the_same_budget() {
    // At 1/0 a planner that waited for the pending new replica would take 9; ours removes it at once.
    for (surge, unavailable, rounds, wasted) in
        [(0, 1, 10, 1), (1, 0, 8, 2), (1, 1, 10, 3), (2, 2, 10, 6)]
    {
        let run = rollout(&Setting { broken_after: Some(4), ..six(surge, unavailable) });
        assert_eq!((run.rounds, run.wasted), (rounds, wasted), "{surge}/{unavailable}");
        assert_eq!((run.forward_rounds, run.back_rounds), (4, Some(rounds - 4)));
        assert!(run.peak <= 6 + surge && run.lowest >= 6 - unavailable);
        let last = run.trace.last().unwrap();
        assert_eq!((last.old_ready, last.new), (6, 0));
    }
}

#[test]
fn a_rollout_that_has_finished_does_not_turn_back() {
    for last in [3, 4] {
        assert_eq!(
            rollout(&Setting { broken_after: Some(last), ..six(6, 0) }),
            rollout(&six(6, 0))
        );
    }
}

#[test]
fn the_rollback_window_closes_with_the_last_old_replica() {
    for (surge, unavailable, expected) in [(0, 1, (15, 0)), (1, 0, (17, 2)), (6, 0, (2, 2))] {
        let run = rollout(&six(surge, unavailable));
        assert_eq!((run.some_old_rounds, run.all_old_rounds), expected, "{surge}/{unavailable}");
    }
}

#[test]
fn replicas_that_come_and_go_in_one_round_overlap_for_a_moment() {
    let run = rollout(&six(6, 6));
    assert_eq!((run.peak, run.momentary_peak), (6, 12));
}

#[test]
fn no_budget_is_stuck_at_once() {
    let run = rollout(&six(0, 0));
    assert_eq!((run.is_stuck, run.rounds, run.created), (true, 1, 0));
}

#[test]
fn any_two_counts_end_at_the_right_one() {
    for (old, new) in (0..5).flat_map(|old| (0..5).map(move |new| (old, new))) {
        for (surge, unavailable) in [(0, 1), (1, 0), (2, 1), (5, 0), (0, 5)] {
            for broken_after in [None, Some(0), Some(1), Some(3)] {
                let setting = Setting { old, new, broken_after, ..six(surge, unavailable) };
                let run = rollout(&setting);
                let last = run.trace.last().unwrap();
                let expected = if last.back { (old, 0, old) } else { (0, new, new) };
                assert_eq!((last.old, last.new, last.ready), expected, "{setting:?}");
                assert!(run.momentary_peak <= old.max(new) + surge, "{setting:?}");
            }
        }
    }
}

#[test]
fn a_slow_replica_is_waited_for() {
    let run = rollout(&Setting { ready_rounds: 1000, ..six(1, 0) });
    assert_eq!((run.rounds, run.created), (6 * 1001, 6));
}

#[test]
fn five_hundred_replicas_go_one_by_one() {
    let run = rollout(&Setting { old: 500, new: 500, ..six(0, 1) });
    assert_eq!((run.rounds, run.peak, run.lowest), (1501, 500, 499));
}

#[test]
fn reconciliation_answers_crashes_a_scale_and_replicas_added_by_hand() {
    let events = [(4, Change::Crash(2)), (8, Change::Desired(8)), (11, Change::Add(2))];
    let run = reconcile(6, 2, &events.map(|(round, change)| Event { round, change }), 14);
    assert_eq!((run.created, run.removed, run.below_desired_rounds), (10, 2, 6));
    let ready: Vec<_> = run.trace.iter().map(|step| step.ready).collect();
    assert_eq!(ready, [0, 0, 6, 4, 4, 6, 6, 6, 6, 8, 8, 8, 8, 8]);
    let busy = run.trace.iter().filter(|step| step.created + step.removed > 0);
    let actions: Vec<_> = busy.map(|step| (step.round, step.created, step.removed)).collect();
    assert_eq!(actions, [(1, 6, 0), (4, 2, 0), (8, 2, 0), (11, 0, 2)]);
}

#[test]
fn no_more_replicas_crash_than_there_are() {
    let run = reconcile(2, 2, &[Event { round: 2, change: Change::Crash(9) }], 4);
    assert_eq!((run.created, run.trace[1].pending, run.trace[3].ready), (4, 2, 2));
}

#[test]
fn a_gated_deploy_has_the_peak_and_the_low_of_a_plain_rollout() {
    for (surge, unavailable, waves) in [(0, 1, 6), (1, 0, 6), (1, 1, 3), (2, 2, 2), (6, 0, 1)] {
        let setting = six(surge, unavailable);
        let run = rollout(&setting);
        let it =
            simulate_deploy(&Deploy { old: 6, new: 6, budget: setting.budget, has_standby: true });
        assert_eq!(it.gating.peak.max(it.serving.peak), run.peak, "{setting:?}");
        assert_eq!(it.gating.lowest.min(it.serving.lowest), run.lowest, "{setting:?}");
        assert_eq!(it.gating.waves + it.serving.waves, waves, "{setting:?}");
        assert_eq!(it.gating.created + it.serving.created, 6, "{setting:?}");
        assert!(it.standby <= surge && (surge < 6 || it.standby == 6), "{it:?}");
    }
}
