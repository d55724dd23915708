//! A thread for each core, and the count of their clients.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::num::NonZero;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::buffer::Storage;
use super::client;
use super::pool::Pool;
use super::roster::{self, Census, Roster};
use crate::routing::{Entrance, Routing};
use crate::seeing::AccessLog;

/// The threads end when this is dropped.
pub struct Workers(Vec<(mpsc::UnboundedSender<Arrival>, Arc<Status>)>);

/// What the control thread sees of one worker.
#[derive(Default)]
struct Status {
    clients: AtomicUsize,
    handed_over: AtomicBool,
    vacating: AtomicBool,
    emptied: Notify,
    closing: CancellationToken,
}

/// Counts a client from the moment that it is accepted, so that one that has yet to be read is
/// waited for too.
pub struct Presence(Arc<Status>);

impl Drop for Presence {
    fn drop(&mut self) {
        if self.0.clients.fetch_sub(1, SeqCst) == 1 && self.0.handed_over.load(SeqCst) {
            self.0.emptied.notify_waiters();
        }
    }
}

/// A place with a worker, for a client that is on its way.
pub struct Seat<'a>(Option<(&'a mpsc::UnboundedSender<Arrival>, Presence)>);

impl Seat<'_> {
    pub fn fill(self, stream: TcpStream, peer: SocketAddr, entrance: Entrance) {
        if let Some((sender, presence)) = self.0 {
            let _ = sender.send(Arrival { stream, peer, entrance, presence });
        }
    }
}

pub struct Arrival {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub entrance: Entrance,
    pub presence: Presence,
}

/// What the tasks of one thread share.
pub struct Worker {
    pub routing: Arc<Routing>,
    pub pool: Pool,
    pub roster: Rc<Roster>,
    pub log: AccessLog,
    pub storage: Arc<Storage>,
    status: Arc<Status>,
}

impl Worker {
    pub fn has_handed_over(&self) -> bool {
        self.status.handed_over.load(SeqCst)
    }

    /// Whether idle connections must go.
    pub fn is_vacating(&self) -> bool {
        self.status.vacating.load(SeqCst)
    }

    /// Cancelled when the remaining clients must go.
    pub fn closing(&self) -> &CancellationToken {
        &self.status.closing
    }
}

impl Workers {
    /// Large bodies are buffered in `folder`.
    pub fn start(routing: &Arc<Routing>, log: &AccessLog, folder: &Path) -> io::Result<Self> {
        let storage = Storage::new(folder.to_owned())?;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (census, room) = (Arc::<Census>::default(), files_for_clients() / cores);
        let start_one = |index| {
            let (sender, arrivals) = mpsc::unbounded_channel();
            let status = Arc::<Status>::default();
            let (started, outcome) = std::sync::mpsc::channel();
            let (routing, own_status) = (routing.clone(), status.clone());
            let (census, log, storage) = (census.clone(), log.clone(), storage.clone());
            std::thread::Builder::new().name(format!("proxy-{index}")).spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build_local(Default::default())
                {
                    Ok(runtime) => {
                        let _ = started.send(Ok(()));
                        let worker = Worker {
                            routing,
                            pool: Pool::new(own_status.closing.clone()),
                            roster: Rc::new(Roster::new(census, room)),
                            log,
                            storage,
                            status: own_status,
                        };
                        runtime.block_on(work(Rc::new(worker), arrivals));
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
            outcome.recv().map_err(io::Error::other)??;
            Ok((sender, status))
        };
        (0..cores).map(start_one).collect::<io::Result<_>>().map(Self)
    }

    /// Counts a client with the worker that has the fewest.
    pub fn seat(&self) -> Seat<'_> {
        let least_busy = self.0.iter().min_by_key(|(_, status)| status.clients.load(SeqCst));
        Seat(least_busy.map(|(sender, status)| {
            status.clients.fetch_add(1, SeqCst);
            (sender, Presence(status.clone()))
        }))
    }

    pub fn have_handed_over(&self) -> bool {
        self.0.iter().any(|(_, status)| status.handed_over.load(SeqCst))
    }

    /// From now on every answer ends its connection, which moves the client to the other proxy.
    pub fn hand_over(&self) {
        for (_, status) in &self.0 {
            status.handed_over.store(true, SeqCst);
        }
    }

    /// After [`Self::hand_over`], waits until no client is left. An idle connection has `timeout` to
    /// bring its last request, and that request has as long again.
    pub async fn retire(&self, timeout: Duration) {
        if tokio::time::timeout(timeout, self.emptied()).await.is_err() {
            for (_, status) in &self.0 {
                status.vacating.store(true, SeqCst);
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
            loop {
                let emptied = status.emptied.notified();
                if status.clients.load(SeqCst) == 0 {
                    break;
                }
                emptied.await;
            }
        }
    }
}

/// The rest are kept for the apps, the control socket and the disk.
fn files_for_clients() -> usize {
    let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    limit.unwrap_or(usize::MAX) / 4 * 3
}

async fn work(worker: Rc<Worker>, mut arrivals: mpsc::UnboundedReceiver<Arrival>) {
    let mut changes = worker.routing.changes();
    spawn_local(roster::go_round(worker.clone()));
    let pruner = worker.clone();
    spawn_local(async move {
        while changes.changed().await.is_ok() {
            pruner.pool.prune();
        }
    });
    while let Some(arrival) = arrivals.recv().await {
        spawn_local(client::serve(worker.clone(), arrival));
    }
}
