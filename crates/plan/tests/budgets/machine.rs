//! A host on which everything takes its time, a second a tick.

use std::collections::BTreeMap;
use std::time::Duration;

use cutover_plan::{Action, Condition, FailureStreak, Moment, Observed, Plan, Replica, Traffic};
use cutover_spec::{ReplicaName, Revision};

use crate::checker::Pass;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Crash,
    Vanish,
    /// It fails its check from now on.
    Hang,
}

#[derive(Default)]
pub struct Machine {
    pub observed: Observed,
    pub now: Moment,
    /// No replica of another revision gets ready any more.
    pub only_starts: Option<Revision>,
    /// The seconds that each start, drain or stop takes, in turn and over again.
    delays: Vec<u64>,
    delays_used: usize,
    ready_at: BTreeMap<ReplicaName, Moment>,
    left_at: BTreeMap<ReplicaName, Moment>,
}

impl Machine {
    pub fn new(delays: Vec<u64>) -> Self {
        Self { delays, ..Self::default() }
    }

    pub fn suffer(&mut self, fault: Fault, pick: usize) {
        let replicas = &mut self.observed.replicas;
        let Some(at) = pick.checked_rem(replicas.len()) else { return };
        let replica = &mut replicas[at];
        match fault {
            Fault::Vanish => drop(replicas.remove(at)),
            Fault::Crash => {
                replica.condition = Condition::Exited { at: self.now };
                replica.crashes += 1;
            }
            Fault::Hang if replica.is_ready() => {
                replica.condition = Condition::Unready { since: self.now };
            }
            Fault::Hang => {}
        }
    }

    pub fn tick(&mut self) {
        self.now += Duration::from_secs(1);
        let now = self.now;
        self.observed.replicas.retain(|it| !it.removing || self.left_at[&it.name] > now);
        for replica in &mut self.observed.replicas {
            let can_start = self.only_starts.is_none() || self.only_starts == replica.revision;
            match replica.condition {
                Condition::Creating => replica.condition = Condition::Starting { since: now },
                Condition::Starting { .. } if can_start && self.ready_at[&replica.name] <= now => {
                    replica.condition = Condition::Ready { since: now };
                    self.observed.futile = None;
                }
                _ => {}
            }
            if replica.traffic == Traffic::Draining && self.left_at[&replica.name] <= now {
                replica.traffic = Traffic::Idle;
            }
        }
    }

    pub fn carry_out(&mut self, plan: &Plan) -> Pass {
        let serving_before = self.serving();
        for replica in &mut self.observed.replicas {
            if plan.route.contains(&replica.name) {
                assert!(!replica.removing && !replica.has_exited(), "{replica:?} cannot serve");
                replica.traffic = Traffic::Serving;
            } else if replica.traffic == Traffic::Serving {
                replica.traffic = Traffic::Left;
            }
        }
        plan.actions.iter().for_each(|action| self.act(action));
        let created = plan.actions.iter().any(|action| matches!(action, Action::Create { .. }));
        if created {
            let count = self.observed.futile.map_or(0, |futile| futile.count) + 1;
            self.observed.futile = Some(FailureStreak { count, last: self.now });
        }
        let running = self.running();
        let exited = self.observed.replicas.len() as u32 - running;
        Pass { created, running, exited, serving_before, serving_after: self.serving() }
    }

    fn act(&mut self, action: &Action) {
        let delay = self.delays[self.delays_used % self.delays.len()];
        self.delays_used += 1;
        let done_at = self.now + Duration::from_secs(delay);
        match action {
            Action::Create { name, revision, index } => {
                assert!(
                    self.observed.replicas.iter().all(|it| it.name != *name),
                    "{name} is taken"
                );
                self.ready_at.insert(name.clone(), done_at);
                self.observed.replicas.push(Replica {
                    name: name.clone(),
                    revision: Some(revision.clone()),
                    index: *index,
                    condition: Condition::Creating,
                    traffic: Traffic::Idle,
                    removing: false,
                    crashes: 0,
                    is_condemned: false,
                    ending: Default::default(),
                });
            }
            Action::Restart(name) => {
                self.ready_at.insert(name.clone(), done_at);
                self.replica(name).condition = Condition::Creating;
            }
            Action::Drain(name) => {
                assert_eq!(self.replica(name).traffic, Traffic::Left, "{name} is routed");
                self.left_at.insert(name.clone(), done_at);
                self.replica(name).traffic = Traffic::Draining;
            }
            Action::Remove(name) => {
                assert_eq!(self.replica(name).traffic, Traffic::Idle, "{name} is not drained");
                self.left_at.insert(name.clone(), done_at);
                self.replica(name).removing = true;
            }
            Action::Halt(name) => panic!("{name} is halted, but nothing is stopped"),
        }
    }

    fn replica(&mut self, name: &ReplicaName) -> &mut Replica {
        self.observed.replicas.iter_mut().find(|replica| replica.name == *name).unwrap()
    }

    fn running(&self) -> u32 {
        self.observed.replicas.iter().filter(|replica| !replica.has_exited()).count() as u32
    }

    pub fn serving(&self) -> u32 {
        let serves = |it: &&Replica| it.is_ready() && it.traffic == Traffic::Serving;
        self.observed.replicas.iter().filter(serves).count() as u32
    }
}
