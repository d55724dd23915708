//! Drives `rollout` over simulated hosts, from fixed seeds. Steps end in a random order, some fail, and
//! the command may be killed. Every step goes before a checker that shares no logic with the machine,
//! and a rerun must then finish the job.
//!
//! `CUTOVER_SEEDS=100000 cargo test -p cutover-plan --test fleet_rollouts -- --nocapture` runs more.

mod checker;
mod hosts;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};

use cutover_plan::rollout::{Operation, Rollout, Step, StepResult};
use fastrand::Rng;

use crate::checker::Checker;
use crate::hosts::Fleet;
use crate::scenario::Scenario;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Fails,
    /// The host's connection ends, before or after the step has taken effect.
    Disconnects {
        has_effect: bool,
    },
    Killed,
}

const FAULTS: [Fault; 4] = [
    Fault::Fails,
    Fault::Disconnects { has_effect: false },
    Fault::Disconnects { has_effect: true },
    Fault::Killed,
];

/// One command. `faults` strike the steps that end at those positions.
struct Run<'a> {
    scenario: &'a Scenario,
    faults: &'a [(usize, Fault)],
    is_first: bool,
}

impl Run<'_> {
    /// Gives the number of steps that ended, and how the command did.
    fn on(
        &self,
        fleet: &mut Fleet,
        rng: &mut Rng,
        log: &mut Vec<String>,
    ) -> Result<(usize, String), String> {
        let changes = fleet.prepare(self.scenario, self.is_first);
        let mut rollout = Rollout::of_group(changes, &self.scenario.waves);
        let mut checker = Checker::new(self.scenario, fleet);
        let (mut running, mut ended) = (Vec::<Step>::new(), 0);
        loop {
            while (running.is_empty() || !self.scenario.is_sequential)
                && let Some(step) = rollout.next_step()
            {
                if let Operation::Announce(_) = step.operation {
                    rollout.report(&step, StepResult::Done);
                    continue;
                }
                log.push(format!("start {}/{:?} {:?}", step.member, step.hosts, step.operation));
                checker.started(&step, &running, fleet)?;
                running.push(step);
            }
            if running.is_empty() {
                checker.finished(&rollout, fleet)?;
                fleet.end_leases();
                let conclusion = rollout.member(rollout.culprit().unwrap_or(0)).conclusion();
                let word = format!("{conclusion:?}")
                    .chars()
                    .take_while(char::is_ascii_alphabetic)
                    .collect();
                return Ok((ended, word));
            }
            let step = running.swap_remove(rng.usize(..running.len()));
            let fault = self.faults.iter().find(|(at, _)| *at == ended).map(|(_, fault)| *fault);
            if fault == Some(Fault::Killed) {
                // The hosts may yet carry out what has been sent.
                for step in running.iter().chain([&step]) {
                    if rng.bool() {
                        fleet.carry_out(self.scenario, step, None, rng)?;
                    }
                }
                log.push("killed".to_owned());
                fleet.end_leases();
                return Ok((ended, "Killed".to_owned()));
            }
            let result = if rollout.is_cancelled(&step) && rng.bool() {
                if rng.bool() {
                    fleet.carry_out(self.scenario, &step, None, rng)?;
                }
                StepResult::Cancelled
            } else {
                fleet.carry_out(self.scenario, &step, fault, rng)?
            };
            log.push(format!(
                "  end {}/{:?} {:?}: {result:?}",
                step.member, step.hosts, step.operation
            ));
            checker.ended(&step, &result, fleet)?;
            rollout.report(&step, result);
            ended += 1;
            if ended > 5000 {
                return Err("the rollout does not end".to_owned());
            }
        }
    }
}

/// Runs the command with these faults, and again with none.
fn simulate(seed: u64, scenario: &Scenario, faults: &[(usize, Fault)]) -> (usize, String) {
    let (mut fleet, mut rng, mut log) = (Fleet::new(scenario), Rng::with_seed(seed), Vec::new());
    let mut both = || {
        let first = Run { scenario, faults, is_first: true }.on(&mut fleet, &mut rng, &mut log)?;
        log.push("rerun".to_owned());
        Run { scenario, faults: &[], is_first: false }.on(&mut fleet, &mut rng, &mut log)?;
        checker::job_is_done(scenario, &fleet).map(|()| first)
    };
    both().unwrap_or_else(|why| {
        panic!("{}\n{scenario:?}\nseed {seed}, faults {faults:?}: {why}", log.join("\n"))
    })
}

fn seeds() -> u64 {
    std::env::var("CUTOVER_SEEDS").map_or(2000, |count| count.parse().unwrap())
}

#[test]
fn random_faults_break_no_rule_and_a_rerun_finishes_the_job() {
    let mut endings = BTreeMap::<String, u64>::new();
    // The extra seed blocks a revert under `recreate` before all hosts have prepared it, which is rare.
    for seed in (0..seeds()).chain([12_821]).collect::<BTreeSet<_>>() {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::random(&mut rng);
        let changes = Fleet::new(&scenario).prepare(&scenario, true);
        let steps = Rollout::of_group(changes, &scenario.waves).dry_run().concat();
        let length =
            steps.iter().filter(|step| !matches!(step.operation, Operation::Announce(_))).count();
        let faults: Vec<_> =
            (0..rng.usize(..4)).map(|_| (rng.usize(..=length), FAULTS[rng.usize(..4)])).collect();
        *endings.entry(simulate(seed, &scenario, &faults).1).or_default() += 1;
    }
    println!("{} seeds, each with a rerun: {endings:?}", seeds());
    for ending in ["Succeeded", "Failed", "Mixed", "Unknown", "LateFailure", "Killed"] {
        assert!(endings.contains_key(ending), "no rollout ended as {ending}");
    }
}

#[test]
fn every_fault_at_every_step() {
    let mut runs = 0;
    for seed in 0..seeds() / 200 {
        let scenario = Scenario::random(&mut Rng::with_seed(seed));
        for at in 0..simulate(seed, &scenario, &[]).0 {
            for fault in FAULTS {
                simulate(seed, &scenario, &[(at, fault)]);
                runs += 1;
            }
        }
    }
    println!("{} scenarios, {runs} faults, each with a rerun", seeds() / 200);
}
