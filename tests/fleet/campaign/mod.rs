//! Runs the fault campaign: two operators change one service under load while something breaks.
//!
//! A round's number is its seed. `SEED` is the first, and `ROUNDS` says how many are run. The
//! faults take turns, unless `FAULT` names one.

mod fault;
mod invariants;
mod operation;
mod round;
mod setup;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fault::Fault;
use setup::Setup;

/// How often each thing happened.
#[derive(Default)]
struct Counts(BTreeMap<String, usize>);

impl Counts {
    fn add(&mut self, what: impl Into<String>, count: usize) {
        *self.0.entry(what.into()).or_default() += count;
    }
}

fn number(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

pub fn every_promise_holds_through_every_fault() {
    let first = number("SEED").unwrap_or(0);
    let rounds = number("ROUNDS").unwrap_or(Fault::ALL.len() as u64);
    let (mut counts, mut broken, mut setup) = (Counts::default(), Vec::new(), None);
    for seed in first..first + rounds {
        let current = setup.get_or_insert_with(Setup::new);
        let mut story = Vec::new();
        let play = || round::play(current, seed, Fault::of_round(seed), &mut counts, &mut story);
        if catch_unwind(AssertUnwindSafe(play)).is_err() {
            eprintln!("Round {seed} broke a promise:\n{}", story.join("\n"));
            eprintln!("{}", current.evidence());
            broken.push(seed);
            setup = None;
        } else if rounds > Fault::ALL.len() as u64 {
            println!("round {seed}: {}", story[0]);
        }
        counts.add("rounds", 1);
    }
    for (what, count) in &counts.0 {
        println!("{count:>9} {what}");
    }
    assert!(broken.is_empty(), "these rounds broke a promise: {broken:?}");
}
