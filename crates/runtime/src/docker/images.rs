//! Pulls images, and pins them for as long as a revision needs them.
//!
//! A service pins an image with a tag of its own, so that the image outlives a moved tag and
//! `docker image prune`. A tag that cutover pulled goes with the last pin; any other tag stays.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::{ImageConfig, ImageInspect};
use bollard::query_parameters::{
    CreateImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use cutover_protocol::status::Image;
use cutover_protocol::transfer::{Digest, RegistryCredential, RegistryLogin};
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{ImageRef, Pull, Secret, ServiceName};
use cutover_state::store::{self, Stored};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use super::Docker;
use super::engine::{engine_error, error_text, found};
use crate::{ImageRequest, ProgressSink};

const PIN_REPOSITORY: &str = "localhost/cutover-kept";
/// A pull that reports nothing for this long has stalled.
const PULL_SILENCE: Duration = Duration::from_secs(300);
const MAX_KNOWN_SETTINGS: usize = 16;

/// What cannot change about an image. containerd's store is slow to describe one, since it adds up its
/// size each time.
#[derive(Default)]
pub(super) struct KnownImages {
    /// By the image's ID.
    settings: BTreeMap<String, ImageConfig>,
    /// Of the layers that a transfer was spared.
    pub layer_sizes: BTreeMap<Digest, u64>,
}

/// The references that cutover brought to this host, each with the ID that it led to.
#[derive(Default, Serialize, Deserialize)]
struct Pulled(Vec<(ImageRef, String)>);

impl Stored for Pulled {
    const FORMAT: u32 = 1;
}

fn short_id(id: &str) -> &str {
    let hex = id.rsplit(':').next().unwrap_or(id);
    hex.get(..12).unwrap_or(hex)
}

pub fn image(inspected: ImageInspect) -> Image {
    // With containerd's store, every tag has a digest, though no registry may know it.
    let mut digests = inspected.repo_digests.unwrap_or_default();
    digests.retain(|digest| !digest.starts_with(PIN_REPOSITORY));
    let layers = inspected.root_fs.and_then(|root| root.layers);
    let config = inspected.config.unwrap_or_default();
    let content = serde_json::json!([
        layers,
        config.entrypoint,
        config.cmd,
        config.env,
        // From Docker 29 on, these are left out where they are empty.
        config.user.unwrap_or_default(),
        config.working_dir.unwrap_or_default()
    ]);
    Image {
        content: blake3::hash(content.to_string().as_bytes()).to_hex().to_string(),
        id: inspected.id.unwrap_or_default(),
        digests: digests.iter().filter_map(|digest| digest.parse().ok()).collect(),
        architecture: inspected.architecture.unwrap_or_default(),
    }
}

fn credentials(RegistryLogin { server, proof }: RegistryLogin) -> DockerCredentials {
    let text = |secret: Secret| Some(secret.expose().to_owned());
    let serveraddress = Some(RegistryLogin::address(&server).to_owned());
    let anonymous = DockerCredentials { serveraddress, ..DockerCredentials::default() };
    match proof {
        RegistryCredential::Password { username, password } => {
            DockerCredentials { username: text(username), password: text(password), ..anonymous }
        }
        RegistryCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: text(token), ..anonymous }
        }
    }
}

impl Docker {
    pub(super) async fn fetch_image(
        &self,
        service: &ServiceName,
        request: ImageRequest,
        report: ProgressSink<'_>,
    ) -> Result<Image, Failure> {
        let unavailable = |message: String| Failure::new(Code::ImageUnavailable, message);
        let (reference, login) = match request {
            ImageRequest::Shipped(transfer) => {
                return self.receive(service, &transfer, report).await;
            }
            ImageRequest::Tag { image, pull: Pull::Always, login } => (image, login),
            ImageRequest::Tag { image, pull, login } => {
                if let Some(present) = self.pin(service, &image.to_string()).await? {
                    report(Progress::PullSkipped { policy: pull });
                    return Ok(present);
                }
                if pull == Pull::Never {
                    let message =
                        format!("the image {image} is not on the host, and `pull` is never");
                    let hint =
                        "send it from this machine with `pull: local`, or set `pull: missing`";
                    return Err(unavailable(message).hint(hint));
                }
                (image, login)
            }
            ImageRequest::Exact { image, login } => {
                if let Some(present) = self.pin(service, &image.id).await? {
                    return Ok(present);
                }
                let id = short_id(&image.id);
                let mut failure = unavailable(format!(
                    "the image {id} is not on the host, and came from no registry"
                ))
                .hint("load that image there, or push it to a registry and deploy it from there");
                for digest in image.digests {
                    match self.pull_and_pin(service, digest, login.clone(), report).await {
                        Ok(pulled) => return Ok(pulled),
                        Err(other) => failure = other,
                    }
                }
                return Err(failure);
            }
        };
        self.pull_and_pin(service, reference, login, report).await
    }

