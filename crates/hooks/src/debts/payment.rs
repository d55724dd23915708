//! Paying one debt, and the order in which several are paid.

use std::collections::BTreeMap;

use cutover_protocol::runner::Undo;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::ledger::Claim;
use crate::outbox::Audience;
use crate::task;

/// A debt that fails stays stored, with the reason.
pub async fn pay(claim: &mut Claim, audience: Audience<'_>) -> Result<(), Failure> {
    let result = try_repeatedly(&claim.record.debt, audience).await;
    claim.record.failure = result.as_ref().err().map(|failure| failure.message.clone());
    match result {
        Ok(()) => Ok(claim.strike_out()?),
        Err(failure) => {
            claim.save().ok();
            Err(Failure { code: Code::UndoFailed, ..failure })
        }
    }
}

async fn try_repeatedly(debt: &Undo, audience: Audience<'_>) -> Result<(), Failure> {
    let never = CancellationToken::new();
    for _ in 0..debt.retries {
        match task::perform(&debt.task, audience, &never).await {
            Ok(_) => return Ok(()),
            Err(failure) => audience.remark(format!("{failure}; trying again")).await,
        }
        tokio::time::sleep(debt.delay).await;
    }
    task::perform(&debt.task, audience, &never).await.map(drop)
}

/// Takes debts with the oldest first. Hosts go side by side, each from its newest debt to its oldest.
/// Those of no host follow, since a batch or a deploy encloses its hosts' turns.
pub async fn in_order<T, Paying: Future>(
    debts: impl IntoIterator<Item = (Option<Host>, T)>,
    pay: impl Fn(T) -> Paying,
) -> Vec<Paying::Output> {
    let mut by_host: BTreeMap<_, Vec<T>> = BTreeMap::new();
    for (host, debt) in debts {
        by_host.entry(host).or_default().push(debt);
    }
    let enclosing = by_host.remove(&None).unwrap_or_default();
    let mut results = join_all(by_host.into_values().map(|debts| newest_first(debts, &pay))).await;
    results.push(newest_first(enclosing, &pay).await);
    results.into_iter().flatten().collect()
}

async fn newest_first<T, Paying: Future>(
    debts: Vec<T>,
    pay: impl Fn(T) -> Paying,
) -> Vec<Paying::Output> {
    let mut results = Vec::new();
    for debt in debts.into_iter().rev() {
        results.push(pay(debt).await);
    }
    results
}
