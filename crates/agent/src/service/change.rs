//! The steps of a change after `prepare`: stage, swap, and then commit or abort.

use std::time::Duration;

use cutover_plan::revision::RevisionStatus;
use cutover_plan::{Budget, Gate, Stage};
use cutover_protocol::agent::{self, Abort, Commit, Generation, Swap};
use cutover_protocol::report::{Action, HistoryEntry, Outcome};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::Revision;

use super::Service;
use super::attempt::{Attempt, Phase, time_to_leave};
use super::ledger::Release;
use super::narrator::{Narrator, names};
use super::picture::Picture;

/// How long the CLI is kept waiting for old replicas to go.
pub const LAST_DRAIN: Duration = Duration::from_secs(2);
/// Long enough for a proxy that has crashed to be back.
pub const SWAP_TIMEOUT: Duration = Duration::from_secs(15);

pub fn out_of_order() -> Failure {
    Failure::new(Code::Internal, "the steps of a change came out of order")
}

impl Picture {
    /// Goes back to the committed revision. That needs no disk.
    pub fn give_up(&mut self, outcome: Outcome, failure: Failure) {
        let Ok(entry) = self.attempt().map(|attempt| self.entry(attempt)) else { return };
        if self.is_staged() {
            self.return_settings = self.attempt.as_ref().map(|attempt| attempt.settings.clone());
            self.ledger
                .hold
                .take_if(|_| entry.intent.action == Action::Promote && outcome == Outcome::Failed);
        }
        self.record(entry, outcome, (outcome == Outcome::Failed).then(|| failure.message.clone()));
        self.attempt.iter_mut().for_each(|attempt| attempt.phase = Phase::Failed(failure.clone()));
    }

    fn end_attempt(&mut self, outcome: Outcome, reason: String) {
        self.give_up(outcome, Failure::new(Code::Internal, reason));
        self.is_untidy |= self.attempt.take().is_some();
    }

    /// The attempt, unless it has failed.
    pub fn attempt(&self) -> Result<&Attempt, Failure> {
        match &self.attempt {
            Some(Attempt { phase: Phase::Failed(failure), .. }) => Err(failure.clone()),
            other => other.as_ref().ok_or_else(out_of_order),
        }
    }

    fn serves_only(&self, revision: Option<&Revision>) -> bool {
        // With nothing deployed, replicas that no ledger knows are left serving.
        let is_due = |own: Option<&Revision>| {
            own == revision || (revision.is_none() && self.release_of(own).is_none())
        };
        self.route_failure.is_none()
            && self.serving().all(|it| is_due(it.planned.revision.as_ref()))
    }
}

