//! Runs one undo with its retries, and several in the right order.

use std::collections::BTreeMap;

use cutover_protocol::hooks::Undo;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::store::Claim;
use crate::outbox::Listener;
use crate::task;

/// Runs a claimed undo. One that fails stays stored, with the reason.
pub async fn run_claim(claim: &mut Claim, listener: Listener<'_>) -> Result<(), Failure> {
    let result = run_with_retries(&claim.record.undo, listener).await;
    claim.record.failure = result.as_ref().err().map(|failure| failure.message.clone());
    match result {
        Ok(()) => Ok(claim.remove()?),
        Err(failure) => {
            claim.save().ok();
            Err(Failure { code: Code::UndoFailed, ..failure })
        }
    }
}

async fn run_with_retries(undo: &Undo, listener: Listener<'_>) -> Result<(), Failure> {
    let never = CancellationToken::new();
    for _ in 0..undo.retries {
        match task::perform(&undo.task, listener, &never).await {
            Ok(_) => return Ok(()),
            Err(failure) => listener.note(format!("{failure}; trying again")).await,
        }
        tokio::time::sleep(undo.delay).await;
    }
    task::perform(&undo.task, listener, &never).await.map(drop)
}

/// Runs undos that are given oldest first. Hosts run concurrently, each from its newest undo to its
/// oldest. Undos of no host come last, because a batch's or a deploy's hooks enclose those of its
/// hosts.
pub async fn in_order<T, Running: Future>(
    undos: impl IntoIterator<Item = (Option<Host>, T)>,
    run: impl Fn(T) -> Running,
) -> Vec<Running::Output> {
    let mut by_host: BTreeMap<_, Vec<T>> = BTreeMap::new();
    for (host, undo) in undos {
        by_host.entry(host).or_default().push(undo);
    }
    let enclosing = by_host.remove(&None).unwrap_or_default();
    let mut results = join_all(by_host.into_values().map(|undos| newest_first(undos, &run))).await;
    results.push(newest_first(enclosing, &run).await);
    results.into_iter().flatten().collect()
}

async fn newest_first<T, Running: Future>(
    undos: Vec<T>,
    run: impl Fn(T) -> Running,
) -> Vec<Running::Output> {
    let mut results = Vec::new();
    for undo in undos.into_iter().rev() {
        results.push(run(undo).await);
    }
    results
}