    async fn pull_and_pin(
        &self,
        service: &ServiceName,
        reference: ImageRef,
        login: Option<RegistryLogin>,
        report: ProgressSink<'_>,
    ) -> Result<Image, Failure> {
        let before = self.inspect_image(&reference.to_string()).await?.and_then(|image| image.id);
        report(Progress::Pulling { image: reference.clone() });
        self.pull(&reference, login.filter(|login| login.server == reference.registry())).await?;
        let pinned = self.pin(service, &reference.to_string()).await?;
        let image = pinned.ok_or_else(|| {
            let message = format!("the image {reference} was removed as it arrived");
            Failure::new(Code::ImageUnavailable, message)
        })?;
        if before.as_ref() != Some(&image.id) {
            let _guard = self.image_lock.lock().await;
            let mut pulled = self.pulled()?;
            pulled.0.push((reference.clone(), image.id.clone()));
            store::write(&self.pulled_path(), &pulled)?;
        }
        report(Progress::Pulled { image: reference });
        Ok(image)
    }

    /// The login goes with this one call, and the engine stores none. One that has expired must not
    /// keep a public image away.
    async fn pull(&self, image: &ImageRef, login: Option<RegistryLogin>) -> Result<(), Failure> {
        let hint = match login {
            Some(_) => "check the name and tag, that the host reaches the registry, and that the login may read it".to_owned(),
            None => format!("check the name and tag, and that the host reaches the registry; for a private image, run `docker login {}` on your machine, or add a `registry` block", image.registry()),
        };
        let mut pulled = self.pull_as(image, login.clone().map(credentials)).await;
        if pulled.is_err() && login.is_some() && self.pull_as(image, None).await.is_ok() {
            pulled = Ok(());
        }
        pulled.map_err(|why| {
            Failure::reported(Code::ImageUnavailable, format!("could not pull {image}: {why}"))
                .or_hint(hint)
        })
    }

    async fn pull_as(
        &self,
        image: &ImageRef,
        who: Option<DockerCredentials>,
    ) -> Result<(), String> {
        let options = CreateImageOptions {
            from_image: Some(image.repository().to_owned()),
            tag: Some(image.version().to_owned()),
            ..CreateImageOptions::default()
        };
        let mut steps = self.api.create_image(Some(options), None, who);
        loop {
            match tokio::time::timeout(PULL_SILENCE, steps.next()).await {
                Ok(None) => return Ok(()),
                Ok(Some(step)) => drop(step.map_err(error_text)?),
                Err(_) => return Err("the registry stopped answering".to_owned()),
            }
        }
    }

    pub(super) async fn inspect_image(&self, name: &str) -> Result<Option<ImageInspect>, Failure> {
        let image = match found(self.unless_silent(self.api.inspect_image(name)).await.flatten()) {
            Ok(Some(image)) if image.os.as_ref().is_some_and(|os| !os.is_empty()) => Some(image),
            Ok(Some(_)) | Err(Error::JsonDataError { .. } | Error::JsonSerdeError { .. })
                if self.uses_containerd_store().await? =>
            {
                Some(self.inspect_incomplete_image(name).await?)
            }
            other => other.map_err(engine_error(format!("look for the image {name}")))?,
        };
        if let Some(ImageInspect { id: Some(id), config: Some(config), .. }) = &image {
            let settings = &mut self.known_images().settings;
            if settings.len() == MAX_KNOWN_SETTINGS {
                settings.clear();
            }
            settings.insert(id.clone(), config.clone());
        }
        Ok(image)
    }

    /// Its volumes, ports, user and check. They are empty for an image that was never seen here.
    pub(super) async fn image_settings(&self, image: &Image) -> Result<ImageConfig, Failure> {
        if let Some(settings) = self.known_images().settings.get(&image.id) {
            return Ok(settings.clone());
        }
        Ok(self.inspect_image(&image.id).await?.and_then(|found| found.config).unwrap_or_default())
    }

    pub(super) fn known_images(&self) -> MutexGuard<'_, KnownImages> {
        self.known_images.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn pin_repository(&self) -> String {
        self.home.marked(PIN_REPOSITORY)
    }

    /// A tag has room for 128 characters, and a service's name may have more.
    pub(super) fn pin_prefix(service: &ServiceName) -> String {
        let name = service.to_string();
        format!("{name:.100}-{:.8}-", blake3::hash(name.as_bytes()).to_hex().as_str())
    }

