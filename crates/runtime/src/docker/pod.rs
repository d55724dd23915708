//! A replica of several containers.
//!
//! An anchor holds its network, so that any other container can be started again without the rest.
//! The replica counts as exited while one that should run does not, and starting it starts only that.

use std::collections::HashSet;
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfig};
use cutover_protocol::{Code, Failure};
use cutover_spec::{NamedContainer, ReplicaName, StopSpec};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::raw::{Inspected, State};
use super::{Docker, container, labels, rootless};
use crate::{Exit, Instance, InstanceState, Launch, LaunchKind, LogSpan, Runtime};

/// The label of the replica's own container that holds its [`Parts`].
const PARTS: &str = "cutover.parts";
const LAST_LINES: u32 = 20;
/// What sidecars get to stop in, where the replica's own container has used all the time.
const LEAST_GRACE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Parts {
    anchor: ReplicaName,
    init: Vec<ReplicaName>,
    sidecars: Vec<ReplicaName>,
    /// For each `init` container.
    timeout: Duration,
    /// The containers that are not started again after an exit with 0.
    may_end: Vec<ReplicaName>,
}

impl Parts {
    /// A job is its own container alone.
    pub fn of_launch(Launch { name, template, kind, .. }: &Launch) -> Option<Self> {
        template.extra_containers().next().filter(|_| *kind == LaunchKind::Replica)?;
        let names = |all: &[NamedContainer]| all.iter().map(|it| it.name_in(name)).collect();
        let sidecars = template.sidecars.iter().map(|it| (it.name_in(name), &it.spec));
        let app = template.can_succeed().then(|| (name.clone(), &template.app));
        // One that a check has stopped may well exit with 0.
        let may_end = sidecars.chain(app).filter(|(_, it)| it.health.checks().next().is_none());
        Some(Self {
            anchor: ReplicaName::observed(format!("{name}---anchor")),
            init: names(&template.init),
            sidecars: names(&template.sidecars),
            timeout: template.app.health.timeout,
            may_end: may_end
                .map(|(name, _)| name)
                .filter(|_| !template.restart.follows(true))
                .collect(),
        })
    }

    pub fn of(container: &Inspected) -> Option<Self> {
        serde_json::from_str(container.config.labels.as_ref()?.get(PARTS)?).ok()
    }

    /// Gives the body the anchor's network, and returns the one that it had.
    fn join(&self, body: &mut ContainerCreateBody) -> HostConfig {
        let host = body.host_config.get_or_insert_default();
        HostConfig {
            network_mode: host.network_mode.replace(format!("container:{}", self.anchor)),
            dns: host.dns.take(),
            port_bindings: host.port_bindings.take(),
            ..HostConfig::default()
        }
    }

    fn is_done(&self, name: &ReplicaName, state: &State) -> bool {
        !state.is_running() && state.exit().code == Some(0) && self.may_end.contains(name)
    }
}

fn started(state: &State) -> Option<Timestamp> {
    state.started_at.parse().ok()
}

impl Docker {
    /// Whether the replica exists, and can be made whole. The others know their anchor by its ID, so
    /// one that has lost it is removed.
    pub(super) async fn is_mendable(
        &self,
        launch: &Launch,
        parts: Option<&Parts>,
    ) -> Result<bool, Failure> {
        let (own, exists) = (&launch.name, self.inspect(&launch.name).await?.is_some());
        let Some(parts) = parts else { return Ok(exists) };
        if exists && self.state_of(&parts.anchor).await?.is_some() {
            return Ok(true);
        }
        if exists {
            self.stop_all(own, parts, launch.template.stop.timeout).await?;
            self.remove_container(own.as_str()).await?;
        }
        self.remove_parts(own).await.map(|()| false)
    }

