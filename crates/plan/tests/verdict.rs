//! Verdicts on made-up traffic.

use cutover_plan::verdict::{Fault, Figures, Verdict, judge};
use cutover_spec::Verify;

fn figures((server_errors, requests): (u64, u64)) -> Figures {
    Figures { requests, server_errors, ..Figures::default() }
}

#[test]
fn a_release_is_condemned_only_for_what_is_its_own_fault() {
    let errors = Fault::Errors;
    for (new, old, is_over, expected) in [
        ((19, 19), (0, 200), true, Verdict::Unverified),
        ((20, 20), (0, 200), false, Verdict::Condemned(errors)),
        ((1, 20), (0, 200), true, Verdict::Passed),
        ((8, 200), (4, 2000), false, Verdict::Passed),
        ((8, 200), (4, 2000), true, Verdict::Condemned(errors)),
        ((20, 20), (200, 200), true, Verdict::Shared(errors)),
        ((55, 100), (500, 1000), true, Verdict::Shared(errors)),
        ((100, 100), (50, 1000), false, Verdict::Condemned(errors)),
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
    let slow = Figures { slow: 50, ..figures((0, 100)) };
    assert_eq!(
        judge(&Verify::default(), &slow, &figures((0, 100)), false),
        Verdict::Condemned(Fault::Latency)
    );
}

/// How many of 1,000 releases are undone. Each has two steps of 300 looks, at 1 to 300 requests a
/// second, and counts as undone on a mere suspicion too.
fn undone(new_rate: f64, old_rate: f64) -> usize {
    let mut random = fastrand::Rng::with_seed(7);
    let mut release = || {
        let per_look = 0.1 * 300f64.powf(random.f64());
        [0.1, 0.5].into_iter().any(|share| {
            let (mut new, mut old) = (Figures::default(), Figures::default());
            (1..=300).any(|look| {
                for _ in 0..(per_look + random.f64()) as u32 {
                    let (side, rate) = if random.f64() < share {
                        (&mut new, new_rate)
                    } else {
                        (&mut old, old_rate)
                    };
                    side.requests += 1;
                    side.server_errors += u64::from(random.f64() < rate);
                }
                matches!(
                    judge(&Verify::default(), &new, &old, look == 300),
                    Verdict::Condemned(_) | Verdict::Suspect(_)
                )
            })
        })
    };
    (0..1000).filter(|_| release()).count()
}

#[test]
fn at_most_one_in_a_hundred_healthy_releases_is_undone() {
    let healthy = undone(0.005, 0.005);
    println!("{healthy} of 1000 healthy releases were undone");
    assert!(healthy <= 10, "{healthy}");
}

#[test]
fn most_releases_that_fail_a_fifth_of_their_requests_are_undone() {
    let sick = undone(0.2, 0.005);
    println!("{sick} of 1000 sick releases were undone");
    assert!(sick >= 850, "{sick}");
}