impl Service {
    pub async fn stage(&self, call: agent::Stage, report: ProgressSink<'_>) -> Result<(), Failure> {
        let patience = self.amend(|picture| self.begin(picture, &call, report))?;
        let mut narrator = Narrator::default();
        let verdict = self.until(patience, |picture| {
            let attempt = match picture.attempt() {
                Ok(attempt) => attempt,
                Err(failure) => return Some(Err(failure)),
            };
            if call.vacates {
                let mut all = picture.replicas.values().map(|it| &it.planned);
                return all
                    .all(|it| it.is_down() || it.belongs_to(&call.revision))
                    .then_some(Ok(()));
            }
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
        report: ProgressSink<'_>,
    ) -> Result<Duration, Failure> {
        picture.check_turn(&call.turn)?;
        let attempt = picture.attempt()?;
        // A revision that is returned to keeps its name, though it takes the present certificate.
        let is_return =
            attempt.intent.action == Action::Rollback && attempt.release.revision == call.revision;
        let held = picture.held(Some(&attempt.release));
        if !is_return && held.iter().any(|held| held.revision == call.revision && !held.same_spec) {
            return Err(Failure::new(
                Code::Internal,
                format!("revision {} stands for another spec", call.revision),
            ));
        }
        let mut attempt = picture.attempt.take().ok_or_else(out_of_order)?;
        let patience = attempt.patience(&picture.ledger);
        let mut recorded = Ok(());
        attempt.budget = call.budget;
        attempt.has_vacated |= call.vacates;
        if std::mem::replace(&mut attempt.is_vacating, call.vacates)
            && let Phase::Staged { gate, .. } = &mut attempt.phase
        {
            *gate = Gate::Pending { ready: 0, wake_at: None };
        }
        if matches!(attempt.phase, Phase::Prepared) {
            (attempt.release.revision, attempt.release.sequence) =
                (call.revision.clone(), call.sequence);
            if !attempt.changes_nothing(&picture.ledger) {
                let entry = picture.entry(&attempt);
                picture.announce(&entry);
                // The spec is stored before a replica starts, so that any later agent can stop it properly.
                recorded = picture.write(|ledger| {
                    ledger.record(entry);
                    if ledger.release(&call.revision).is_none() {
                        ledger.releases.push(Release {
                            standing: RevisionStatus::Abandoned,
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
                let goal = picture.goal_under(&attempt.release, &attempt.settings);
                if replaces && call.budget.unwrap_or(goal.budget).allows_none(goal.count) {
                    report(Progress::StopsFirst { port: attempt.release.template.fixed_port() });
                }
            }
        }
        picture.attempt = Some(attempt);
        recorded.map(|()| patience)
    }

    pub async fn swap(&self, call: &Swap, report: ProgressSink<'_>) -> Result<(), Failure> {
        let was = self.amend(|picture| {
            picture.check_turn(&call.turn)?;
            picture.attempt()?;
            picture.attempt.iter_mut().for_each(|it| it.budget = call.budget.or(it.budget));
            match picture.attempt.as_mut().map(|attempt| &mut attempt.phase) {
                Some(Phase::Staged { stage, .. }) => Ok(std::mem::replace(stage, Stage::Serving)),
                _ => Err(out_of_order()),
            }
        })?;
        // Under a small budget the rest of the rollout happens here, replica by replica.
        let (goal, each) = {
            let picture = self.look();
            let attempt = picture.attempt()?;
            (picture.goal(&attempt.release), attempt.patience(&picture.ledger))
        };
        let is_gradual = !goal.budget.keeps_all(goal.count);
        let mut told = 0;
        let swapped = self.until(
            if is_gradual { each * goal.count.max(1) } else { SWAP_TIMEOUT },
            |picture| {
                let ready =
                    picture.serving().filter(|it| it.planned.belongs_to(&goal.revision)).count()
                        as u32;
                if is_gradual && ready < goal.count && ready != std::mem::replace(&mut told, ready)
                {
                    report(Progress::Rolling { ready, of: goal.count });
                }
                let refused =
                    picture.route_failure.clone().filter(|failure| failure.code != Code::ProxyDown);
                let attempt = match refused.map_or_else(|| picture.attempt(), Err) {
                    Ok(attempt) => attempt,
                    Err(failure) => return Some(Err(failure)),
                };
                let has_passed =
                    matches!(attempt.phase, Phase::Staged { gate: Gate::Passed { .. }, .. });
                (has_passed && picture.serves_only(Some(&attempt.release.revision))).then(|| {
                    let is_news = was == Stage::Gating && !attempt.keeps_revision(&picture.ledger);
                    if is_news && attempt.release.template.proxy.is_some() {
                        report(Progress::Swapped);
                    }
                    Ok(())
                })
            },
        );
        swapped.await.unwrap_or_else(|| {
            Err(self.look().obstacle().unwrap_or_else(|| {
                Failure::new(Code::GateFailed, "a new replica was lost after the gate")
            }))
        })
    }

    /// Lets another host have this one's part of the fleet's budget.
    pub async fn yield_budget(&self, turn: &Generation) -> Result<(), Failure> {
        let patience = self.amend(|picture| {
            picture.check_turn(turn)?;
            picture.attempt()?;
            picture.attempt.iter_mut().for_each(|it| it.budget = Some(Budget::start_first(0)));
            Ok::<_, Failure>(time_to_leave(&picture.ledger) + SWAP_TIMEOUT)
        })?;
        if self.leaving_after(patience).await.is_none() {
            return Ok(());
        }
        let stuck = || Failure::new(Code::Engine, "an old replica does not stop");
        Err(self.look().obstacle().unwrap_or_else(stuck))
    }

    pub async fn commit(&self, call: &Commit, report: ProgressSink<'_>) -> Result<(), Failure> {
        let (turn, mut last_drain) = (&call.turn, LAST_DRAIN);
        let had_old = self.amend(|picture| {
            if picture.attempt.is_none() && picture.ledger.generation == turn.generation {
                return Ok(false);
            }
            picture.check_turn(turn)?;
            let attempt = picture.attempt()?;
            if !matches!(attempt.phase, Phase::Staged { stage: Stage::Serving, .. }) {
                return Err(out_of_order());
            }
            let is_replacement = !attempt.keeps_revision(&picture.ledger)
                && attempt.release.replicas > 0
                && !self.name.is_accessory();
            let had_old =
                is_replacement || picture.replicas.len() > attempt.release.replicas as usize;
            if attempt.changes_nothing(&picture.ledger) {
                picture.ledger.generation += 1;
            } else {
                let entry = HistoryEntry {
                    outcome: Outcome::Succeeded,
                    startup: picture.startup(),
                    ..picture.entry(attempt)
                };
                // A return to the standby is meant to be instant, and is done once it is stored.
                if picture
                    .standby()
                    .is_some_and(|standby| standby.revision == attempt.release.revision)
                {
                    last_drain = Duration::ZERO;
                }
                let standby = attempt.standby_left(&picture.ledger);
                let (release, settings, left) = (
                    attempt.release.clone(),
                    attempt.settings.clone(),
                    attempt.standing_left(&picture.ledger),
                );
                let is_news = picture.ledger.current().is_none_or(|old| {
                    (&old.revision, old.replicas) != (&release.revision, release.replicas)
                });
                let previous =
                    picture.ledger.current().cloned().zip(Some(picture.ledger.settings.clone()));
                picture.write(|ledger| {
                    (ledger.settings, ledger.standby) = (settings, standby);
                    ledger.is_unfinished = call.has_sequel && (ledger.is_unfinished || is_news);
                    ledger.commit(release, left);
                    ledger.record(entry.clone());
                })?;
                picture.announce(&entry);
                (picture.previous, picture.is_untidy) = (previous, true);
            }
            picture.has_untold_rollback = picture
                .attempt
                .take()
                .is_some_and(|attempt| attempt.intent.action == Action::Rollback);
            (picture.return_settings, picture.is_behind) = (None, false);
            Ok(had_old)
        })?;
        if self.look().ledger.current().is_some_and(|current| current.is_stopped) {
            return self.halted(report).await;
        }
        if call.has_sequel {
            last_drain = time_to_leave(&self.look().ledger) + SWAP_TIMEOUT;
        }
        let leaving = self.leaving_after(last_drain).await;
        let mut picture = self.look();
        picture.has_untold_rollback = false;
        let (count, duration) =
            (picture.on_standby().count() as u32, picture.ledger.settings.policy.standby);
        let standby = (had_old && count > 0).then_some(Progress::OnStandby { count, duration });
        let stopped = (had_old && standby.is_none()).then_some(Progress::OldStopped);
        standby.into_iter().chain(leaving.or(stopped)).for_each(report);
        Ok(())
    }

    pub fn finish(&self) -> Result<(), Failure> {
        let mut picture = self.look();
        if picture.ledger.is_unfinished {
            picture.write(|ledger| ledger.is_unfinished = false)?;
        }
        Ok(())
    }

    /// A stop is done only when nothing runs.
    pub(super) async fn halted(&self, report: ProgressSink<'_>) -> Result<(), Failure> {
        let patience = time_to_leave(&self.look().ledger) + SWAP_TIMEOUT;
        let stopped = self
            .until(patience, |picture| {
                (picture.is_at_rest() && !picture.has_running_job()).then_some(())
            })
            .await;
        stopped.ok_or_else(|| {
            self.look().obstacle().unwrap_or_else(|| {
                Failure::new(Code::Engine, format!("{} does not stop", self.name))
            })
        })?;
        report(Progress::Halted);
        Ok(())
    }

    /// Waits for the replicas that are leaving, and tells of those that still are.
    pub(super) async fn leaving_after(&self, patience: Duration) -> Option<Progress> {
        let is_done = |picture: &Picture| {
            picture.leaving().iter().all(|it| it.removal_failure.is_some()).then_some(())
        };
        self.until(SWAP_TIMEOUT, |_| Some(())).await;
        self.until(patience, is_done).await;
        let picture = self.look();
        let replicas = names(&picture.leaving());
        (!replicas.is_empty()).then(|| Progress::OldLeaving {
            replicas,
            trouble: picture.obstacle().map(|it| it.message),
        })
    }

    pub async fn abort(&self, call: Abort, report: ProgressSink<'_>) -> Result<(), Failure> {
        if call.vacates {
            return self.stop_new_replicas(call).await;
        }
        let live = self.amend(|picture| {
            picture.check_turn(&call.turn)?;
            let staged = picture
                .attempt
                .as_ref()
                .filter(|attempt| !matches!(attempt.phase, Phase::Prepared));
            // Only where the budget let old replicas go must any come back.
            let live = staged.map(|attempt| {
                let goal = picture.goal_under(&attempt.release, &attempt.settings);
                if attempt.budget.unwrap_or(goal.budget).keeps_all(goal.count) {
                    0
                } else {
                    attempt.live_before
                }
            });
            picture.end_attempt(Outcome::Failed, call.reason);
            Ok::<_, Failure>(live)
        })?;
        self.cancel_step().await;
        match live {
            Some(live) => self.went_back(live, report).await,
            None => Ok(()),
        }
    }

    /// Gives the change up, and waits until none of its replicas runs.
    async fn stop_new_replicas(&self, call: Abort) -> Result<(), Failure> {
        let revision = {
            let picture = self.look();
            picture.check_turn(&call.turn)?;
            let Some(attempt) = &picture.attempt else { return Ok(()) };
            if matches!(attempt.phase, Phase::Prepared) || attempt.keeps_revision(&picture.ledger) {
                return Ok(());
            }
            attempt.release.revision.clone()
        };
        self.amend(|picture| {
            picture.give_up(Outcome::Failed, Failure::new(Code::Internal, call.reason))
        });
        let are_down = |picture: &Picture| {
            let mut replicas = picture.replicas.values().map(|tracked| &tracked.planned);
            // One that is being removed no longer belongs to its revision, but still runs it.
            replicas
                .all(|replica| replica.is_down() || replica.revision.as_ref() != Some(&revision))
                .then_some(())
        };
        let patience = time_to_leave(&self.look().ledger) + SWAP_TIMEOUT;
        let stopped = self.until(patience, are_down).await;
        stopped.ok_or_else(|| Failure::new(Code::Engine, "a new replica does not stop"))
    }

    /// Waits until only the committed revision serves, with at least `live` replicas.
    pub(super) async fn went_back(
        &self,
        live: u32,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let (current, held_out, leaving) = {
            let picture = self.look();
            let held_out =
                picture.incoming().map_or(0, |held| picture.goal(held.release).budget.unavailable);
            (picture.current_goal(), held_out, time_to_leave(&picture.ledger))
        };
        let revision = current.as_ref().map(|goal| goal.revision.clone());
        let running = current.filter(|goal| !goal.is_stopped);
        let restarted =
            running.as_ref().map_or(0, |goal| live.min(goal.count.saturating_sub(held_out)))
                as usize;
        let each = leaving
            + running.map(|goal| goal.start_timeout + goal.proving_time).unwrap_or_default();
        let patience = each * restarted.max(1) as u32 + SWAP_TIMEOUT;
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
        report(Progress::WentBack {
            is_deployed: revision.is_some(),
            revision: revision.filter(|_| !self.name.is_accessory()),
        });
        Ok(())
    }

    /// The lease has ended.
    pub fn interrupt(&self) {
        self.dock().clear();
        self.amend(|picture| {
            self.post_return(picture);
            // A rollback that ends at its question about secrets has done nothing for the history.
            picture.attempt.take_if(|attempt| {
                attempt.intent.action == Action::Rollback
                    && matches!(attempt.phase, Phase::Prepared)
            });
            picture.end_attempt(Outcome::Interrupted, String::new());
            picture.pardon();
            (picture.is_paused, picture.is_withdrawn) = (false, false);
            picture.is_untidy |= picture.previous.take().is_some();
        });
        self.around.peers.review();
    }
}