    /// Finds an image that is present, and keeps it for the service.
    async fn pin(&self, service: &ServiceName, name: &str) -> Result<Option<Image>, Failure> {
        let _guard = self.image_lock.lock().await;
        let Some(inspected) = self.inspect_image(name).await? else { return Ok(None) };
        let tags = inspected.repo_tags.clone().unwrap_or_default();
        let image = image(inspected);
        let tag = Self::pin_prefix(service) + short_id(&image.id);
        if !tags.contains(&format!("{}:{tag}", self.pin_repository())) {
            self.add_pin(&image, tag).await?;
        }
        Ok(Some(image))
    }

    pub(super) async fn add_pin(&self, image: &Image, tag: String) -> Result<(), Failure> {
        let options = TagImageOptions { repo: Some(self.pin_repository()), tag: Some(tag) };
        let tagged = self.api.tag_image(&image.id, Some(options)).await;
        tagged.map_err(engine_error(format!("tag the image {}", short_id(&image.id))))
    }

    /// Unpins the images of one service, or of all, that are not in `kept`.
    pub(super) async fn unpin(
        &self,
        service: Option<&ServiceName>,
        kept: &[Image],
    ) -> Result<Vec<String>, Failure> {
        let _guard = self.image_lock.lock().await;
        let repository = self.pin_repository();
        let prefix = format!("{repository}:{}", service.map(Self::pin_prefix).unwrap_or_default());
        let mut pulled = self.pulled()?;
        let mut removed = Vec::new();
        let unneeded = |id: &str| kept.iter().all(|image| image.id != id);
        for (id, tags) in
            self.tagged_in(&repository).await?.into_iter().filter(|(id, _)| unneeded(id))
        {
            let (own, others): (Vec<_>, Vec<_>) =
                tags.into_iter().partition(|tag| tag.starts_with(&prefix));
            if !own.is_empty() && !others.iter().any(|tag| tag.starts_with(&repository)) {
                for (reference, _) in pulled.0.extract_if(.., |(_, pulled)| *pulled == id) {
                    let reference = reference.to_string();
                    let tagged = self.inspect_image(&reference).await?;
                    if tagged.is_some_and(|image| image.id.as_ref() == Some(&id)) {
                        self.untag(&reference).await;
                    }
                }
                store::write(&self.pulled_path(), &pulled).ok();
            }
            for pin in &own {
                if self.untag(pin).await {
                    removed.push(short_id(&id).to_owned());
                }
            }
        }
        Ok(removed)
    }

    /// The ID and tags of each image that has a tag in the repository.
    pub(super) async fn tagged_in(
        &self,
        repository: &str,
    ) -> Result<Vec<(String, Vec<String>)>, Failure> {
        let filters = HashMap::from([("reference".to_owned(), vec![repository.to_owned()])]);
        let options = ListImagesOptions { filters: Some(filters), ..ListImagesOptions::default() };
        let images =
            self.api.list_images(Some(options)).await.map_err(engine_error("list images"))?;
        Ok(images.into_iter().map(|image| (image.id, image.repo_tags)).collect())
    }

    /// Removes a tag, and returns whether that removed the image. The engine refuses if a container
    /// uses it, and then it is not ours to remove.
    pub(super) async fn untag(&self, tag: &str) -> bool {
        let outcome = self.api.remove_image(tag, None::<RemoveImageOptions>, None).await;
        outcome.is_ok_and(|items| items.iter().any(|item| item.deleted.is_some()))
    }

    fn pulled_path(&self) -> PathBuf {
        self.home.runtime().join("pulled.json")
    }

    /// Without the record no pulled tag is removed, which loses nothing.
    fn pulled(&self) -> Result<Pulled, Failure> {
        let pulled = store::read_or_set_aside(&self.pulled_path(), |why| tracing::error!("{why}"))?;
        Ok(pulled.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Pulled>(&[include_str!(
            "../../samples/pulled.1.json"
        )]);
    }

    #[test]
    fn an_image_is_the_same_on_an_old_engine_and_a_new_one() {
        let read = |config, digests| {
            let root = json!({"Type": "layers", "Layers": ["sha256:1"]});
            let inspected = json!({"RootFS": root, "Config": config, "RepoDigests": digests});
            image(serde_json::from_value(inspected).unwrap())
        };
        let pin = format!("{PIN_REPOSITORY}@sha256:{}", "a".repeat(64));
        let old = read(json!({"Cmd": ["/app"], "User": "", "WorkingDir": ""}), json!([]));
        let new = read(json!({"Cmd": ["/app"]}), json!([pin]));
        assert_eq!((old.content, old.digests), (new.content, new.digests));
    }
}
