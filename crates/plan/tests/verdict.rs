//! Verdicts on made-up traffic.

use cutover_plan::analysis::{AnalysisFault, EarlierStats, RevisionStats, Verdict, judge};
use cutover_spec::Verify;

fn figures((server_errors, requests): (u64, u64)) -> RevisionStats {
    RevisionStats { requests, server_errors, ..RevisionStats::default() }
}

#[test]
fn a_release_is_condemned_only_for_what_is_its_own_fault() {
    let errors = AnalysisFault::Errors;
    for (new, old, is_over, expected) in [
        ((0, 19), (0, 200), true, Verdict::Unverified),
        ((1, 1), (0, 200), true, Verdict::Unverified),
        ((2, 19), (0, 200), true, Verdict::Unverified),
        ((19, 19), (0, 200), true, Verdict::Rejected(errors)),
        ((3, 3), (0, 30), false, Verdict::Rejected(errors)),
        ((4, 15), (0, 0), true, Verdict::Suspect(errors)),
        ((2, 2), (0, 1), true, Verdict::Suspect(errors)),
        ((4, 4), (4, 4), true, Verdict::Shared(errors)),
        ((6, 30), (1, 25), true, Verdict::Rejected(errors)),
        ((6, 6), (8, 25), true, Verdict::Rejected(errors)),
        ((20, 20), (0, 200), false, Verdict::Rejected(errors)),
        ((1, 20), (0, 200), true, Verdict::Passed),
        ((8, 200), (4, 2000), false, Verdict::Passed),
        ((8, 200), (4, 2000), true, Verdict::Rejected(errors)),
        ((20, 20), (200, 200), true, Verdict::Shared(errors)),
        ((55, 100), (500, 1000), true, Verdict::Shared(errors)),
        ((100, 100), (50, 1000), false, Verdict::Rejected(errors)),
        ((20, 20), (0, 0), false, Verdict::Suspect(errors)),
        ((90, 90), (1, 1), true, Verdict::Suspect(errors)),
        ((90, 90), (10, 10), true, Verdict::Shared(errors)),
    ] {
        assert_eq!(
            judge(&Verify::default(), &figures(new), &figures(old), is_over),
            expected,
            "{new:?} {old:?}"
        );
    }
    for (slow, requests) in [(50, 100), (4, 4)] {
        let new = RevisionStats { slow, ..figures((0, requests)) };
        assert_eq!(
            judge(&Verify::default(), &new, &figures((0, 100)), false),
            Verdict::Rejected(AnalysisFault::Latency)
        );
    }
}

/// The verdict on the last of these steps.
fn after_steps(steps: &[[(u64, u64); 2]]) -> Verdict {
    let (mut earlier, mut last) = (EarlierStats::default(), Verdict::Unverified);
    for [new, old] in steps {
        let (verdict, new, old) =
            earlier.judge(&Verify::default(), figures(*new), figures(*old), true);
        earlier.add(verdict, new, old);
        last = verdict;
    }
    last
}

#[test]
fn failures_add_up_over_steps_and_a_shared_outage_does_not() {
    let (one_failure, healthy) = ([(1, 1), (0, 10)], [(0, 500), (0, 500)]);
    assert_eq!(after_steps(&[one_failure]), Verdict::Unverified);
    assert_eq!(after_steps(&[one_failure; 2]), Verdict::Rejected(AnalysisFault::Errors));
    assert_eq!(
        after_steps(&[healthy, [(3, 3), (0, 30)]]),
        Verdict::Rejected(AnalysisFault::Errors)
    );

    let (small_share, outage) = ([(0, 20), (0, 380)], [(200, 200), (200, 200)]);
    assert_eq!(after_steps(&[small_share, outage]), Verdict::Shared(AnalysisFault::Errors));
    assert_eq!(after_steps(&[small_share, outage, healthy]), Verdict::Passed);
}

/// The least and the most requests a second.
type Traffic = (f64, f64);
const BUSY: Traffic = (1.0, 300.0);
/// From 3 to 30 requests in a step, for both revisions together.
const QUIET: Traffic = (0.1, 1.0);

/// How many of 1,000 releases are undone. Each has three steps of 300 looks, and counts as undone on a
/// mere suspicion too.
fn undone((least, most): Traffic, new_rate: f64, old_rate: f64) -> usize {
    let mut random = fastrand::Rng::with_seed(7);
    let mut is_undone = || {
        let per_look = 0.1 * least * (most / least).powf(random.f64());
        let mut earlier = EarlierStats::default();
        for share in [0.1, 0.5, 1.0] {
            let (mut new, mut old) = (RevisionStats::default(), RevisionStats::default());
            for look in 1..=300 {
                for _ in 0..(per_look + random.f64()) as u32 {
                    let (side, rate) = if random.f64() < share {
                        (&mut new, new_rate)
                    } else {
                        (&mut old, old_rate)
                    };
                    side.requests += 1;
                    side.server_errors += u64::from(random.f64() < rate);
                }
                let is_over = look == 300;
                let (verdict, ..) = earlier.judge(&Verify::default(), new, old, is_over);
                if matches!(verdict, Verdict::Rejected(_) | Verdict::Suspect(_)) {
                    return true;
                }
                if is_over {
                    earlier.add(verdict, new, old);
                }
            }
        }
        false
    };
    (0..1000).filter(|_| is_undone()).count()
}

#[test]
fn at_most_one_in_a_hundred_healthy_releases_is_undone() {
    for traffic in [BUSY, QUIET] {
        let healthy = undone(traffic, 0.005, 0.005);
        println!("{healthy} of 1000 healthy releases were undone at {traffic:?} requests a second");
        assert!(healthy <= 10, "{healthy}");
    }
}

#[test]
fn broken_releases_are_undone_on_busy_and_on_quiet_sites() {
    for (traffic, rate, least) in [(BUSY, 0.2, 950), (QUIET, 1.0, 990), (QUIET, 0.5, 800)] {
        let sick = undone(traffic, rate, 0.005);
        println!("{sick} of 1000 releases that fail {rate} of {traffic:?} a second were undone");
        assert!(sick >= least, "{sick}");
    }
}
