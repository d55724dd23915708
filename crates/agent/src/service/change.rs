//! The steps of a change after `prepare`: stage, swap, and then commit or abort.

use std::time::Duration;

use cutover_plan::revision::Standing;
use cutover_plan::{Condition, Gate, Stage, Wait};
use cutover_runtime::Report;
use cutover_spec::{ReplicaName, Revision};
use cutover_wire::agent::{self, Abort, Turn};
use cutover_wire::report::Outcome;
use cutover_wire::{Code, Failure, Progress};

use super::Service;
use super::attempt::{Attempt, Phase, time_to_leave};
use super::ledger::Release;
use super::picture::{Custody, Picture};
use super::tracked::Tracked;

/// How long the CLI is kept waiting for old replicas to go.
const LAST_DRAIN: Duration = Duration::from_secs(2);
/// Long enough for a proxy that has crashed to be back.
const SWAP_TIMEOUT: Duration = Duration::from_secs(15);

fn out_of_order() -> Failure {
    Failure::new(Code::Internal, "the steps of a change came out of order")
}

fn names(replicas: &[&Tracked]) -> Vec<ReplicaName> {
    replicas.iter().map(|tracked| tracked.planned.name.clone()).collect()
}

impl Picture {
    /// Goes back to the committed revision. That needs no disk, so a full one loses only the record.
    pub fn give_up(&mut self, outcome: Outcome, failure: Failure) {
        let Some(attempt) =
            self.attempt.as_mut().filter(|it| !matches!(it.phase, Phase::Failed(_)))
        else {
            return;
        };
        let entry =
            attempt.entry(outcome, (outcome == Outcome::Failed).then(|| failure.message.clone()));
        attempt.phase = Phase::Failed(failure);
        // A ledger that says "nothing should run" is not started over replicas that it never knew.
        if self.custody == Custody::Ours || self.replicas.is_empty() {
            self.ledger.record(entry);
            self.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
    }

    fn end_attempt(&mut self, outcome: Outcome, reason: String) {
        self.give_up(outcome, Failure::new(Code::Internal, reason));
        self.is_untidy |= self.attempt.take().is_some();
    }

    /// The attempt, unless it has failed.
    fn attempt(&self) -> Result<&Attempt, Failure> {
        match &self.attempt {
            Some(Attempt { phase: Phase::Failed(failure), .. }) => Err(failure.clone()),
            other => other.as_ref().ok_or_else(out_of_order),
        }
    }

    fn serves_only(&self, revision: Option<&Revision>) -> bool {
        self.route_failure.is_none()
            && self.serving().all(|it| it.planned.revision.as_ref() == revision)
    }

    /// Why nothing moves, as far as is known.
    fn obstacle(&self) -> Option<Failure> {
        let removal = self.replicas.values().find_map(|tracked| tracked.removal_failure.clone());
        self.route_failure.clone().or(self.runtime_failure.clone()).or(removal)
    }
}

impl Service {
    pub async fn stage(&self, call: agent::Stage, report: Report<'_>) -> Result<(), Failure> {
        let patience = self.amend(|picture| self.begin(picture, &call, report))?;
        let mut narrator = Narrator::default();
        let verdict = self.until(patience, |picture| {
            let attempt = match picture.attempt() {
                Ok(attempt) => attempt,
                Err(failure) => return Some(Err(failure)),
            };
            narrator.tell(picture, &attempt.release, report);
            let Phase::Staged { gate: Gate::Passed { ready }, .. } = attempt.phase else {
                return None;
            };
            if attempt.needs_gate(&picture.ledger) && ready > 0 {
                report(Progress::GatePassed { targets: ready });
            }
            Some(Ok(()))
        });
        verdict.await.unwrap_or_else(|| {
            let stuck = Failure::new(
                Code::GateFailed,
                format!("the new replicas had not started after {patience:?}"),
            );
            Err(stuck
                .details(self.look().obstacle().map(|it| it.message))
                .hint("`cutover status` shows what is in their way"))
        })
    }

