//! Creates the containers that run cutover's own binary: the agent, the proxy and the gateways.
//!
//! The agent and the proxy run on the host's network. From there they reach every group's bridge
//! without joining it, a new listener is a plain `bind`, and sockets pass from one proxy to the next.

use std::collections::HashMap;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, EndpointIpamConfig, EndpointSettings, HostConfig, NetworkingConfig,
    RestartPolicy, RestartPolicyNameEnum,
};
use bollard::query_parameters::{CreateContainerOptions, CreateImageOptions};
use cutover_protocol::bridge::{BUILD_VARIABLE, BUNDLE_VARIABLE};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, Network};
use cutover_state::StateDir;
use futures_util::TryStreamExt;

use super::engine::{DEFAULT_SOCKET, engine_error, found, is_name_taken};
use super::{Docker, host_dns, labels, network};

pub const REPOSITORY: &str = "localhost/cutover";

#[derive(Clone, Copy)]
pub enum Component<'a> {
    Agent,
    Proxy {
        build: &'a str,
    },
    Gateway {
        network: &'a Network,
        is_internal: bool,
    },
    /// Removes what only root may: the SSH user need not be root, but the state is root's.
    Wipe,
}

impl Component<'_> {
    fn subcommand(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Proxy { .. } => "proxy",
            Self::Gateway { .. } => "gateway",
            Self::Wipe => "wipe",
        }
    }

    fn name(self, home: &StateDir) -> String {
        home.marked(&match self {
            Component::Proxy { build } => format!("cutover-proxy-{build}"),
            Component::Gateway { network, .. } => format!("cutover-gateway-{network}"),
            other => format!("cutover-{}", other.subcommand()),
        })
    }
}

/// The containers to start at boot, for an engine that starts none by itself. The agent starts the
/// rest.
pub fn started_at_boot(home: &StateDir) -> Vec<String> {
    vec![Component::Agent.name(home)]
}

pub fn restart_always() -> RestartPolicy {
    RestartPolicy { name: Some(RestartPolicyNameEnum::ALWAYS), maximum_retry_count: None }
}

fn strings<const N: usize>(strings: [&str; N]) -> Option<Vec<String>> {
    Some(strings.map(str::to_owned).into())
}

impl Docker {
    pub(super) fn cutover_image(&self, build: &str) -> String {
        format!("{}:{build}", self.home.marked(REPOSITORY))
    }

    pub(super) fn component_name(&self, component: Component) -> String {
        component.name(&self.home)
    }

    pub(super) fn gateway_name(&self, network: &Network) -> String {
        self.component_name(Component::Gateway { network, is_internal: false })
    }

