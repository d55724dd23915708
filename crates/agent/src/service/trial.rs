//! Giving a gated revision a part of the traffic: for a verification, or as a hold that only a
//! preview token reaches.

use std::collections::BTreeMap;

use cutover_plan::tally::RequestStats;
use cutover_plan::{Gate, Stage};
use cutover_protocol::agent::{self, DiscardHold, Generation, Shift};
use cutover_protocol::report::{HistoryEntry, Outcome};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;
use cutover_spec::Revision;

use super::Service;
use super::attempt::Phase;
use super::change::{SWAP_TIMEOUT, out_of_order};
use super::ledger::Hold;

impl Service {
    pub async fn shift(&self, call: &Shift, report: ProgressSink<'_>) -> Result<(), Failure> {
        self.amend(|picture| {
            picture.check_turn(&call.turn)?;
            picture.attempt()?;
            picture.attempt.iter_mut().for_each(|attempt| attempt.split = Some(call.split));
            Ok::<_, Failure>(())
        })?;
        self.routed().await?;
        report(Progress::Shifted { share: call.split.share });
        Ok(())
    }

    pub async fn withdraw(&self, is_withdrawn: bool) -> Result<(), Failure> {
        self.amend(|picture| picture.is_withdrawn = is_withdrawn);
        self.routed().await
    }

    /// Waits until the proxy has the route that is now desired.
    async fn routed(&self) -> Result<(), Failure> {
        let routed =
            self.until(SWAP_TIMEOUT, |picture| picture.route_failure.is_none().then_some(())).await;
        routed.ok_or_else(|| {
            self.look()
                .obstacle()
                .unwrap_or_else(|| Failure::new(Code::ProxyDown, "the proxy does not answer"))
        })
    }

    /// Fails once a new replica has.
    pub async fn measure(
        &self,
        turn: &Generation,
    ) -> Result<BTreeMap<Revision, RequestStats>, Failure> {
        {
            let mut picture = self.look();
            picture.check_turn(turn)?;
            picture.attempt()?;
            let is_staged = picture.is_staged();
            picture.attempt.iter_mut().for_each(|attempt| attempt.is_judged = is_staged);
        }
        Ok(self.around.proxies.tallies(&self.name).await)
    }

    /// Stores the gated revision as held, so that it outlives the lease.
    pub async fn hold(&self, call: &agent::Hold, report: ProgressSink<'_>) -> Result<(), Failure> {
        self.amend(|picture| {
            if picture.attempt.is_none() && picture.ledger.generation == call.turn.generation {
                return Ok(());
            }
            picture.check_turn(&call.turn)?;
            let attempt = picture.attempt()?;
            if !matches!(
                attempt.phase,
                Phase::Staged { stage: Stage::Gating, gate: Gate::Passed { .. }, .. }
            ) {
                return Err(out_of_order());
            }
            let entry = HistoryEntry {
                outcome: Outcome::Held,
                startup: picture.startup(),
                ..picture.entry(attempt)
            };
            let hold = Hold {
                release: attempt.release.clone(),
                settings: attempt.settings.clone(),
                token: call.token.clone(),
            };
            let hold = Some(hold).filter(|_| !attempt.keeps_revision(&picture.ledger));
            picture.write(|ledger| {
                (ledger.generation, ledger.hold, ledger.standby) =
                    (ledger.generation + 1, hold, None);
                ledger.record(entry.clone());
            })?;
            picture.announce(&entry);
            (picture.attempt, picture.is_untidy) = (None, true);
            Ok(())
        })?;
        self.routed().await?;
        report(Progress::Held);
        Ok(())
    }

    /// Ends a hold without its revision.
    pub async fn discard(
        &self,
        call: &DiscardHold,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let live = self.amend(|picture| {
            picture.check_turn(&call.turn)?;
            let Some(hold) = picture.ledger.hold.clone() else { return Ok(None) };
            picture.write(|ledger| ledger.hold = None)?;
            picture.record(hold.release.entry(&self.name, &call.intent), Outcome::Succeeded, None);
            picture.is_untidy = true;
            let goal = picture.goal_under(&hold.release, &hold.settings);
            picture.return_settings = Some(hold.settings);
            Ok::<_, Failure>(Some(if goal.budget.unavailable == 0 { 0 } else { u32::MAX }))
        })?;
        match live {
            Some(live) => self.went_back(live, report).await,
            None => Ok(()),
        }
    }
}
