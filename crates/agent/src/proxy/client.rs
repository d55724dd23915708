//! Sends routes to the proxy, and keeps it running.
//!
//! After an upgrade the old proxy finishes its connections beside the new one. Until it has, every
//! change and every drain goes to both.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_plan::analysis::RequestStats;
use cutover_protocol::agent::ProxyHandover;
use cutover_protocol::proxy::{Description, Request, Route};
use cutover_protocol::{Code, Failure};
use cutover_runtime::Installation;
use cutover_spec::{ReplicaName, Revision, ServiceName};

use futures_util::future::join_all;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::RwLock;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::transport::Transport;
use crate::locked;

use crate::telemetry::events::{EventKind, EventLog};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Well within the time that a bridge gives the agent, which answers only after this.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a proxy of another build serves before this build's is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A proxy that leaves so many calls in a row unanswered has hung.
const MAX_MISSES: u32 = 3;
const MIN_RETIREMENT: Duration = Duration::from_secs(30);

pub struct Proxies {
    transport: Arc<dyn Transport>,
    build: String,
    installation: Arc<dyn Installation>,
    /// The build that accepts connections. It is locked for writing during a hand-over, so that no
    /// change falls between two proxies.
    active: RwLock<Result<String, Failure>>,
    handover: Mutex<ProxyHandover>,
}

impl Proxies {
    pub fn new(
        transport: Arc<dyn Transport>,
        build: String,
        installation: Arc<dyn Installation>,
    ) -> Self {
        let active = RwLock::new(Ok(build.clone()));
        Self { transport, build, installation, active, handover: Mutex::default() }
    }

    /// Whether a proxy of another build is here, as it is when this agent starts in an upgrade.
    pub fn has_other_build(&self) -> bool {
        self.transport.builds().iter().any(|build| *build != self.build)
    }

    /// As of the last election.
    pub fn handover(&self) -> ProxyHandover {
        locked(&self.handover).clone()
    }

    async fn call<T: DeserializeOwned>(
        &self,
        build: &str,
        request: &Request,
        limit: Duration,
    ) -> Result<T, Failure> {
        let down = |why: &str| Failure::new(Code::ProxyDown, why);
        let answer = timeout(limit, self.transport.call(build, request)).await;
        let answer = answer.map_err(|_| down("the proxy does not answer"))??;
        T::deserialize(answer).map_err(|_| down("the proxy's answer cannot be read"))
    }

    async fn describe(&self, build: &str) -> Option<Description> {
        self.call(build, &Request::Describe, CALL_TIMEOUT).await.ok()
    }

    /// Asks or tells every proxy. The answer is that of the active one.
    pub async fn send(&self, request: &Request) -> Result<(), Failure> {
        let active = self.active.read().await;
        let active = active.as_ref().map_err(Failure::clone)?;
        self.call::<IgnoredAny>(active, request, CALL_TIMEOUT).await?;
        for build in self.transport.builds().iter().filter(|build| *build != active) {
            self.call::<IgnoredAny>(build, request, CALL_TIMEOUT).await.ok();
        }
        Ok(())
    }

