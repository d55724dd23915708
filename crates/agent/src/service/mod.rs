//! One service on this host.
//!
//! Calls from a CLI change what is desired, and then wait. One loop, in `reconcile`, does all the
//! work, through the planner.

mod abroad;
mod alarm;
mod assets;
mod attempt;
mod change;
mod chronicle;
mod delete;
mod effects;
mod handout;
mod https;
mod ledger;
mod maintenance;
mod mounts;
mod narrator;
mod observe;
mod pause;
mod picture;
mod prepare;
mod preview;
mod reconcile;
mod replace;
mod routing;
mod rules;
mod schedule;
pub mod separation;
mod sequence;
mod share;
mod status;
mod step;
mod tidy;
mod tracked;
mod trial;
mod vigil;
mod visit;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cutover_plan::Moment;
use cutover_protocol::report::LogLine;
use cutover_runtime::{LogSpan, Runtime};
use cutover_spec::{ReplicaName, ServiceName};
use cutover_state::StateDir;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use tokio::sync::{Notify, broadcast, watch};
use tokio::time::Instant;

use self::alarm::Alarm;
use self::chronicle::Chronicle;
use self::picture::Picture;
use crate::acme::Certificates;
use crate::locked;
use crate::peers::Peers;
use crate::proxy::Gateways;
use crate::proxy::Proxies;
use crate::telemetry::events::EventLog;

#[derive(Clone)]
pub struct Surroundings {
    pub home: StateDir,
    pub runtime: Arc<dyn Runtime>,
    pub proxies: Arc<Proxies>,
    pub gateways: Arc<Gateways>,
    pub certificates: Arc<Certificates>,
    pub peers: Arc<Peers>,
    pub events: EventLog,
    /// The planner's time counts from here.
    pub epoch: Instant,
}

pub struct Service {
    pub name: ServiceName,
    around: Surroundings,
    events: EventLog,
    picture: Mutex<Picture>,
    chronicle: Mutex<Chronicle>,
    alarm: Mutex<Alarm>,
    /// Wakes the loop.
    changed: Notify,
    /// Ticks after each pass of the loop.
    passes: watch::Sender<()>,
    /// Keeps the release of images from overtaking the pin of a new one.
    images: tokio::sync::Mutex<()>,
    /// Keeps replicas that start together from creating or holding the same volumes twice.
    mounts_turn: tokio::sync::Mutex<()>,
    /// Held by a call for as long as its step runs.
    step_turn: tokio::sync::Mutex<()>,
    /// Keeps the removal of one step from overtaking the start of the next.
    step_files: tokio::sync::Mutex<()>,
    step_lines: broadcast::Sender<String>,
}

impl Service {
    pub fn load(name: ServiceName, around: Surroundings) -> Arc<Self> {
        let events = around.events.of(&name);
        let mut picture = Picture::load(
            name.clone(),
            around.home.services().join(format!("{name}.json")),
            events.clone(),
        );
        picture.abroad = around.peers.endpoints(&name);
        Arc::new(Self {
            name,
            around,
            events,
            picture: Mutex::new(picture),
            chronicle: Mutex::default(),
            alarm: Mutex::default(),
            changed: Notify::new(),
            passes: watch::Sender::new(()),
            images: tokio::sync::Mutex::new(()),
            mounts_turn: tokio::sync::Mutex::new(()),
            step_turn: tokio::sync::Mutex::new(()),
            step_files: tokio::sync::Mutex::new(()),
            step_lines: broadcast::Sender::new(256),
        })
    }

    fn now(&self) -> Moment {
        self.around.epoch.elapsed()
    }

    fn look(&self) -> MutexGuard<'_, Picture> {
        locked(&self.picture)
    }

    /// Changes the picture, and has the loop plan again.
    fn amend<T>(&self, change: impl FnOnce(&mut Picture) -> T) -> T {
        let mut picture = self.look();
        picture.is_planned = false;
        self.changed.notify_one();
        change(&mut picture)
    }

    /// Waits until the loop has seen every change so far and `test` gives a value, or for `patience`.
    async fn until<T>(
        &self,
        patience: Duration,
        mut test: impl FnMut(&Picture) -> Option<T>,
    ) -> Option<T> {
        let mut passes = self.passes.subscribe();
        let wait = async {
            loop {
                if let Some(value) =
                    Some(self.look()).filter(|it| it.is_planned).and_then(|it| test(&it))
                {
                    return Some(value);
                }
                passes.changed().await.ok()?;
            }
        };
        tokio::time::timeout(patience, wait).await.ok().flatten()
    }

    /// Has the loop ask the runtime about these replicas.
    pub fn suspect(&self, names: impl IntoIterator<Item = ReplicaName>) {
        self.amend(|picture| picture.suspects.extend(names));
    }

    pub fn resend_route(&self) {
        self.amend(|picture| picture.sent_route = None);
    }

    pub fn drain_timeout(&self) -> Option<Duration> {
        Some(self.look().ledger.current()?.template.proxy.as_ref()?.drain_timeout)
    }

    /// Each replica and job, with the start of its latest run.
    pub fn runs(&self) -> Vec<(ReplicaName, Option<Timestamp>)> {
        let picture = self.look();
        let job = picture.job.as_ref().map(|job| (self.job_name(), Some(job.started)));
        picture
            .replicas
            .iter()
            .map(|(name, tracked)| (name.clone(), tracked.run))
            .chain(job)
            .collect()
    }

    /// The same, with the sidecars and `init` containers of each replica.
    pub fn containers(&self) -> Vec<(ReplicaName, Option<Timestamp>)> {
        let mut all = self.runs();
        let picture = self.look();
        for (name, tracked) in &picture.replicas {
            let release = picture.release_of(tracked.planned.revision.as_ref());
            let parts = release.iter().flat_map(|it| it.template.extra_containers());
            all.extend(parts.map(|part| (part.name_in(name), tracked.run)));
        }
        all
    }

    pub fn secrets(&self) -> Vec<cutover_spec::Secret> {
        self.look().secrets().cloned().collect()
    }

    pub fn redactor(&self) -> cutover_spec::Redactor {
        self.look().redactor()
    }

    pub fn access_log(&self) -> [std::path::PathBuf; 2] {
        self.around.home.proxy().access_log(&self.name.to_string())
    }

    pub fn logs(&self, name: &ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
        let redactor = self.look().redactor();
        let lines = self.around.runtime.logs(name, span);
        lines.map(move |line| LogLine { text: redactor.apply(line.text), ..line }).boxed()
    }
}
