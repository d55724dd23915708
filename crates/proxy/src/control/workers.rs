//! Starts a worker thread for each core, assigns clients to them, and retires them.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::num::NonZero;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::http::{AcceptedConnection, serve_connection};
use crate::message::{BUFFER_LIMITS, Storage};
use crate::routing::{Entrypoint, Routing};
use crate::stream::{self, GatewayCall};
use crate::telemetry::AccessLog;
use crate::upstream::Pool;
use crate::worker::{ClientGuard, ConnectionCounts, Connections, Worker, WorkerStatus};

enum Task {
    Serve(AcceptedConnection),
    Connect(GatewayCall, ClientGuard),
    Ping(oneshot::Sender<()>),
}

/// The threads end when this is dropped.
pub struct Workers(Vec<(mpsc::UnboundedSender<Task>, Arc<WorkerStatus>)>);

/// A worker that already counts a client, whose connection is yet to be dispatched.
pub struct Reservation<'a>(Option<(&'a mpsc::UnboundedSender<Task>, ClientGuard)>);

impl Reservation<'_> {
    pub fn dispatch(self, stream: TcpStream, remote: SocketAddr, entrypoint: Entrypoint) {
        if let Some((sender, guard)) = self.0 {
            let _ =
                sender.send(Task::Serve(AcceptedConnection { stream, remote, entrypoint, guard }));
        }
    }

    pub fn connect(self, call: GatewayCall) {
        if let Some((sender, guard)) = self.0 {
            let _ = sender.send(Task::Connect(call, guard));
        }
    }
}

impl Workers {
    /// Large bodies are buffered in `folder`.
    pub fn start(routing: &Arc<Routing>, log: &AccessLog, folder: &Path) -> io::Result<Self> {
        let storage = Storage::new(folder.to_owned(), BUFFER_LIMITS)?;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (counts, max_clients) =
            (Arc::<ConnectionCounts>::default(), files_for_clients() / cores);
        let start_one = |index| {
            let (sender, incoming) = mpsc::unbounded_channel();
            let status = Arc::<WorkerStatus>::default();
            let (routing, own_status) = (routing.clone(), status.clone());
            let (counts, log, storage) = (counts.clone(), log.clone(), storage.clone());
            crate::thread::spawn(format!("proxy-{index}"), async move || {
                let pool = Pool::new(own_status.closing.clone());
                let connections = Rc::new(Connections::new(counts, max_clients));
                let worker =
                    Worker { routing, pool, connections, log, storage, status: own_status };
                work(Rc::new(worker), incoming).await;
            })?;
            Ok((sender, status))
        };
        (0..cores).map(start_one).collect::<io::Result<_>>().map(Self)
    }

    /// Reserves the worker that has the fewest clients.
    pub fn reserve(&self) -> Reservation<'_> {
        let least_busy = self.0.iter().min_by_key(|(_, status)| status.clients.load(SeqCst));
        Reservation(least_busy.map(|(sender, status)| (sender, status.add_client())))
    }

    /// Waits until each has answered, and so for ever if one hangs. False if one has ended.
    pub async fn answer(&self) -> bool {
        for (sender, _) in &self.0 {
            let (ping, answer) = oneshot::channel();
            if sender.send(Task::Ping(ping)).is_err() || answer.await.is_err() {
                return false;
            }
        }
        true
    }

    pub fn have_handed_over(&self) -> bool {
        self.0.iter().any(|(_, status)| status.has_handed_over())
    }

    /// From now on each response closes its connection, which moves the client to the new proxy.
    pub fn hand_over(&self) {
        for (_, status) in &self.0 {
            status.handed_over.store(true, SeqCst);
        }
    }

    /// After [`Self::hand_over`], waits until no client is left. An idle connection has `timeout`
    /// to send its last request, and that request has as long again.
    pub async fn retire(&self, timeout: Duration) {
        if tokio::time::timeout(timeout, self.emptied()).await.is_err() {
            for (_, status) in &self.0 {
                status.closes_idle.store(true, SeqCst);
            }
        }
        if tokio::time::timeout(timeout, self.emptied()).await.is_err() {
            for (_, status) in &self.0 {
                status.closing.cancel();
            }
            self.emptied().await;
        }
    }

    async fn emptied(&self) {
        for (_, status) in &self.0 {
            status.emptied().await;
        }
    }
}

/// The rest are kept for the apps, the control socket and the disk.
fn files_for_clients() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.unwrap_or(usize::MAX) / 4 * 3
}

async fn work(worker: Rc<Worker>, mut incoming: mpsc::UnboundedReceiver<Task>) {
    let mut changes = worker.routing.changes();
    spawn_local(worker.connections.clone().enforce_timeouts(worker.status.clone()));
    let pruner = worker.clone();
    spawn_local(async move {
        while changes.changed().await.is_ok() {
            pruner.pool.prune();
        }
    });
    while let Some(task) = incoming.recv().await {
        match task {
            Task::Ping(answer) => {
                let _ = answer.send(());
                continue;
            }
            Task::Serve(accepted) => spawn_local(serve_connection(worker.clone(), accepted)),
            Task::Connect(call, guard) => {
                spawn_local(stream::serve_gateway(worker.routing.clone(), call, guard))
            }
        };
    }
}
