//! Replacing one replica at the operator's word, by the same rule that replaces a sick one.

use std::time::Duration;

use cutover_plan::Goal;
use cutover_protocol::agent::Replace;
use cutover_protocol::report::Outcome;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::ReplicaName;

use super::Service;
use super::attempt::time_to_leave;
use super::picture::Picture;
use super::tracked::Tracked;

impl Picture {
    pub fn pardon(&mut self) {
        self.replicas.values_mut().for_each(|tracked| tracked.planned.is_condemned = false);
    }

    fn of_goal<'a>(&'a self, goal: &'a Goal) -> impl Iterator<Item = &'a Tracked> {
        self.replicas.values().filter(|tracked| tracked.planned.belongs_to(&goal.revision))
    }
}

impl Service {
    /// The new replica comes first, under a spare index. It then gives way to one with the old name.
    pub async fn replace(&self, call: &Replace, report: ProgressSink<'_>) -> Result<(), Failure> {
        let (goal, entry, others, victim) = {
            let picture = self.look();
            picture.check_turn(&call.turn)?;
            let current = picture
                .ledger
                .current()
                .filter(|it| !it.is_stopped)
                .ok_or_else(|| self.not_running())?;
            let goal = picture.goal(current);
            // Where healing or an interrupted run left a gap, the spare that stands in for it goes.
            let is_gap = call.index <= goal.count
                && picture.of_goal(&goal).all(|it| it.planned.index != call.index);
            let spare = picture.of_goal(&goal).map(|it| it.planned.index).max().filter(|_| is_gap);
            let index = spare.unwrap_or(call.index);
            let victim = self.replica_at(&picture, Some(index))?;
            let others: Vec<_> = picture
                .of_goal(&goal)
                .map(|it| it.planned.index)
                .filter(|it| *it != index)
                .collect();
            (goal.clone(), current.entry(&self.name, &call.intent), others, victim)
        };
        let replaced = async {
            self.condemn(&goal, &victim).await?;
            let spare = self
                .look()
                .of_goal(&goal)
                .find(|it| !others.contains(&it.planned.index))
                .map(|it| it.planned.clone());
            match spare.filter(|spare| spare.index > call.index) {
                Some(spare) => self.condemn(&goal, &spare.name).await,
                None => Ok(()),
            }
        };
        report(Progress::Starting { count: 1 });
        let replaced = replaced.await;
        self.amend(|picture| {
            picture.pardon();
            let (outcome, reason) = match &replaced {
                Ok(()) => (Outcome::Succeeded, format!("only {victim}")),
                Err(failure) => (Outcome::Failed, failure.message.clone()),
            };
            picture.record(entry, outcome, Some(reason));
        });
        replaced.inspect(|()| report(Progress::GatePassed { targets: 1 }))
    }

    /// Waits until the replica has gone and the count is whole again.
    async fn condemn(&self, goal: &Goal, victim: &ReplicaName) -> Result<(), Failure> {
        let patience = self.amend(|picture| {
            picture.futile = None;
            picture
                .replicas
                .entry(victim.clone())
                .and_modify(|tracked| tracked.planned.is_condemned = true);
            time_to_leave(&picture.ledger)
                + goal.start_timeout
                + goal.proving_time
                + Duration::from_secs(10)
        });
        let mut last_word = None;
        let outcome = self.until(patience, |picture| {
            let newcomer = picture
                .replicas
                .values()
                .find(|it| !it.planned.is_ready() && !it.planned.is_condemned);
            let exit = newcomer
                .filter(|it| it.planned.has_exited())
                .and_then(|it| it.exit)
                .map(|exit| exit.to_string());
            last_word = exit
                .clone()
                .or(newcomer.and_then(|it| Some(it.last_check.as_ref()?.to_string())))
                .or(last_word.take());
            let stays = picture.replicas.get(victim).is_some_and(|it| it.planned.is_condemned);
            let is_leaving = picture.replicas.get(victim).is_some_and(|it| picture.is_leaving(it));
            let has_given_up = stays
                && !is_leaving
                && picture.of_goal(goal).count() <= goal.count as usize
                && picture.futile.is_some();
            let is_whole = !stays && picture.serving().count() >= goal.count as usize;
            (is_whole || has_given_up).then_some(is_whole)
        });
        match outcome.await {
            Some(true) => Ok(()),
            _ => Err(Failure::new(
                Code::GateFailed,
                format!("no replacement for {victim} became ready"),
            )
            .details(last_word)
            .hint("`cutover events` says what became of it")),
        }
    }
}