    fn begin(
        &self,
        picture: &mut Picture,
        call: &agent::Stage,
        report: Report<'_>,
    ) -> Result<Duration, Failure> {
        picture.check_turn(&call.turn)?;
        let held = picture.held(Some(&picture.attempt()?.release));
        if held.iter().any(|held| held.revision == call.revision && !held.same_spec) {
            return Err(Failure::new(
                Code::Internal,
                format!("revision {} stands for another spec", call.revision),
            ));
        }
        let mut attempt = picture.attempt.take().ok_or_else(out_of_order)?;
        let patience = attempt.patience(&picture.ledger);
        let mut recorded = Ok(());
        if matches!(attempt.phase, Phase::Prepared) {
            (attempt.release.revision, attempt.release.sequence) =
                (call.revision.clone(), call.sequence);
            if !attempt.changes_nothing(&picture.ledger) {
                // The spec is stored before a replica starts, so that any later agent can stop it properly.
                recorded = picture.write(|ledger| {
                    ledger.record(attempt.entry(Outcome::Running, None));
                    if ledger.release(&call.revision).is_none() {
                        ledger.releases.push(Release {
                            standing: Standing::Abandoned,
                            ..attempt.release.clone()
                        });
                    }
                });
            }
            if recorded.is_ok() {
                let gate = Gate::Pending { ready: 0, wake_at: None };
                attempt.phase = Phase::Staged { began: self.now(), stage: Stage::Gating, gate };
                // The operator has asked, so no back-off is sat out.
                picture.replicas.values_mut().for_each(|tracked| tracked.planned.crashes = 0);
                let replaces =
                    picture.ledger.current().is_some() && !attempt.keeps_revision(&picture.ledger);
                if let Some(port) = attempt.release.template.fixed_port().filter(|_| replaces) {
                    report(Progress::StopsFirst { port });
                }
            }
        }
        picture.attempt = Some(attempt);
        recorded.map(|()| patience)
    }

    pub async fn swap(&self, turn: &Turn, report: Report<'_>) -> Result<(), Failure> {
        self.amend(|picture| {
            picture.check_turn(turn)?;
            picture.attempt()?;
            match picture.attempt.as_mut().map(|attempt| &mut attempt.phase) {
                Some(Phase::Staged { stage, .. }) => *stage = Stage::Serving,
                _ => return Err(out_of_order()),
            }
            Ok(())
        })?;
        let swapped = self.until(SWAP_TIMEOUT, |picture| {
            let refused =
                picture.route_failure.clone().filter(|failure| failure.code != Code::ProxyDown);
            let attempt = match refused.map_or_else(|| picture.attempt(), Err) {
                Ok(attempt) => attempt,
                Err(failure) => return Some(Err(failure)),
            };
            let has_passed =
                matches!(attempt.phase, Phase::Staged { gate: Gate::Passed { .. }, .. });
            (has_passed && picture.serves_only(Some(&attempt.release.revision))).then(|| {
                if attempt.release.template.proxy.is_some()
                    && !attempt.keeps_revision(&picture.ledger)
                {
                    report(Progress::Swapped);
                }
                Ok(())
            })
        });
        swapped.await.unwrap_or_else(|| {
            Err(self.look().obstacle().unwrap_or_else(|| {
                Failure::new(Code::GateFailed, "a new replica was lost after the gate")
            }))
        })
    }

    pub async fn commit(&self, turn: &Turn, report: Report<'_>) -> Result<(), Failure> {
        let had_old = self.amend(|picture| {
            if picture.attempt.is_none() && picture.ledger.generation == turn.generation {
                return Ok(false);
            }
            picture.check_turn(turn)?;
            let attempt = picture.attempt()?;
            if !matches!(attempt.phase, Phase::Staged { stage: Stage::Serving, .. }) {
                return Err(out_of_order());
            }
            let had_old = picture.replicas.len() > attempt.release.replicas as usize
                || !attempt.keeps_revision(&picture.ledger);
            if attempt.changes_nothing(&picture.ledger) {
                picture.ledger.generation += 1;
            } else {
                let goes_back = picture
                    .ledger
                    .current()
                    .is_some_and(|it| attempt.release.sequence < it.sequence);
                let left = if goes_back { Standing::RolledBack } else { Standing::Kept };
                let (entry, release) =
                    (attempt.entry(Outcome::Succeeded, None), attempt.release.clone());
                let settings = (attempt.keep, attempt.hosts.clone());
                picture.write(|ledger| {
                    (ledger.keep, ledger.hosts) = settings;
                    ledger.commit(release, left);
                    ledger.record(entry);
                })?;
                picture.is_untidy = true;
            }
            picture.attempt = None;
            Ok(had_old)
        })?;
        match self.leaving_after(LAST_DRAIN).await {
            Some(progress) => report(progress),
            None if had_old => report(Progress::OldStopped),
            None => {}
        }
        Ok(())
    }

    /// Waits for the replicas that are leaving, and tells of those that still are.
    async fn leaving_after(&self, patience: Duration) -> Option<Progress> {
        let is_done = |picture: &Picture| {
            picture.leaving().iter().all(|it| it.removal_failure.is_some()).then_some(())
        };
        self.until(patience, is_done).await;
        let picture = self.look();
        let replicas = names(&picture.leaving());
        (!replicas.is_empty()).then(|| Progress::OldLeaving {
            replicas,
            trouble: picture.obstacle().map(|it| it.message),
        })
    }

