//! The agent and the proxy as containers, made from the uploaded binary.
//!
//! Both run on the host's network. From there they reach every group's bridge without joining it,
//! a new listener is a plain `bind`, and sockets pass from one proxy to the next.

use std::path::Path;

use async_trait::async_trait;
use bollard::models::{ContainerCreateBody, HostConfig, RestartPolicy, RestartPolicyNameEnum};
use bollard::query_parameters::{CreateContainerOptions, CreateImageOptions, ListNetworksOptions};
use cutover_spec::ReplicaName;
use cutover_wire::bridge::{BUILD_VARIABLE, BUNDLE_VARIABLE};
use cutover_wire::{Code, Failure};
use futures_util::{StreamExt, TryStreamExt, future};

use super::engine::{DEFAULT_SOCKET, found, has_status, refused};
use super::{Docker, labels};
use crate::{Bundle, Installation, LogSpan, Runtime};

const REPOSITORY: &str = "localhost/cutover";

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Agent,
    Proxy,
    /// Removes what only root may: the SSH user need not be root, but the state is root's.
    Wipe,
}

impl Part {
    fn subcommand(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Proxy => "proxy",
            Self::Wipe => "wipe",
        }
    }
}

impl Docker {
    fn own_image(&self, build: &str) -> String {
        format!("{}:{build}", self.home.marked(REPOSITORY))
    }

    fn own_name(&self, part: Part, build: &str) -> String {
        self.home.marked(&match part {
            Part::Proxy => format!("cutover-proxy-{build}"),
            other => format!("cutover-{}", other.subcommand()),
        })
    }

    async fn check_engine(&self) -> Result<(), Failure> {
        let info = self.info().await?;
        let rootless =
            info.security_options.iter().flatten().any(|option| option.contains("rootless"));
        if rootless || info.operating_system.as_deref() == Some("Docker Desktop") {
            return Err(Failure::new(
                Code::UnsupportedHost,
                "a rootless engine or Docker Desktop is not supported by this version",
            )
            .hint("use a host with Docker Engine running as root, or `runtime: process`"));
        }
        Ok(())
    }

    async fn import(&self, bundle: &Bundle) -> Result<(), Failure> {
        if self.look_up(&self.own_image(&bundle.build)).await?.is_some() {
            return Ok(());
        }
        let mut archive = tar::Builder::new(Vec::new());
        archive.mode(tar::HeaderMode::Deterministic);
        archive.append_dir_all(".", bundle.root())?;
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(self.home.marked(REPOSITORY)),
            tag: Some(bundle.build.clone()),
            ..CreateImageOptions::default()
        };
        let body = bollard::body_full(archive.into_inner()?.into());
        let steps = self.api.create_image(Some(options), Some(body), None);
        steps.try_for_each(|_| future::ok(())).await.map_err(refused("import cutover's own image"))
    }

    async fn own_container(&self, part: Part, build: &str) -> Result<ContainerCreateBody, Failure> {
        let bind = |from: &Path, to: &Path| format!("{}:{}", from.display(), to.display());
        let proxy_home = self.home.proxy();
        let home = if part == Part::Proxy { proxy_home.path() } else { self.home.path() };
        let mut host = HostConfig {
            binds: Some(vec![bind(home, home)]),
            network_mode: Some("host".to_owned()),
            userns_mode: Some("host".to_owned()),
            readonly_rootfs: Some(true),
            security_opt: Some(vec!["label=disable".to_owned(), "no-new-privileges".to_owned()]),
            log_config: self.bounded_logs().await?,
            ..HostConfig::default()
        };
        if part != Part::Wipe {
            host.restart_policy = Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::ALWAYS),
                maximum_retry_count: None,
            });
        }
        if part == Part::Proxy {
            host.cap_drop = Some(vec!["ALL".to_owned()]);
            host.cap_add = Some(vec!["NET_BIND_SERVICE".to_owned()]);
        } else {
            host.binds.get_or_insert_default().push(bind(&self.socket, Path::new(DEFAULT_SOCKET)));
        }
        Ok(ContainerCreateBody {
            image: Some(self.own_image(build)),
            entrypoint: Some(vec!["/cutover".to_owned()]),
            cmd: Some(vec![part.subcommand().to_owned(), home.display().to_string()]),
            env: Some(vec![
                "LD_LIBRARY_PATH=/lib".to_owned(),
                format!("{BUNDLE_VARIABLE}=/"),
                format!("{BUILD_VARIABLE}={build}"),
            ]),
            labels: Some(labels::of_kind(&self.home, part.subcommand())),
            // Neither has anything to save, and as a container's first process neither hears TERM.
            stop_signal: Some("SIGKILL".to_owned()),
            host_config: Some(host),
            ..ContainerCreateBody::default()
        })
    }

    /// Starts one of cutover's own containers, in place of one of another build.
    async fn run(&self, part: Part, build: &str) -> Result<(), Failure> {
        let name = self.own_name(part, build);
        let existing = found(self.api.inspect_container(&name, None).await)
            .map_err(refused(format!("describe {name}")))?;
        if let Some(config) = existing.and_then(|container| container.config) {
            if !labels::are_ours(&self.home, &config.labels.unwrap_or_default()) {
                return Err(Failure::new(
                    Code::NameTaken,
                    format!("a container that is not cutover's is named {name}"),
                )
                .hint("remove or rename that container"));
            }
            if config.image != Some(self.own_image(build)) {
                self.remove_container(&name).await?;
            }
        }
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        match self.api.create_container(Some(options), self.own_container(part, build).await?).await
        {
            Err(error) if !has_status(&error, 409) => {
                return Err(refused(format!("create {name}"))(error));
            }
            _ => {}
        }
        // A name is taken a moment before its container exists, when two commands install at once.
        found(self.api.start_container(&name, None).await)
            .map(drop)
            .map_err(refused(format!("start {name}")))
    }

    /// The engine keeps the images that a container still uses.
    async fn remove_own_images(&self) -> Result<(), Failure> {
        for (_, tags) in self.tagged_in(&self.home.marked(REPOSITORY)).await? {
            for tag in tags {
                self.untag(&tag).await;
            }
        }
        Ok(())
    }

    /// The part of a reset that needs the state. It runs as root, in a container.
    pub async fn wipe(&self) -> Result<(), Failure> {
        self.unpin(None, &[]).await?;
        Ok(self.home.remove()?)
    }
}

