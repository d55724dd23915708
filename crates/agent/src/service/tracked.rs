//! What the agent knows of one replica.

use std::time::Duration;

use cutover_plan::{Condition, ExitInfo, Moment, Replica, Traffic};
use cutover_protocol::Failure;
use cutover_runtime::{Address, Exit};
use cutover_spec::{ReplicaName, ReplicaSpec, RestartPolicy, Revision};
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use crate::probes::probe::ProbeResult;

/// An exit after a longer run is no part of a crash loop.
const STABLE_UPTIME: Duration = Duration::from_secs(10);

pub struct Tracked {
    /// The part that the planner sees.
    pub planned: Replica,
    /// A start or a removal is under way, so what the runtime says of it is not final.
    pub is_busy: bool,
    /// The start of its latest run, by the runtime's clock.
    pub run: Option<Timestamp>,
    /// When the agent last set out to start it.
    pub launched: Option<Moment>,
    running_since: Option<Moment>,
    pub address: Option<Address>,
    pub restarts: u32,
    pub last_check: Option<ProbeResult>,
    /// How its last run ended.
    pub exit: Option<Exit>,
    /// It is being stopped for a check that has failed.
    pub is_interrupted: bool,
    pub start_failure: Option<Failure>,
    pub removal_failure: Option<Failure>,
    pub probing: Option<AbortOnDropHandle<()>>,
    pub draining: Option<AbortOnDropHandle<()>>,
}

impl Tracked {
    pub fn new(name: ReplicaName, revision: Option<Revision>, index: u32) -> Self {
        let (condition, traffic) = (Condition::Creating, Traffic::Idle);
        Self {
            planned: Replica {
                name,
                revision,
                index,
                condition,
                traffic,
                removing: false,
                crashes: 0,
                is_condemned: false,
                ending: ExitInfo::default(),
            },
            is_busy: false,
            run: None,
            launched: None,
            running_since: None,
            address: None,
            restarts: 0,
            last_check: None,
            exit: None,
            is_interrupted: false,
            start_failure: None,
            removal_failure: None,
            probing: None,
            draining: None,
        }
    }

    pub fn is_in_run(&self, run: Timestamp, address: Option<Address>) -> bool {
        let is_watched =
            !matches!(self.planned.condition, Condition::Creating | Condition::Halting);
        is_watched
            && self.running_since.is_some()
            && (self.run, self.address) == (Some(run), address)
    }

    pub fn began(&mut self, run: Timestamp, address: Option<Address>, now: Moment) {
        self.restarts +=
            u32::from(self.run.is_some_and(|earlier| earlier != run) || self.exit.is_some());
        (self.run, self.running_since, self.address) = (Some(run), Some(now), address);
        (self.last_check, self.start_failure) = (None, None);
        self.planned.condition = Condition::Starting { since: now };
    }

    /// With no template, it is started again however it has ended.
    pub fn ended(&mut self, exit: Exit, template: Option<&ReplicaSpec>, now: Moment) {
        if self.planned.has_exited() {
            return;
        }
        // A halt is no crash: it counts against no gate, and causes no back-off.
        let was_halted = self.planned.condition == Condition::Halting;
        let was_stable =
            self.running_since.take().is_some_and(|since| now >= since + STABLE_UPTIME);
        (self.planned.crashes, self.planned.condition) = match was_halted {
            true => (0, Condition::Exited { at: Moment::ZERO }),
            false => (
                if was_stable { 1 } else { self.planned.crashes + 1 },
                Condition::Exited { at: now },
            ),
        };
        let restart = template.map_or(RestartPolicy::Always, |it| it.restart);
        let has_succeeded = !std::mem::take(&mut self.is_interrupted)
            && (exit.code, exit.sidecar) == (Some(0), None)
            && template.is_some_and(ReplicaSpec::can_succeed);
        // With no code it has not run, so nothing says that it is done.
        let is_final = !was_halted && exit.code.is_some() && !restart.follows(has_succeeded);
        self.planned.ending = ExitInfo { is_final, has_succeeded, lingers: exit.lingers };
        (self.exit, self.address, self.probing) = (Some(exit), None, None);
    }

    /// Three quick exits make a loop, and a run that lasts ends it.
    pub fn is_crash_looping(&self, now: Moment) -> bool {
        self.planned.crashes >= 3
            && self.running_since.is_none_or(|since| now < since + STABLE_UPTIME)
    }
}