    pub(super) async fn import(&self) -> Result<(), Failure> {
        if self.inspect_image(&self.cutover_image(&self.bundle.build)).await?.is_some() {
            return Ok(());
        }
        let mut archive = tar::Builder::new(Vec::new());
        archive.mode(tar::HeaderMode::Deterministic);
        archive.append_dir_all(".", self.bundle.root())?;
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(self.cutover_image(&self.bundle.build)),
            ..CreateImageOptions::default()
        };
        let body = bollard::body_full(archive.into_inner()?.into());
        let steps = self.api.create_image(Some(options), Some(body), None).try_collect::<Vec<_>>();
        steps.await.map(drop).map_err(engine_error("import cutover's own image"))
    }

    /// The settings that all containers of cutover's own binary share.
    pub(super) fn component_body(
        &self,
        kind: &str,
        arguments: Vec<String>,
        host: HostConfig,
    ) -> ContainerCreateBody {
        let build = &self.bundle.build;
        ContainerCreateBody {
            image: Some(self.cutover_image(build)),
            entrypoint: strings(["/cutover"]),
            cmd: Some(arguments),
            env: strings([
                "LD_LIBRARY_PATH=/lib",
                &format!("{BUNDLE_VARIABLE}=/"),
                &format!("{BUILD_VARIABLE}={build}"),
            ]),
            labels: Some(labels::of_kind(&self.home, kind)),
            // It has nothing to save, and as a container's first process it would not hear TERM.
            stop_signal: Some("SIGKILL".to_owned()),
            host_config: Some(HostConfig {
                userns_mode: Some("host".to_owned()),
                readonly_rootfs: Some(true),
                security_opt: strings(["label=disable", "no-new-privileges"]),
                ..host
            }),
            ..ContainerCreateBody::default()
        }
    }

    /// The components that face traffic see only the proxy's folder, and not the engine.
    async fn settings_of(&self, component: Component<'_>) -> Result<ContainerCreateBody, Failure> {
        let bind = |from: &Path, to: &Path| format!("{}:{}", from.display(), to.display());
        let proxy_home = self.home.proxy();
        let (home, capabilities) = match component {
            Component::Agent | Component::Wipe => (self.home.path(), None),
            Component::Proxy { .. } => (proxy_home.path(), strings(["NET_BIND_SERVICE"])),
            Component::Gateway { .. } => {
                (proxy_home.path(), strings(["NET_BIND_SERVICE", "NET_ADMIN", "NET_RAW"]))
            }
        };
        // Podman's socket is in the home.
        let engine = (capabilities.is_none() && self.engine == Engine::Docker)
            .then(|| bind(&self.socket, Path::new(DEFAULT_SOCKET)));
        let mut binds: Vec<_> = [bind(home, home)].into_iter().chain(engine).collect();
        if matches!(component, Component::Agent) {
            binds.extend(host_dns::binds());
        }
        let mut host = HostConfig {
            binds: Some(binds),
            network_mode: Some("host".to_owned()),
            log_config: self.log_config(&Default::default()).await?,
            restart_policy: (!matches!(component, Component::Wipe)).then(restart_always),
            cap_drop: capabilities.as_ref().and(strings(["ALL"])),
            cap_add: capabilities,
            ..HostConfig::default()
        };
        let mut arguments = vec![component.subcommand().to_owned(), home.display().to_string()];
        let Component::Gateway { network, is_internal } = component else {
            return Ok(self.component_body(component.subcommand(), arguments, host));
        };

        let Some(gateway) = self.ensure_network(network, is_internal).await? else {
            return Err(Failure::new(Code::Internal, format!("{network} has no gateway")));
        };
        arguments.extend([
            network.to_string(),
            gateway.addr().to_string(),
            gateway.prefix_len().to_string(),
        ]);
        let network = network::name(&self.home, network);
        host.network_mode = Some(network.clone());
        // With the same hardware address after a restart, its neighbours need not find it again.
        let [a, b, c, d] = gateway.addr().octets();
        let endpoint = EndpointSettings {
            ipam_config: Some(EndpointIpamConfig {
                ipv4_address: Some(gateway.addr().to_string()),
                ..Default::default()
            }),
            mac_address: Some(format!("02:42:{a:02x}:{b:02x}:{c:02x}:{d:02x}")),
            ..EndpointSettings::default()
        };
        Ok(ContainerCreateBody {
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some(HashMap::from([(network, endpoint)])),
            }),
            ..self.component_body(component.subcommand(), arguments, host)
        })
    }

    /// Starts one of cutover's own containers, in place of one of another build.
    pub(super) async fn run(&self, component: Component<'_>) -> Result<(), Failure> {
        let name = self.component_name(component);
        if let Some(config) = self.inspected(&name).await?.map(|container| container.config) {
            if !labels::are_ours(&self.home, &config.labels.unwrap_or_default()) {
                let message = format!("a container that is not cutover's is named {name}");
                return Err(
                    Failure::new(Code::NameTaken, message).hint("remove or rename that container")
                );
            }
            if config.image != Some(self.cutover_image(&self.bundle.build)) {
                self.remove_container(&name).await?;
            }
        }
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        match self.api.create_container(Some(options), self.settings_of(component).await?).await {
            Err(error) if !is_name_taken(&error) => {
                return Err(engine_error(format!("create {name}"))(error));
            }
            _ => {}
        }
        // A name is taken a moment before its container exists, when two commands install at once.
        found(self.api.start_container(&name, None).await)
            .map(drop)
            .map_err(engine_error(format!("start {name}")))
    }
}
