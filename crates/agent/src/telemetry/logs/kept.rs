//! Keeps one reader for each container of a service, and lets the agent wait for them.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_logs::Source;
use cutover_protocol::Failure;
use cutover_runtime::LogSpan;
use cutover_spec::{Redactor, ReplicaName, Secret, ServiceName};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::collector::{Collector, thread};
use super::containers;
use super::probe_log::ProbeLog;
use super::reader::{Assignment, Progress, Reader};
use crate::locked;
use crate::service::{Dependencies, Service};
use crate::state::ServiceState;

/// How long a removal waits for the last lines, and a search for the latest.
const PATIENCE: Duration = Duration::from_secs(3);
const DELETE_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between two looks at the service's containers.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct ReaderHandle {
    assignment: watch::Sender<Assignment>,
    progress: watch::Receiver<Progress>,
}

impl ReaderHandle {
    fn request(&self) -> u64 {
        self.assignment.send_modify(|assignment| assignment.requests += 1);
        self.assignment.borrow().requests
    }
}

#[derive(Default)]
struct Readers {
    by_source: BTreeMap<Source, (ReaderHandle, AbortOnDropHandle<()>)>,
    /// By the name of the replica.
    probes: BTreeMap<ReplicaName, ProbeLog>,
    secrets: Vec<Secret>,
    redactor: Arc<Redactor>,
}

pub struct KeptLogs {
    pub(super) collector: Arc<Collector>,
    readers: Mutex<Readers>,
    _maintenance: AbortOnDropHandle<()>,
}

impl KeptLogs {
    pub fn new(name: &ServiceName, deps: &Dependencies) -> Self {
        let folder = deps.home.logs().join(name.to_string());
        let collector = Arc::new(Collector::new(folder, deps.runtime.clone(), deps.clock));
        let _maintenance = AbortOnDropHandle::new(thread().spawn(collector.clone().maintain()));
        Self { collector, readers: Mutex::default(), _maintenance }
    }

    pub fn probes_of(&self, replica: &ReplicaName) -> ProbeLog {
        locked(&self.readers).probes.entry(replica.clone()).or_default().clone()
    }

    pub(super) fn redactor(&self) -> Arc<Redactor> {
        locked(&self.readers).redactor.clone()
    }

    /// Starts, informs and ends readers, so that they match the state.
    fn review(&self, state: &ServiceState) {
        let limits = state.record.failure().is_none().then_some(state.record.settings.logs);
        *locked(&self.collector.limits) = limits;
        let mut readers = locked(&self.readers);
        let Readers { by_source, probes, secrets, redactor } = &mut *readers;
        if !state.secrets().eq(secrets.iter()) {
            (*secrets, *redactor) =
                (state.secrets().cloned().collect(), Arc::new(state.redactor()));
        }
        probes.retain(|name, _| state.replicas.get(name).is_some());
        let mut before = std::mem::take(by_source);
        for container in containers::of(state) {
            let source = container.source.clone();
            let reader = before.remove(&source).unwrap_or_else(|| {
                let probes = probes.entry(container.owner.clone()).or_default().clone();
                let (container, redactor) = (container.clone(), redactor.clone());
                self.start(Assignment { container, redactor, requests: 0 }, probes)
            });
            reader.0.assignment.send_if_modified(|assignment| {
                // Other secrets are no reason to read again.
                assignment.redactor = redactor.clone();
                let has_changed = assignment.container != container;
                assignment.container = container;
                has_changed
            });
            by_source.insert(source, reader);
        }
    }

    fn start(&self, first: Assignment, probes: ProbeLog) -> (ReaderHandle, AbortOnDropHandle<()>) {
        let (assignment, assigned) = watch::channel(first);
        let (report, progress) = watch::channel(Progress::default());
        let reader = Reader::new(self.collector.clone(), assigned, report, probes);
        (
            ReaderHandle { assignment, progress },
            AbortOnDropHandle::new(thread().spawn(reader.run())),
        )
    }

    fn handles(&self) -> Vec<(Source, ReaderHandle)> {
        let readers = locked(&self.readers);
        readers.by_source.iter().map(|(source, own)| (source.clone(), own.0.clone())).collect()
    }

    /// Removes all that is kept.
    pub async fn delete(&self) -> io::Result<()> {
        locked(&self.readers).by_source.clear();
        let collector = self.collector.clone();
        let removal = thread().spawn(async move { collector.with_store(|store| store.delete()) });
        timeout(DELETE_TIMEOUT, removal).await??
    }
}

/// Follows the service's containers, for as long as the agent runs.
pub async fn collect(service: Arc<Service>) {
    let mut passes = service.passes();
    loop {
        service.kept_logs.review(&service.state());
        sleep(REVIEW_INTERVAL).await;
        if passes.changed().await.is_err() {
            return;
        }
    }
}

/// Waits until the store has what the containers have printed so far.
pub(super) async fn catch_up(service: &Service) {
    service.kept_logs.review(&service.state());
    let wait = |(source, mut reader): (Source, ReaderHandle)| async move {
        if reader.progress.borrow().is_flooded {
            return;
        }
        let last = service.deps.runtime.logs(&source.name, LogSpan::Last(1)).next().await;
        let time = last.map(|line| line.time);
        let has_it = |progress: &Progress| time.is_some_and(|time| progress.time >= time);
        let may_run = reader.assignment.borrow().container.may_run;
        // One that runs and has printed nothing would be waited for in vain.
        if has_it(&reader.progress.borrow()) || (time.is_none() && may_run) {
            return;
        }
        let request = reader.request();
        let is_done = |own: &Progress| has_it(own) || own.served >= request || own.is_flooded;
        reader.progress.wait_for(is_done).await.ok();
    };
    timeout(PATIENCE, join_all(service.kept_logs.handles().into_iter().map(wait))).await.ok();
}

/// Removes a replica or a job that has stopped, once its last lines are stored.
pub async fn remove_container(service: &Service, name: &ReplicaName) -> Result<(), Failure> {
    let logs = &service.kept_logs;
    logs.review(&service.state());
    let mut readers = logs.handles();
    readers.retain(|(_, reader)| reader.assignment.borrow().container.owner == *name);
    let (sources, readers): (Vec<_>, Vec<_>) = readers.into_iter().unzip();
    let read_to_end = |mut reader: ReaderHandle| async move {
        let request = reader.request();
        reader.progress.wait_for(|progress| progress.served >= request).await.ok();
    };
    timeout(PATIENCE, join_all(readers.into_iter().map(read_to_end))).await.ok();
    service.deps.runtime.remove(name).await?;
    let collector = logs.collector.clone();
    thread().spawn(async move {
        for source in sources {
            collector.with_store(|store| store.mark_removed(&source));
        }
    });
    Ok(())
}
