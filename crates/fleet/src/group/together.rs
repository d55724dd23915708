//! Taking several members live, and committing all or none.
//!
//! A member with batches or steps commits as it goes, and is rolled back if a later one fails.

use std::collections::BTreeMap;

use cutover_protocol::Code;
use cutover_spec::{GroupFile, Secret};
use futures_util::future::{join_all, try_join_all};

use super::MemberOutcome;
use crate::agent_client::AgentClient;
use crate::hooks::{Crossing, Departure, Masks};
use crate::listed;
use crate::rollout::{PreparedRevision, Rollout};
use crate::{Error, HostFailure, SshBackend};

/// A failure, and the place of the member that it is of.
pub type Blame = (usize, Error);

pub struct Together<'a> {
    pub rollouts: &'a [Rollout<'a>],
    /// None for a member that is left alone.
    pub picks: Vec<Option<Vec<PreparedRevision>>>,
    pub fates: Vec<MemberOutcome>,
    /// Of the members with batches or steps, which have no `picks`.
    crossings: BTreeMap<usize, Crossing<'a>>,
    /// What went wrong in a member that is live all the same.
    blemish: Option<Blame>,
}

impl<'a> Together<'a> {
    pub fn new(rollouts: &'a [Rollout<'a>]) -> Self {
        Self {
            rollouts,
            picks: rollouts.iter().map(|_| None).collect(),
            fates: vec![MemberOutcome::Skipped; rollouts.len()],
            crossings: BTreeMap::new(),
            blemish: None,
        }
    }

    fn picked(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, &Rollout<'a>, &[PreparedRevision])> {
        let all = self.rollouts.iter().zip(&self.picks).enumerate();
        all.filter_map(|(at, (rollout, picks))| Some((at, rollout, picks.as_deref()?)))
    }

    /// Prepares the chosen members side by side, so that what can fail early fails before any starts.
    pub async fn prepare(
        &mut self,
        chosen: impl Iterator<Item = usize>,
        prepare: impl AsyncFn(usize) -> Result<Vec<PreparedRevision>, HostFailure>,
    ) -> Result<(), Blame> {
        let one = async |at| {
            prepare(at).await.map(|picks| (at, picks)).map_err(|failure| (at, Error::from(failure)))
        };
        for (at, picks) in try_join_all(chosen.map(one)).await? {
            self.picks[at] = Some(picks);
        }
        Ok(())
    }

    /// Gets the prepared members that have batches or steps ready to set out.
    pub async fn plot(
        &mut self,
        group: &'a GroupFile,
        clients: &[AgentClient],
        fetched: &[Secret],
        backend: &SshBackend,
    ) -> Result<(), Blame> {
        let files: Vec<_> = group.members.iter().map(|member| &member.service).collect();
        let masks = Masks::gather(clients, &files, fetched).await;
        for (at, member) in group.members.iter().enumerate() {
            let file = &member.service;
            if let Some(picks) = self.picks[at].take_if(|_| !file.strategy.is_plain()) {
                let (rollout, masks) = (self.rollouts[at].clone(), masks.clone());
                let (lost, vanguard) = Default::default();
                let departure = Departure { file, rollout, picks, lost, vanguard, masks };
                let crossing =
                    Crossing::begin(departure, backend).await.map_err(|error| (at, error))?;
                self.crossings.insert(at, crossing);
            }
        }
        Ok(())
    }

    pub async fn go_live(&mut self, wave: &[usize]) -> Result<(), Blame> {
        self.swap(wave).await?;
        for (at, crossing) in self.crossings.iter().filter(|(at, _)| wave.contains(at)) {
            match crossing.run().await {
                Err(error) if crossing.has_stopped() || !crossing.is_live_anywhere() => {
                    return Err((*at, error));
                }
                Err(error) if error.summary().code == Code::Mixed => {
                    self.blemish = Some((*at, error))
                }
                Err(error) => self.blemish = self.blemish.take().or(Some((*at, error))),
                Ok(_) => {}
            }
            self.fates[*at] = MemberOutcome::Applied;
        }
        Ok(())
    }

    /// Takes the plain members of one wave live. An accessory is committed at once, because it stays
    /// whatever becomes of the others.
    async fn swap(&mut self, wave: &[usize]) -> Result<(), Blame> {
        let members: Vec<_> = self.picked().filter(|(at, ..)| wave.contains(at)).collect();
        let fates: Vec<_> =
            members.iter().map(|(at, rollout, picks)| (*at, rollout.changes(picks))).collect();
        let one = async |(at, rollout, picks): (usize, &Rollout, &[PreparedRevision])| {
            rollout.go_live(picks).await.map_err(|error| (at, error))?;
            let committed = if rollout.service.is_accessory() {
                rollout.commit(picks).await.err()
            } else {
                None
            };
            committed.map_or(Ok(()), |error| Err((at, error)))
        };
        // A failure ends the wait for the other services, but an accessory is never left half started.
        let (accessories, services): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(_, it, _)| it.service.is_accessory());
        let (started, went) = tokio::join!(
            join_all(accessories.into_iter().map(one)),
            try_join_all(services.into_iter().map(one))
        );
        for (at, changes) in fates {
            let is_accessory = self.rollouts[at].service.is_accessory();
            self.picks[at].take_if(|_| is_accessory);
            self.fates[at] = if changes && !is_accessory {
                MemberOutcome::RolledBack
            } else {
                MemberOutcome::Applied
            };
        }
        let mut blames = started.into_iter().filter_map(Result::err).chain(went.err());
        let first = blames.next();
        blames.for_each(|(at, _)| self.fates[at] = MemberOutcome::Failed);
        first.map_or(Ok(()), Err)
    }

    /// Commits all if all are still well, and otherwise takes all back, the last first.
    pub async fn end(&mut self, went: Result<(), Blame>) -> Option<Error> {
        let confirm = async |(at, rollout, _): (usize, &Rollout, _)| {
            rollout.swap().await.map_err(|failure| (at, Error::from(failure)))
        };
        let confirmed = async {
            went?;
            try_join_all(self.picked().map(confirm)).await
        };
        let Err((culprit, cause)) = confirmed.await else {
            let blemish =
                self.blemish.take().inspect(|(at, _)| self.fates[*at] = MemberOutcome::Failed);
            return self.commit().await.or(blemish.map(|(_, error)| error));
        };

        let mut unsure = Vec::new();
        for (at, rollout) in self.rollouts.iter().enumerate().rev() {
            if let Some(crossing) = self.crossings.get(&at) {
                if self.fates[at] == MemberOutcome::Applied && crossing.has_changed() {
                    self.fates[at] = MemberOutcome::RolledBack;
                    unsure.extend(crossing.take_back().await);
                }
            // One that never started has nothing to undo, and no failure for its history.
            } else if at == culprit
                || matches!(self.fates[at], MemberOutcome::RolledBack | MemberOutcome::Failed)
            {
                let picks = self.picks[at].as_deref().unwrap_or_default();
                rollout.stop_new_replicas(picks, &cause.summary().message).await;
                unsure.extend(rollout.abort(&cause).await);
            }
        }
        self.fates[culprit] = MemberOutcome::Failed;
        Some(cause.unless_unsure(unsure))
    }

    async fn commit(&mut self) -> Option<Error> {
        let commits = join_all(
            self.picked().map(async |(at, rollout, picks)| (at, rollout.commit(picks).await)),
        )
        .await;
        let (mut failed, mut failures) = (Vec::new(), Vec::new());
        for (at, outcome) in commits {
            self.fates[at] =
                if outcome.is_ok() { MemberOutcome::Applied } else { MemberOutcome::Failed };
            if let Err(error) = outcome {
                failed.push(&self.rollouts[at].service);
                failures.extend(error.hosts);
            }
        }
        (!failed.is_empty()).then(|| {
            Error::mixed(
                format!("the group is mixed: {} is not confirmed", listed(failed)),
                failures,
            )
        })
    }
}
