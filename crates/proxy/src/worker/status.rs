//! Counts a worker's clients, and tells it the stage of its proxy's retirement.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct WorkerStatus {
    pub clients: AtomicUsize,
    /// The first stage: each response closes its connection, so the client moves to the new proxy.
    pub handed_over: AtomicBool,
    /// The second stage: idle connections are closed.
    pub closes_idle: AtomicBool,
    /// The last stage: all connections are closed.
    pub closing: CancellationToken,
    emptied: Notify,
}

impl WorkerStatus {
    pub fn has_handed_over(&self) -> bool {
        self.handed_over.load(SeqCst)
    }

    pub fn add_client(self: &Arc<Self>) -> ClientGuard {
        self.clients.fetch_add(1, SeqCst);
        ClientGuard(self.clone())
    }

    /// Waits until no client is left. Only a worker that has handed over wakes it.
    pub async fn emptied(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.clients.load(SeqCst) == 0 {
                return;
            }
            emptied.await;
        }
    }
}

/// Counts a client from when it is accepted, so that a retirement also waits for one not yet read.
pub struct ClientGuard(Arc<WorkerStatus>);

impl Drop for ClientGuard {
    fn drop(&mut self) {
        if self.0.clients.fetch_sub(1, SeqCst) == 1 && self.0.has_handed_over() {
            self.0.emptied.notify_waiters();
        }
    }
}
