//! Passing the running revision to a host that missed it. There it is a change like any other, with
//! the agent in the place of the CLI.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;

use cutover_protocol::agent::{Commit, Declared, Prepare, PrepareSource, Settings, Stage, Swap};
use cutover_protocol::peers::{Endpoints, PeerConfig};
use cutover_protocol::pool::{HostShare, Pool};
use cutover_protocol::report::{Image, Intent, Maintenance, Outcome};
use cutover_protocol::unknown::lost_field;
use cutover_protocol::{Code, Failure};
use cutover_runtime::ImageRequest;
use cutover_spec::{Host, Pull, ReplicaSpec, ServiceName};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWrite;

use super::Service;
use super::ledger::Release;
use crate::peers::are_related;
use crate::peers::rpc::PeerRequest;
use crate::services::Services;
use crate::telemetry::events::EventKind;

#[derive(Serialize, Deserialize)]
pub struct Handout {
    release: Release,
    settings: Settings,
    /// With the place of the host that asked.
    pool: Pool,
    intent: Intent,
    maintenance: Option<Maintenance>,
    directory: BTreeMap<ServiceName, Endpoints>,
}

fn not_fetched(error: io::Error) -> Failure {
    Failure::reported(Code::PeerUnreachable, error.to_string())
}

impl Service {
    /// None unless the service lists a host of these names.
    pub fn handout(&self, names: &BTreeSet<Host>) -> Option<Handout> {
        let mut directory = self.around.peers.config()?.directory;
        directory.retain(|name, _| are_related(name, &self.name));
        let ledger = &self.look().ledger;
        let pool = ledger.settings.pool.clone()?;
        let own = names.iter().find_map(|name| pool.place_of(name))?;
        let last = ledger.history.iter().rfind(|entry| entry.outcome == Outcome::Succeeded);
        let intent = pool.missed.as_ref().map(|it| &it.intent).or(last.map(|it| &it.intent))?;
        Some(Handout {
            release: ledger.current()?.clone(),
            settings: ledger.settings.clone(),
            intent: intent.clone(),
            pool: Pool { own, ..pool },
            maintenance: ledger.maintenance.clone(),
            directory,
        })
    }

    /// Only those of the running revision.
    pub async fn hand_out_image(
        &self,
        image: &Image,
        to: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> io::Result<()> {
        if !self.look().ledger.current().is_some_and(|it| it.images().any(|own| own == image)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        self.around.runtime.save_image(&self.name, image, to).await
    }

    /// The caller holds the lease.
    pub async fn catch_up(&self, from: SocketAddr, services: &Services) -> Result<(), Failure> {
        let Some(handout) = self.fetch_handout(from).await? else { return Ok(()) };
        let Handout { release, settings, pool, intent, maintenance, directory } = handout;
        // A command may have come first.
        if self.look().ledger.current().is_some()
            && !intent.position().is_missed_by(self.look().ledger.changed())
        {
            return Ok(());
        }
        let message = format!("fetching rev={} from {from}", release.revision);
        self.events.note(EventKind::Cluster, None, message);
        let exact_image = match &release.image {
            Some(image) => Some(self.fetch_image(&release.template, image, from).await?),
            None => None,
        };
        let mut exact_container_images = BTreeMap::new();
        for container in release.template.extra_containers() {
            if let Some(image) = release.container_images.get(&container.name) {
                let template = release.template.of_container(container);
                let own = self.fetch_image(&template, image, from).await?;
                exact_container_images.insert(container.name.clone(), own);
            }
        }
        let Release { revision, base, sequence, template, declared, is_stopped, .. } = release;
        let declared = Declared {
            revision: base,
            template,
            pull: Pull::Never,
            exact_image,
            exact_container_images,
            cargo: None,
            login: None,
            replicas: declared,
            settings,
            keeps_webhooks: false,
        };
        let allotment = Some(HostShare { share: pool.shares(&[])[pool.own], pool });
        let (turn, source) = (self.next_turn()?.0, PrepareSource::File(Box::new(declared)));
        let prepare =
            Prepare { turn: turn.clone(), intent, source, allotment, allows_empty: false };
        self.prepare(prepare, &services.all(), &drop).await?;
        self.amend(|picture| {
            picture.attempt.iter_mut().for_each(|attempt| attempt.release.is_stopped = is_stopped);
            picture.ledger.maintenance = maintenance;
        });
        if let Some(config) = self.around.peers.config() {
            self.around.peers.enrol(PeerConfig { directory, ..config }, services).await?;
        }
        self.stage(
            Stage { turn: turn.clone(), revision, sequence, budget: None, vacates: false },
            &drop,
        )
        .await?;
        self.swap(&Swap { turn: turn.clone(), budget: None }, &drop).await?;
        self.commit(&Commit { turn, has_sequel: false }, &drop).await
    }

    async fn fetch_handout(&self, from: SocketAddr) -> Result<Option<Handout>, Failure> {
        let peers = &self.around.peers;
        let request = PeerRequest::Release { service: self.name.clone(), names: peers.names() };
        let sent: Value = peers.ask(from, &request).await.map_err(not_fetched)?;
        let read = Option::<Handout>::deserialize(&sent).ok();
        read.filter(|read| lost_field(&sent, read).is_none()).ok_or_else(|| {
            Failure::new(
                Code::NewerVersion,
                "it is of a later release; a deploy upgrades this host",
            )
        })
    }

    /// From this host or its registry if either has it, since the peer's may be for another
    /// architecture.
    async fn fetch_image(
        &self,
        template: &ReplicaSpec,
        image: &Image,
        from: SocketAddr,
    ) -> Result<Image, Failure> {
        let runtime = &self.around.runtime;
        let wish = Some(ImageRequest::Exact { image: image.clone(), login: None });
        if let Ok(Some(own)) = runtime.prepare(&self.name, template, wish, &drop).await {
            return Ok(own);
        }
        let request = PeerRequest::Image { service: self.name.clone(), image: image.clone() };
        let stream = self.around.peers.send(from, &request).await.map_err(not_fetched)?;
        runtime.load_image(&self.name, image, Box::new(stream)).await.map_err(not_fetched)
    }
}
