//! The agent and the proxy as containers, made from the uploaded binary.

use async_trait::async_trait;
use bollard::query_parameters::ListNetworksOptions;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, Group, ReplicaName};
use futures_util::{StreamExt, TryStreamExt, future};

use super::engine::refused;
use super::own::{Part, REPOSITORY};
use super::{Docker, engine_at, labels};
use crate::{Installation, LogSpan, Runtime, podman};

impl Docker {
    async fn check_engine(&self) -> Result<(), Failure> {
        if self.engine == Engine::Podman {
            return Ok(());
        }
        let unsupported = |message: &str, hint: &str| {
            Err(Failure::new(Code::UnsupportedHost, message).hint(hint))
        };
        if engine_at(&self.socket).await == Some(Engine::Podman) {
            return unsupported("it is Podman that answers as Docker", "write `runtime: podman`");
        }
        let is_desktop = self.info().await?.operating_system.as_deref() == Some("Docker Desktop");
        if is_desktop || self.is_rootless().await? {
            return unsupported(
                "rootless Docker and Docker Desktop keep the proxy off the host's network, where it \
                 would see no client's address",
                "use Docker Engine as root, `runtime: podman` or `runtime: process`",
            );
        }
        Ok(())
    }

    async fn last_words(&self, part: Part<'_>) -> Vec<String> {
        let name = ReplicaName::observed(self.own_name(part));
        self.logs(&name, LogSpan::Last(5)).map(|line| line.text).collect().await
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

    /// Removes the one-off containers of an earlier agent, whose connections ended with it.
    pub async fn remove_one_offs(&self) -> Result<(), Failure> {
        for (name, _) in self.containers(&format!("{}={}", labels::KIND, labels::ONE_OFF)).await? {
            self.remove_container(&name).await?;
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
    async fn start_agent(&self) -> Result<(), Failure> {
        self.check_engine().await?;
        self.import().await?;
        self.run(Part::Agent).await
    }

    async fn agent_log(&self) -> Vec<String> {
        self.last_words(Part::Agent).await
    }

    async fn proxy_log(&self) -> Vec<String> {
        self.last_words(Part::Proxy { build: &self.bundle.build }).await
    }

    async fn start_proxy(&self) -> Result<(), Failure> {
        self.run(Part::Proxy { build: &self.bundle.build }).await
    }

    async fn remove_proxy(&self, build: &str) -> Result<(), Failure> {
        self.remove_container(&self.own_name(Part::Proxy { build })).await?;
        self.untag(&self.own_image(build)).await;
        Ok(())
    }

    /// Podman's DNS passes a name that it does not know to the host's servers, so named groups do
    /// without it.
    fn names_accessories(&self) -> bool {
        self.engine == Engine::Docker
    }

    async fn start_gateway(&self, group: &Group) -> Result<(), Failure> {
        self.run(Part::Gateway(group)).await
    }

    async fn remove_gateway(&self, group: &Group) -> Result<(), Failure> {
        self.remove_container(&self.own_name(Part::Gateway(group))).await
    }

    async fn remove_all(&self) -> Result<(), Failure> {
        // The agent goes first, or it would start the others again.
        // Anchors go last, since others have their networks.
        let agent = format!("{}=agent", labels::KIND);
        for (label, are_anchors) in [(&*agent, false), (labels::KIND, false), (labels::KIND, true)]
        {
            let mut containers = self.containers(label).await?;
            containers.retain(|(_, labels)| labels::is_anchor(labels) == are_anchors);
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
        if self.engine == Engine::Podman {
            // Its state is this user's own, and holds the socket.
            self.unpin(None, &[]).await?;
            self.remove_own_images().await?;
            podman::Service(&self.home).remove().await;
            return Ok(self.home.remove()?);
        }
        if self.home.is_installed() {
            let name = self.own_name(Part::Wipe);
            self.import().await?;
            self.run(Part::Wipe).await?;
            let wiped = self.api.wait_container(&name, None).try_for_each(|_| future::ok(())).await;
            self.remove_container(&name).await?;
            wiped.map_err(refused(format!("empty {}", self.home.path().display())))?;
            // Only root can remove the shared folder itself, and empty it does no harm.
            std::fs::remove_dir(self.home.path()).ok();
        }
        self.remove_own_images().await
    }
}
