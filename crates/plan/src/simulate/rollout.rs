//! Simulates a rollout from one revision to another on one host, and perhaps back.

use serde::Serialize;

use super::host::{Done, Host, goal};
use crate::{Budget, Desired, Goal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Setting {
    /// The replicas that serve at first.
    pub old: u32,
    pub new: u32,
    pub budget: Budget,
    /// A replica is ready so many rounds after the one that created it, and at least one.
    pub ready_rounds: u32,
    /// The last round before the rollout turns back, unless it has ended by then.
    pub broken_after: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Run {
    /// Forward and back.
    pub rounds: u32,
    /// The rounds that end with fewer replicas serving than are desired then.
    pub below_capacity_rounds: u32,
    /// The most replicas at the start or after any round.
    pub peak: u32,
    /// The most replicas within a round, while those that it removes are still there. A real host,
    /// where a removal takes time, needs room for these.
    pub momentary_peak: u32,
    /// The fewest replicas that were ready and serving.
    pub lowest: u32,
    pub created: u32,
    pub removed: u32,
    pub forward_rounds: u32,
    /// None where the rollout did not turn back.
    pub back_rounds: Option<u32>,
    /// The new replicas that were created by a rollout that turned back.
    pub wasted: u32,
    /// The forward rounds after which an old replica is left.
    pub some_old_rounds: u32,
    /// The forward rounds after which all old replicas are left.
    pub all_old_rounds: u32,
    /// It ended short of its goal, since the budget allows no step.
    pub is_stuck: bool,
    pub trace: Vec<Round>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Round {
    /// From 1.
    pub round: u32,
    pub created: u32,
    pub removed: u32,
    pub old: u32,
    pub new: u32,
    /// Ready and serving, of both revisions.
    pub ready: u32,
    pub old_ready: u32,
    pub new_ready: u32,
    /// Whether the round is part of the way back.
    pub back: bool,
}

pub fn rollout(setting: &Setting) -> Run {
    let old = goal("old", setting.old, setting.budget);
    let new = goal("new", setting.new, setting.budget);
    let mut host = Host::new(setting.ready_rounds);
    host.add(&old, setting.old);

    let (mut trace, mut is_stuck) = (Vec::<Round>::new(), false);
    for round in 1.. {
        let back = setting.broken_after.is_some_and(|last| round > last);
        let (from, to) = if back { (&new, &old) } else { (&old, &new) };
        let is_any_ready = host.advance();
        let done = host.follow(&Desired::Steady(to.clone()));
        let is_waiting = !is_any_ready && done == Done::default() && host.pending() > 0;
        // With slow starts most rounds only wait, and need no counting.
        if let Some(last) = trace.last().filter(|last| is_waiting && last.back == back) {
            trace.push(Round { round, created: 0, removed: 0, ..*last });
            continue;
        }
        trace.push(Round { round, back, ..counted(&host, &old, &new, done) });
        if host.of(from) == 0 && host.serving() == to.count {
            break;
        }
        if done == Done::default() && host.pending() == 0 {
            is_stuck = true;
            break;
        }
    }
    Run { is_stuck, ..summed(setting, trace) }
}

fn counted(host: &Host, old: &Goal, new: &Goal, Done { created, removed }: Done) -> Round {
    let (ready, old_ready) = (host.serving(), host.serving_of(old));
    Round {
        created,
        removed,
        old: host.of(old),
        new: host.of(new),
        ready,
        old_ready,
        new_ready: ready - old_ready,
        ..Round::default()
    }
}

fn summed(setting: &Setting, trace: Vec<Round>) -> Run {
    let rounds =
        |is_counted: &dyn Fn(&Round) -> bool| trace.iter().filter(|r| is_counted(r)).count() as u32;
    let most = |count: fn(&Round) -> u32| trace.iter().map(count).fold(setting.old, u32::max);
    let back_rounds = Some(rounds(&|r| r.back)).filter(|rounds| *rounds > 0);
    let created_forward = trace.iter().filter(|r| !r.back).map(|r| r.created).sum();
    Run {
        rounds: trace.len() as u32,
        below_capacity_rounds: rounds(&|r| {
            r.ready < if r.back { setting.old } else { setting.new }
        }),
        peak: most(|r| r.old + r.new),
        momentary_peak: most(|r| r.old + r.new + r.removed),
        lowest: trace.iter().map(|r| r.ready).fold(setting.old, u32::min),
        created: trace.iter().map(|r| r.created).sum(),
        removed: trace.iter().map(|r| r.removed).sum(),
        forward_rounds: rounds(&|r| !r.back),
        back_rounds,
        wasted: if back_rounds.is_some() { created_forward } else { 0 },
        some_old_rounds: rounds(&|r| !r.back && r.old > 0),
        all_old_rounds: rounds(&|r| !r.back && r.old > 0 && r.old == setting.old),
        is_stuck: false,
        trace,
    }
}
