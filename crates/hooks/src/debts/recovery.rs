//! Paying what other runners have left.

use std::path::Path;
use std::time::Duration;

use cutover_protocol::runner::{PendingUndo, RecoverUndos, Work};
use cutover_protocol::{Code, Failure};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ledger::{Attempt, Claim, Id, Ledger, Record};
use super::payment;
use crate::outbox::Audience;

/// Time for a runner to notice that its CLI has gone, and to pay.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// `ending` stops the wait for other runners, and never a payment.
pub async fn recover(
    ledger: &Ledger,
    call: &RecoverUndos,
    own: &[Id],
    ending: &CancellationToken,
) -> Result<Vec<PendingUndo>, Failure> {
    let deadline = Instant::now() + PATIENCE;
    let mut claims = Vec::new();
    for (id, record) in ledger.records()? {
        let is_meant = record.debt.service == call.service
            && record.debt.host.as_ref().is_none_or(|host| call.hosts.contains(host));
        if !is_meant || own.contains(&id) {
            continue;
        }
        loop {
            match id.try_claim()? {
                Attempt::Claimed(claim) => break claims.push(*claim),
                Attempt::Paid => break,
                Attempt::Attended if ending.is_cancelled() || Instant::now() > deadline => {
                    return Err(still_attended(&record));
                }
                Attempt::Attended => sleep(POLL_INTERVAL).await,
            }
        }
    }
    Ok(pay_all(claims, &call.undos).await)
}

fn still_attended(record: &Record) -> Failure {
    let Record { debt, since, .. } = record;
    let host = debt.host.as_ref().map(|host| format!(" for {host}")).unwrap_or_default();
    let message =
        format!("another command has yet to undo `{}`{host}, since {since:.0}", debt.step);
    Failure::new(Code::Locked, message).hint("let it end, then run the command again")
}

async fn pay_all(claims: Vec<Claim>, undos: &[String]) -> Vec<PendingUndo> {
    let claims = claims.into_iter().map(|claim| (claim.record.debt.host.clone(), claim));
    payment::in_order(claims, |mut claim: Claim| async move {
        let is_obsolete =
            matches!(&claim.record.debt.task.work, Work::Run(it) if !undos.contains(it));
        if payment::pay(&mut claim, Audience::Nobody).await.is_err() && is_obsolete {
            claim.strike_out().ok();
        }
        claim.record.summary(false)
    })
    .await
}

/// Tries for a while to pay the debts that no runner attends to, then removes the folder.
pub async fn wind_up(folder: &Path) -> Result<(), Failure> {
    let mut orphans = Vec::new();
    for id in Ledger::new(folder).ids()? {
        if let Ok(Attempt::Claimed(claim)) = id.try_claim() {
            orphans.push(*claim);
        }
    }
    crate::signals::handle_ignored();
    timeout(PATIENCE, pay_all(orphans, &[])).await.ok();
    match fs_err::remove_dir_all(folder) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
