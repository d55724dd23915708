//! Handles the signals that stop a runner, and keeps its commands from inheriting ignored ones.

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};

/// Takes effect at once. The future ends at the first signal, and later ones do nothing.
pub fn termination() -> impl Future<Output = ()> {
    let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt()];
    let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
    async move {
        if signals.is_empty() {
            return std::future::pending().await;
        }
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// A child inherits an ignored signal, but not a handler. So each gets one that does nothing.
pub fn handle_ignored() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    for number in (1..=64).filter(|number| ignored & (1 << (number - 1)) != 0) {
        signal(SignalKind::from_raw(number)).ok();
    }
}