    pub async fn abort(&self, call: Abort, report: Report<'_>) -> Result<(), Failure> {
        let (was_staged, stopped_first, current, patience) = self.amend(|picture| {
            picture.check_turn(&call.turn)?;
            let staged = picture
                .attempt
                .as_ref()
                .filter(|attempt| !matches!(attempt.phase, Phase::Prepared));
            let was_staged = staged.is_some();
            let stopped_first = staged.is_some_and(|it| it.release.goal().budget.unavailable > 0);
            picture.end_attempt(Outcome::Failed, call.reason);
            let current = picture.ledger.current().map(Release::goal);
            let starting = current
                .as_ref()
                .map(|goal| goal.start_timeout + goal.proving_time)
                .unwrap_or_default();
            Ok::<_, Failure>((
                was_staged,
                stopped_first,
                current,
                time_to_leave(&picture.ledger) + starting + SWAP_TIMEOUT,
            ))
        })?;
        if !was_staged {
            return Ok(());
        }
        let revision = current.as_ref().map(|goal| goal.revision.clone());
        let restarted = current.filter(|_| stopped_first).map_or(0, |goal| goal.count as usize);
        let is_back = |picture: &Picture| {
            (picture.serves_only(revision.as_ref()) && picture.serving().count() >= restarted)
                .then_some(())
        };
        if self.until(patience, is_back).await.is_none() {
            return Err(Failure::new(Code::Degraded, "the old revision has not come back")
                .details(self.look().obstacle().map(|it| it.message))
                .hint("the agent keeps trying; `cutover status` shows how far it is"));
        }
        self.leaving_after(LAST_DRAIN).await;
        report(Progress::WentBack { revision });
        Ok(())
    }

    /// The lease has ended.
    pub fn interrupt(&self) {
        if self.look().attempt.is_some() {
            self.amend(|picture| picture.end_attempt(Outcome::Interrupted, String::new()));
        }
    }

    pub async fn delete(&self, turn: &Turn, report: Report<'_>) -> Result<(), Failure> {
        let patience = self.amend(|picture| {
            if picture.ledger.generation != turn.generation {
                picture.check_turn(turn)?;
                picture.write(|ledger| ledger.delete())?;
            }
            picture.attempt = None;
            Ok::<_, Failure>(time_to_leave(&picture.ledger) + Duration::from_secs(60))
        })?;
        if let Some(progress) = self.leaving_after(LAST_DRAIN).await {
            report(progress);
        }
        let is_gone = |picture: &Picture| {
            (picture.replicas.is_empty() && picture.route_failure.is_none()).then_some(())
        };
        if self.until(patience, is_gone).await.is_none() {
            let failure = self
                .look()
                .obstacle()
                .unwrap_or_else(|| Failure::new(Code::Engine, "a replica does not stop"));
            return Err(
                failure.or_hint("the agent keeps trying; `cutover status` shows what is left")
            );
        }
        self.tidy().await?;
        report(Progress::Deleted);
        Ok(())
    }
}

/// Tells each turn of a gate once.
#[derive(Default)]
struct Narrator {
    told_waiting: bool,
    told_starting: bool,
    told_running: bool,
}

impl Narrator {
    fn tell(&mut self, picture: &Picture, release: &Release, report: Report<'_>) {
        let is_blocked = picture.waits.iter().any(|wait| matches!(wait, Wait::Room { .. }));
        let leaving = names(&picture.leaving());
        if is_blocked && !leaving.is_empty() && !std::mem::replace(&mut self.told_waiting, true) {
            report(Progress::WaitingForRoom { leaving });
        }
        let mut own: Vec<_> = picture
            .replicas
            .values()
            .filter(|it| it.planned.belongs_to(&release.revision))
            .collect();
        own.sort_by_key(|tracked| tracked.planned.index);
        let creating =
            own.iter().filter(|it| it.planned.condition == Condition::Creating).count() as u32;
        if creating > 0 && !std::mem::replace(&mut self.told_starting, true) {
            report(Progress::Starting { count: creating });
        }
        let is_new = self.told_starting
            || picture.ledger.current().is_none_or(|it| it.revision != release.revision);
        let all_run = creating == 0 && own.len() >= release.replicas.max(1) as usize;
        if is_new && all_run && !std::mem::replace(&mut self.told_running, true) {
            report(Progress::Running { replicas: names(&own) });
        }
    }
}
