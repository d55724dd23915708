//! Runs the undos that other runners have left behind.

use std::path::Path;
use std::time::Duration;

use cutover_protocol::hooks::{PendingUndo, RecoverUndos, Work};
use cutover_protocol::{Code, Failure};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::run;
use super::store::{Claim, ClaimAttempt, Record, UndoId, UndoStore};
use crate::outbox::Listener;

/// Time for a runner to notice that its CLI is gone, and to run its undos.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// `ending` stops the wait for other runners, but never a running undo.
pub async fn recover(
    store: &UndoStore,
    call: &RecoverUndos,
    own: &[UndoId],
    ending: &CancellationToken,
) -> Result<Vec<PendingUndo>, Failure> {
    let deadline = Instant::now() + RECOVERY_TIMEOUT;
    let mut claims = Vec::new();
    for (id, record) in store.records()? {
        let is_selected = record.undo.service == call.service
            && record.undo.host.as_ref().is_none_or(|host| call.hosts.contains(host));
        if !is_selected || own.contains(&id) {
            continue;
        }
        loop {
            match id.try_claim()? {
                ClaimAttempt::Claimed(claim) => break claims.push(*claim),
                ClaimAttempt::Done => break,
                ClaimAttempt::Busy if ending.is_cancelled() || Instant::now() > deadline => {
                    return Err(still_pending(&record));
                }
                ClaimAttempt::Busy => sleep(POLL_INTERVAL).await,
            }
        }
    }
    Ok(run_claimed(claims, &call.undos).await)
}

fn still_pending(record: &Record) -> Failure {
    let Record { undo, since, .. } = record;
    let host = undo.host.as_ref().map(|host| format!(" for {host}")).unwrap_or_default();
    let message =
        format!("another command has yet to undo `{}`{host}, since {since:.0}", undo.step);
    Failure::new(Code::Locked, message).hint("let it end, then run the command again")
}

async fn run_claimed(claims: Vec<Claim>, undos: &[String]) -> Vec<PendingUndo> {
    let claims = claims.into_iter().map(|claim| (claim.record.undo.host.clone(), claim));
    run::in_order(claims, |mut claim: Claim| async move {
        let is_obsolete =
            matches!(&claim.record.undo.task.work, Work::Run(script) if !undos.contains(script));
        if run::run_claim(&mut claim, Listener::Nobody).await.is_err() && is_obsolete {
            claim.remove().ok();
        }
        claim.record.summary(false)
    })
    .await
}

/// Tries for a while to run the undos that no runner has claimed, and then removes the folder.
pub async fn run_leftover_undos(folder: &Path) -> Result<(), Failure> {
    let mut orphans = Vec::new();
    for id in UndoStore::new(folder).ids()? {
        if let Ok(ClaimAttempt::Claimed(claim)) = id.try_claim() {
            orphans.push(*claim);
        }
    }
    crate::signals::handle_ignored();
    timeout(RECOVERY_TIMEOUT, run_claimed(orphans, &[])).await.ok();
    Ok(cutover_state::remove_dir(folder)?)
}