    /// Asks the active proxy alone.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Failure> {
        let active = self.active.read().await.clone()?;
        self.call(&active, request, CALL_TIMEOUT).await
    }

    /// What all proxies have counted. One that is down has counted nothing.
    pub async fn request_stats(&self, service: &ServiceName) -> BTreeMap<Revision, RequestStats> {
        let mut all = BTreeMap::<_, RequestStats>::new();
        for build in self.transport.builds() {
            let request = Request::GetRequestStats(service.clone());
            let counted = self.call::<BTreeMap<_, _>>(&build, &request, CALL_TIMEOUT).await;
            for (revision, stats) in counted.into_iter().flatten() {
                all.entry(revision).or_default().add(&stats);
            }
        }
        all
    }

    /// What all proxies have counted since the last time.
    pub async fn stats_delta(&self) -> BTreeMap<(ServiceName, Revision), RequestStats> {
        let mut all = BTreeMap::<_, RequestStats>::new();
        for build in self.transport.builds() {
            let grown = self.call::<Vec<_>>(&build, &Request::TakeStatsDelta, CALL_TIMEOUT).await;
            for (service, revision, stats) in grown.into_iter().flatten() {
                all.entry((service, revision)).or_default().add(&stats);
            }
        }
        all
    }

    /// A proxy that is down has nothing in flight.
    pub async fn drain(&self, replica: ReplicaName, timeout: Duration) {
        let request = Request::Drain { replica, timeout };
        let (builds, limit) = (self.transport.builds(), timeout + CALL_TIMEOUT);
        join_all(builds.iter().map(|build| self.call::<IgnoredAny>(build, &request, limit))).await;
    }

    /// Has this build's proxy serve, or failing that any other, and gives the routes that it has.
    pub async fn elect(&self) -> Vec<Route> {
        let mut active = self.active.write().await;
        let own = &self.build;
        let started = match self.describe(own).await {
            Some(_) => Ok(()),
            None => self.start().await,
        };
        for build in [own.clone()].into_iter().chain(self.transport.builds()) {
            if let Some(description) =
                self.describe(&build).await.filter(|proxy| !proxy.handed_over)
            {
                let handover = match started {
                    _ if build == *own => ProxyHandover::Current,
                    Ok(()) => ProxyHandover::Postponed,
                    Err(failure) => ProxyHandover::Failed(self.give_up(failure).await),
                };
                *locked(&self.handover) = handover;
                *active = Ok(build);
                return description.routes;
            }
        }
        *locked(&self.handover) = ProxyHandover::Current;
        let failure = started
            .err()
            .unwrap_or_else(|| Failure::new(Code::ProxyDown, "the proxy is being replaced"));
        tracing::warn!("{failure}");
        *active = Err(failure);
        Vec::new()
    }

    /// Removes this build's proxy, or the engine would restart it until it took over unannounced.
    async fn give_up(&self, failure: Failure) -> Failure {
        let log = self.installation.proxy_log().await;
        if let Err(failure) = self.installation.remove_proxy(&self.build).await {
            tracing::warn!("{failure}");
        }
        failure.details(log)
    }

    async fn start(&self) -> Result<(), Failure> {
        self.installation.start_proxy().await?;
        let deadline = Instant::now() + START_TIMEOUT;
        while self.describe(&self.build).await.is_none() {
            if Instant::now() > deadline {
                return Err(Failure::new(Code::ProxyDown, "the proxy did not start")
                    .hint("its log says why: `docker logs` or `podman logs` of cutover-proxy-…, or runtime/proxy.log in the home"));
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Replaces the active proxy whenever it ends, and retires the others. `longest_drain` is the longest
    /// `drain_timeout` of any service, and `elected` is called when a proxy may have lost its routes.
    pub async fn supervise(
        self: &Arc<Self>,
        events: &EventLog,
        longest_drain: impl Fn() -> Duration,
        elected: impl Fn(),
    ) {
        let mut retiring: HashMap<String, JoinHandle<()>> = HashMap::new();
        loop {
            let active = self.active.read().await.clone().ok();
            retiring.retain(|_, task| !task.is_finished());
            for build in self.transport.builds() {
                if Some(&build) != active.as_ref() {
                    let retire =
                        self.clone().retire(build.clone(), longest_drain().max(MIN_RETIREMENT));
                    retiring.entry(build).or_insert_with(|| tokio::spawn(retire));
                }
            }
            if let Some(build) = active {
                let why = self.watch(&build).await;
                events.note(
                    EventKind::Proxy,
                    None,
                    format!("{why}; starting that of build {}", self.build),
                );
            } else {
                sleep(Duration::from_secs(1)).await;
            }
            self.elect().await;
            elected();
        }
    }

    /// Returns, with the reason, when the active proxy needs a successor. One that hangs is ended.
    async fn watch(&self, build: &str) -> &'static str {
        let (began, mut misses) = (Instant::now(), 0);
        let checks = async {
            while misses < MAX_MISSES && (build == self.build || began.elapsed() < RETRY_INTERVAL) {
                sleep(CHECK_INTERVAL).await;
                misses = if self.describe(build).await.is_some() { 0 } else { misses + 1 };
            }
        };
        tokio::select! {
            _ = self.call::<IgnoredAny>(build, &Request::Watch, Duration::MAX) => return "the proxy ended",
            () = checks => {}
        }
        if misses < MAX_MISSES {
            return "an older proxy still serves";
        }
        self.installation
            .remove_proxy(build)
            .await
            .unwrap_or_else(|failure| tracing::warn!("{failure}"));
        "the proxy hung"
    }

    async fn retire(self: Arc<Self>, build: String, timeout: Duration) {
        match self.describe(&build).await {
            Some(description)
                if !description.handed_over && self.active.read().await.as_ref() == Ok(&build) =>
            {
                return;
            }
            None if build == self.build => return,
            _ => {}
        }
        self.call::<IgnoredAny>(&build, &Request::Retire { timeout }, timeout * 2 + CALL_TIMEOUT)
            .await
            .ok();
        while self
            .describe(&build)
            .await
            .is_some_and(|proxy| proxy.handed_over && proxy.carried > 0)
        {
            sleep(CHECK_INTERVAL).await;
        }
        match self.installation.remove_proxy(&build).await {
            Ok(()) => self.transport.forget(&build),
            Err(failure) => tracing::warn!("{failure}"),
        }
    }
}
