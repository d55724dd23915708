//! Owns a service's log store, and the thread on which all services' output is collected.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use cutover_logs::Store;
use cutover_runtime::Runtime;
use cutover_spec::LogLimits;
use jiff::Timestamp;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

use crate::locked;

/// Lines wait this long to be written together. If the agent dies meanwhile, the engine still has them.
const WRITE_INTERVAL: Duration = Duration::from_secs(30);

/// Where collecting runs. Tests stay on their own runtime, whose paused clock waits for no other thread.
pub fn thread() -> Handle {
    static THREAD: LazyLock<Option<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build().ok()?;
        let handle = runtime.handle().clone();
        let run = move || runtime.block_on(std::future::pending::<()>());
        std::thread::Builder::new().name("logs".into()).spawn(run).ok().map(|_| handle)
    });
    if cfg!(test) { Handle::current() } else { THREAD.clone().unwrap_or_else(Handle::current) }
}

pub struct Collector {
    pub runtime: Arc<dyn Runtime>,
    pub clock: fn() -> Timestamp,
    /// None while the service's record is not read.
    pub limits: Mutex<Option<LogLimits>>,
    /// Ticks when lines were added.
    pub added: watch::Sender<()>,
    folder: PathBuf,
    store: Mutex<Option<Store>>,
}

impl Collector {
    pub fn new(folder: PathBuf, runtime: Arc<dyn Runtime>, clock: fn() -> Timestamp) -> Self {
        let (limits, store) = Default::default();
        Self { runtime, clock, limits, added: watch::Sender::new(()), folder, store }
    }

    /// It may wait for the disk, so the agent's thread must not call it.
    pub fn with_store<T>(&self, work: impl FnOnce(&mut Store) -> T) -> T {
        let mut store = locked(&self.store);
        let store = store.get_or_insert_with(|| Store::open(self.folder.clone()));
        store.limits = *locked(&self.limits);
        work(store)
    }

    pub async fn maintain(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WRITE_INTERVAL).await;
            self.with_store(|store| store.maintain((self.clock)()));
        }
    }
}