#[async_trait]
impl Installation for Docker {
    async fn start_agent(&self, bundle: &Bundle) -> Result<(), Failure> {
        self.check_engine().await?;
        self.import(bundle).await?;
        self.run(Part::Agent, &bundle.build).await
    }

    async fn agent_log(&self) -> Vec<String> {
        let name = ReplicaName::observed(self.own_name(Part::Agent, ""));
        self.logs(&name, LogSpan::Last(5)).map(|line| line.text).collect().await
    }

    async fn start_proxy(&self, bundle: &Bundle) -> Result<(), Failure> {
        self.run(Part::Proxy, &bundle.build).await
    }

    async fn remove_proxy(&self, build: &str) -> Result<(), Failure> {
        self.remove_container(&self.own_name(Part::Proxy, build)).await?;
        self.untag(&self.own_image(build)).await;
        Ok(())
    }

    async fn remove_all(&self, bundle: &Bundle) -> Result<(), Failure> {
        // The agent goes first, or it would start the others again.
        for label in [&format!("{}=agent", labels::KIND), labels::KIND] {
            let containers = self.containers(label).await?;
            future::try_join_all(containers.iter().map(|(name, labels)| async {
                // Asked to stop, a database leaves its volume clean.
                if labels.contains_key(labels::GROUP) {
                    self.api.stop_container(name, None).await.ok();
                }
                self.remove_container(name).await
            }))
            .await?;
        }
        let options = ListNetworksOptions { filters: Some(labels::filter(labels::KIND)) };
        for network in
            self.api.list_networks(Some(options)).await.map_err(refused("list networks"))?
        {
            if let Some(name) = network
                .name
                .filter(|_| labels::are_ours(&self.home, &network.labels.unwrap_or_default()))
            {
                self.api
                    .remove_network(&name)
                    .await
                    .map_err(refused(format!("remove the network {name}")))?;
            }
        }
        if self.home.is_installed() {
            let name = self.own_name(Part::Wipe, "");
            self.import(bundle).await?;
            self.run(Part::Wipe, &bundle.build).await?;
            let wiped = self.api.wait_container(&name, None).try_for_each(|_| future::ok(())).await;
            self.remove_container(&name).await?;
            wiped.map_err(refused(format!("empty {}", self.home.path().display())))?;
            // Only root can remove the shared folder itself, and empty it does no harm.
            std::fs::remove_dir(self.home.path()).ok();
        }
        self.remove_own_images().await
    }
}
