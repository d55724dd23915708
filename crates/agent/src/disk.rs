//! Writes state files in order, off the thread that probes replicas and renews leases.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

const WRITE_TIMEOUT: Duration = Duration::from_secs(90);

/// The result of a write that is queued.
pub type Pending<T> = BoxFuture<'static, io::Result<T>>;

#[derive(Clone)]
pub struct Disk {
    queue: mpsc::UnboundedSender<Box<dyn FnOnce() + Send>>,
}

impl Disk {
    pub fn start() -> Self {
        let (queue, mut writes) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(write) = writes.recv().await {
                tokio::task::spawn_blocking(write).await.ok();
            }
        });
        Self { queue }
    }

    /// Queues `write` at once, after all earlier ones. It runs whether or not its result is awaited,
    /// and also after the wait for it has timed out.
    pub fn run<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Pending<T> {
        Box::pin(in_time(self.run_to_end(write)))
    }

    /// The same with no deadline, for a write whose true outcome must be known.
    pub fn run_to_end<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (done, result) = oneshot::channel();
        self.queue.send(Box::new(move || drop(done.send(write())))).ok();
        Box::pin(async { result.await.map_err(io::Error::other)? })
    }
}

/// Gives up a wait for the disk.
pub async fn in_time<T>(wait: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the state's disk does not answer");
    tokio::time::timeout(WRITE_TIMEOUT, wait).await.map_err(late)?
}
