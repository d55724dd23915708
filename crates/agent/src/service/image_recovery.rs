//! Gets a revision's images again, where another tool has removed them.

use std::sync::Arc;

use cutover_protocol::status::Image;
use cutover_protocol::{Code, Failure};
use cutover_runtime::{ImageRequest, Launch, ProgressSink};
use cutover_spec::{ReplicaSpec, Revision};

use super::Service;
use crate::failover::sync::copy_image;
use crate::telemetry::events::EventKind;

pub struct ImageRecovery {
    service: Arc<Service>,
    /// Keeps replicas that start together from fetching one image twice.
    busy: tokio::sync::Mutex<()>,
}

fn exact(image: &Image) -> ImageRequest {
    ImageRequest::Exact { image: image.clone(), login: None }
}

impl ImageRecovery {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, busy: Default::default() }
    }

    /// Fails where a container has to be created, and its image cannot be had.
    pub async fn before_start(&self, launch: &Launch) -> Result<(), Failure> {
        let failure = match self.restore(launch, &drop).await {
            Ok(true) => return Ok(()),
            Ok(false) => Failure::new(
                Code::ImageUnavailable,
                "its image is back under another ID, which the next start uses",
            ),
            Err(failure) => failure,
        };
        self.service.deps.runtime.inspect(&launch.name).await?.map(drop).ok_or(failure)
    }

    pub async fn before_rollback(
        &self,
        revision: &Revision,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let release = self.service.state().record.release(revision).cloned();
        let Some(release) = release else { return Ok(()) };
        self.restore(&release.first_launch(&self.service.name), report).await.map(drop)
    }

    /// Says whether all images still have the IDs that the launch names.
    async fn restore(&self, launch: &Launch, report: ProgressSink<'_>) -> Result<bool, Failure> {
        let mut wanted = Vec::new();
        wanted.extend(launch.image.as_ref().map(|image| (image, launch.template.clone())));
        for container in launch.template.extra_containers() {
            let image = launch.container_images.get(&container.name);
            wanted.extend(image.map(|image| (image, launch.template.of_container(container))));
        }
        let mut has_same_ids = true;
        for (image, template) in wanted {
            if self.is_present(image).await? {
                continue;
            }
            let _guard = self.busy.lock().await;
            if self.is_present(image).await? {
                continue;
            }
            let fetched = self.fetch(image, &template, report).await;
            let (found, source) = fetched.map_err(|cause| lost(launch, cause))?;
            let message = format!(
                "an image of rev={} had been removed, and was fetched again from {source}",
                launch.revision
            );
            self.service.events.note(EventKind::Lost, None, message);
            if found.id != image.id {
                has_same_ids = false;
                self.store_id(image, &found.id);
            }
            // That starts its holder again.
            self.service.request_gc();
        }
        Ok(has_same_ids)
    }

    async fn is_present(&self, image: &Image) -> Result<bool, Failure> {
        let service = &self.service;
        Ok(service.deps.runtime.find_image(&service.name, &exact(image)).await?.is_some())
    }

    /// Gives the image as this host now knows it, and where it came from.
    async fn fetch(
        &self,
        image: &Image,
        template: &ReplicaSpec,
        report: ProgressSink<'_>,
    ) -> Result<(Image, String), Failure> {
        let service = &self.service;
        let mut failure = match self.pin(image, image, template, report).await {
            Ok(found) => return Ok((found, "its registry".to_owned())),
            Err(failure) => failure,
        };
        let endpoints = service.deps.peers.endpoints(&service.name);
        for peer in endpoints.map(|endpoints| endpoints.peers).unwrap_or_default() {
            let pinned = match copy_image(service, image, peer.address).await {
                Ok(loaded) => self.pin(&loaded, image, template, report).await,
                Err(other) => Err(other),
            };
            match pinned {
                Ok(found) => return Ok((found, peer.host.to_string())),
                Err(other) => failure.details.push(format!("from {}: {other}", peer.host)),
            }
        }
        Err(failure)
    }

    /// Finds or pulls `source`, and fails unless it is the very image that was `expected`.
    async fn pin(
        &self,
        source: &Image,
        expected: &Image,
        template: &ReplicaSpec,
        report: ProgressSink<'_>,
    ) -> Result<Image, Failure> {
        let (name, runtime) = (&self.service.name, &self.service.deps.runtime);
        let found = runtime.prepare(name, template, Some(exact(source)), report).await?;
        found
            .filter(|found| is_same_image(found, expected))
            .ok_or_else(|| Failure::new(Code::ImageMismatch, "what arrived is another image"))
    }

    fn store_id(&self, old: &Image, id: &str) {
        self.service.state().record.change(|record| {
            let held = record.hold.iter_mut().map(|hold| &mut hold.release);
            for release in record.releases.iter_mut().chain(held) {
                let images = release.image.iter_mut().chain(release.container_images.values_mut());
                for image in images.filter(|image| image.id == old.id) {
                    id.clone_into(&mut image.id);
                }
            }
        });
    }
}

/// Engines give one image different IDs, so its layers and settings count too.
pub fn is_same_image(one: &Image, other: &Image) -> bool {
    one.id == other.id || (one.content == other.content && one.architecture == other.architecture)
}

fn lost(launch: &Launch, cause: Failure) -> Failure {
    let revision = &launch.revision;
    let (what, command) = if launch.template.kind.is_accessory() {
        (launch.service.to_string(), format!("run `cutover restart {}`", launch.service))
    } else {
        (
            format!("rev={revision}"),
            "run `cutover deploy` with the file and the sources that it was made from".to_owned(),
        )
    };
    let message =
        format!("what {what} runs has been removed, and cannot be fetched again: {cause}");
    Failure { message, ..cause }
        .hint(format!("{command}, which sends it again, or pulls it with your login"))
}