    /// Creates what is absent of all but the replica's own container, whose `body` it adapts.
    pub(super) async fn create_parts(
        &self,
        launch: &Launch,
        parts: &Parts,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Failure> {
        let network = HostConfig { cap_drop: Some(vec!["ALL".to_owned()]), ..parts.join(body) };
        let anchor = ContainerCreateBody {
            labels: Some(labels::of_part(&self.home, labels::ANCHOR, launch)),
            exposed_ports: body.exposed_ports.take(),
            networking_config: body.networking_config.take(),
            ..self.own_body(labels::ANCHOR, vec![labels::ANCHOR.to_owned()], network)
        };
        self.create_part(&parts.anchor, anchor).await?;
        for container in launch.template.extra_containers() {
            let mut body = self.describe(launch, Some(container)).await?;
            parts.join(&mut body);
            self.create_part(&container.name_in(&launch.name), body).await?;
        }
        let listed = serde_json::to_string(parts).map_err(std::io::Error::from)?;
        body.labels.get_or_insert_default().insert(PARTS.to_owned(), listed);
        Ok(())
    }

    async fn create_part(
        &self,
        name: &ReplicaName,
        body: ContainerCreateBody,
    ) -> Result<(), Failure> {
        let found = self.inspected(name.as_str()).await?.and_then(|it| it.config.labels);
        match found
            .filter(|it| labels::are_ours(&self.home, it) && it.contains_key(labels::PART_OF))
        {
            Some(_) => Ok(()),
            None => self.create_container(name, body).await,
        }
    }

    async fn state_of(&self, name: &ReplicaName) -> Result<Option<State>, Failure> {
        Ok(self.inspected(name.as_str()).await?.map(|it| it.state))
    }

    /// Starts what does not run, and should.
    pub(super) async fn start_pod(&self, own: &ReplicaName, parts: &Parts) -> Result<(), Failure> {
        let anchor = self.state_of(&parts.anchor).await?.filter(State::is_running);
        let since = anchor.as_ref().and_then(started);
        if anchor.is_none() {
            // They would stay in the network that has gone.
            self.stop_all(own, parts, LEAST_GRACE).await?;
            self.start_container(&parts.anchor).await?;
        }
        // Whether it has been started in this network.
        let has_run = |state: &State| since.is_some() && started(state) >= since;
        if !self.state_of(own).await?.is_some_and(|it| has_run(&it)) {
            for init in &parts.init {
                let is_done =
                    |it: State| has_run(&it) && !it.is_running() && it.exit().code == Some(0);
                if !self.state_of(init).await?.is_some_and(is_done) {
                    self.run_init(init, parts.timeout).await?;
                }
            }
        }
        for name in parts.sidecars.iter().chain([own]) {
            if !self
                .state_of(name)
                .await?
                .is_some_and(|it| has_run(&it) && parts.is_done(name, &it))
            {
                self.start_container(name).await?;
            }
        }
        Ok(())
    }

    async fn run_init(&self, name: &ReplicaName, timeout: Duration) -> Result<(), Failure> {
        self.start_container(name).await?;
        let began = Instant::now();
        let what = loop {
            match self.state_of(name).await? {
                Some(state) if !state.is_running() && state.exit().code == Some(0) => return Ok(()),
                Some(state) if !state.is_running() => break state.exit().to_string(),
                None => break "was removed".to_owned(),
                Some(_) if began.elapsed() >= timeout => {
                    self.stop_container(name, Duration::ZERO).await?;
                    break format!("did not end within {timeout:?}");
                }
                Some(_) => {
                    sleep((began.elapsed() / 8).clamp(Duration::from_millis(10), LEAST_GRACE)).await
                }
            }
        };
        let lines = self.lines(name.clone(), LogSpan::Last(LAST_LINES));
        let lines: Vec<_> = lines.map(|line| format!("  {}", line.text)).collect().await;
        let heading = if lines.is_empty() { "it printed nothing" } else { "its last lines:" };
        Err(Failure::new(Code::GateFailed, format!("the init container {name} {what}"))
            .details([heading.to_owned()].into_iter().chain(lines))
            .hint("each must exit with 0 within `healthcheck.timeout`"))
    }

    pub(super) async fn stop_pod(
        &self,
        own: &ReplicaName,
        parts: &Parts,
        stop: StopSpec,
    ) -> Result<(), Failure> {
        self.stop_all(own, parts, stop.timeout).await?;
        self.stop_container(&parts.anchor, Duration::ZERO).await
    }

    /// All but the anchor.
    async fn stop_all(
        &self,
        own: &ReplicaName,
        parts: &Parts,
        grace: Duration,
    ) -> Result<(), Failure> {
        let began = Instant::now();
        self.stop_container(own, grace).await?;
        let left = grace.saturating_sub(began.elapsed()).max(LEAST_GRACE);
        let sidecars = parts.sidecars.iter().map(|it| self.stop_container(it, left));
        let init = parts.init.iter().map(|it| self.stop_container(it, LEAST_GRACE));
        try_join_all(sidecars.chain(init)).await.map(drop)
    }

    /// The replica, from its own container and all others.
    pub(super) async fn inspect_pod(
        &self,
        own: Inspected,
        parts: &Parts,
    ) -> Result<Option<Instance>, Failure> {
        let own_labels = own.config.labels.clone().unwrap_or_default();
        let name = ReplicaName::observed(own.name.trim_start_matches('/'));
        let (is_done, own_start) = (parts.is_done(&name, &own.state), started(&own.state));
        let Some(instance) = container::instance(&self.home, own) else { return Ok(None) };
        let anchor =
            self.inspected(parts.anchor.as_str()).await?.filter(|it| it.state.is_running());
        let sidecars = try_join_all(parts.sidecars.iter().map(|it| self.state_of(it))).await?;
        let is_well = |(name, state): (_, &Option<State>)| {
            state.as_ref().is_some_and(|it| it.is_running() || parts.is_done(name, it))
        };
        let failed = parts.sidecars.iter().zip(&sidecars).position(|it| !is_well(it));
        let has_running = sidecars.iter().flatten().any(State::is_running);
        let lingers = anchor.is_some()
            || has_running
            || matches!(instance.life, InstanceState::Running { .. });
        let life = match (instance.life, failed, anchor) {
            // It has ended well only when all its containers have.
            (InstanceState::Exited(exit), ..) if !is_done || (failed.is_none() && !has_running) => {
                InstanceState::Exited(Exit { lingers, ..exit })
            }
            (_, Some(at), _) => {
                let exit = sidecars[at].as_ref().map(State::exit).unwrap_or_default();
                InstanceState::Exited(Exit { sidecar: Some(at), lingers, ..exit })
            }
            (_, _, None) => InstanceState::Exited(Exit { lingers, ..Exit::default() }),
            (_, None, Some(anchor)) => {
                let starts = sidecars.iter().flatten().filter_map(started).chain(own_start);
                let group = &instance.service.group;
                let own = anchor.network_settings.and_then(|it| it.address_in(&self.home, group));
                InstanceState::Running {
                    started: starts.max().unwrap_or_default(),
                    address: own.map(|own| rootless::address(own, &own_labels)),
                }
            }
        };
        Ok(Some(Instance { life, ..instance }))
    }

    /// The anchor goes last: Podman keeps a container whose network another has.
    pub(super) async fn remove_parts(&self, replica: &ReplicaName) -> Result<(), Failure> {
        let mut parts = self.containers(&format!("{}={replica}", labels::PART_OF)).await?;
        parts.sort_by_key(|(_, labels)| labels::is_anchor(labels));
        for (name, _) in parts {
            self.remove_container(&name).await?;
        }
        Ok(())
    }

    /// Removes the parts of replicas that have gone in another way, as by `docker rm`.
    pub(super) async fn sweep_parts(
        &self,
        all: &[(String, labels::Labels)],
    ) -> Result<(), Failure> {
        let names: HashSet<_> = all.iter().map(|(name, _)| name).collect();
        let owners = all.iter().filter_map(|(_, labels)| labels.get(labels::PART_OF));
        for replica in owners.filter(|it| !names.contains(it)).collect::<HashSet<_>>() {
            // It may be in the making.
            let Ok(_sole) = self.secrets_turn.try_write() else { break };
            if self.inspected(replica).await?.is_none() {
                self.remove_parts(&ReplicaName::observed(replica)).await?;
            }
        }
        Ok(())
    }
}
