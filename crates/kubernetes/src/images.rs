//! Making a file's images the same on every node, and for as long as its revision is kept.

use std::collections::BTreeSet;

use cutover_backend::logins::build_secrets;
use cutover_backend::{BuildEvent, ProgressEvent, listed};
use cutover_build::{BuildRequest, Engine, Platform};
use cutover_plan::revision::RevisionStatus;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{Build, ImageRef, Pull, Service};

use crate::api::Kind;
use crate::change::Change;
use crate::image_volumes::image_scratch;
use crate::pods::{Container, text};
use crate::release::{Part, Release};
use crate::{Cluster, manifest};

impl Release {
    /// The containers whose tags may stand for another image on each node, or at each pull.
    pub fn unpinned(&self) -> Vec<Part> {
        let may_move = |it: &Part| {
            it.pull != Pull::Never
                && !self.pinned.contains_key(&it.name)
                && it.template.app.image.as_ref().is_some_and(|image| !image.has_digest())
        };
        self.parts().into_iter().filter(may_move).collect()
    }

    /// Gives the image to each container that names the tag, and has none yet.
    fn pin_tag(&mut self, tag: &ImageRef, image: &ImageRef) {
        for part in self.parts() {
            if part.template.app.image.as_ref() == Some(tag) {
                self.pinned.entry(part.name).or_insert_with(|| image.clone());
            }
        }
    }

    /// Takes what the same command has found under the same tags, for another member of the group.
    pub fn share_images_of(&mut self, other: &Self) {
        for part in other.parts() {
            if let (Some(tag), Some(image)) =
                (&part.template.app.image, other.pinned.get(&part.name))
            {
                self.pin_tag(tag, image);
            }
        }
    }

    /// The same, with only the images that were just asked of a registry. Any other may be stale for a
    /// member with `pull: always`.
    pub fn pulled_afresh(&self) -> Self {
        let mut release = self.clone();
        for part in self.parts().into_iter().filter(|part| part.pull != Pull::Always) {
            release.pinned.remove(&part.name);
        }
        release
    }

    /// With `pull: missing`, a tag goes on standing for the image that runs, as it does on a host.
    pub fn keep_images_of(&mut self, running: &Self) {
        let before = running.parts();
        for part in self.unpinned().into_iter().filter(|part| part.pull == Pull::Missing) {
            let same = before.iter().find(|old| old.template.app.image == part.template.app.image);
            if let Some(image) = same.and_then(|old| running.pinned.get(&old.name)) {
                self.pinned.insert(part.name, image.clone());
            }
        }
    }
}

impl Cluster {
    /// A user who may not list nodes most likely has the usual ones.
    async fn platform(&self) -> Result<Platform, Failure> {
        let nodes = match self.api().await?.list(Kind::Node, "kubernetes.io/os=linux").await {
            Err(failure) if failure.code == Code::ClusterDenied => Vec::new(),
            nodes => nodes?,
        };
        let architectures = nodes.iter().map(|it| text(&it["status"]["nodeInfo"]["architecture"]));
        let mut platforms: BTreeSet<_> =
            architectures.map(|it| Platform::new("linux", it)).collect();
        if platforms.len() > 1 {
            let message = format!(
                "`build.push` is for one platform, and the nodes have {}",
                listed(platforms)
            );
            return Err(Failure::new(Code::WrongArchitecture, message)
                .hint("push an image for all of them yourself, and name it with `--image`"));
        }
        Ok(platforms.pop_first().unwrap_or_else(|| Platform::new("linux", "amd64")))
    }

    /// Builds and pushes the replica's own image.
    pub(crate) async fn push(
        &self,
        file: &Service,
        build: &Build,
        release: &mut Release,
    ) -> Result<(), Failure> {
        let Some(name) = &file.template.app.image else { return Ok(()) };
        let sink = &self.sink;
        let tell = |news| sink(ProgressEvent::Supply(news));
        let say = |line| tell(BuildEvent::Said(line));
        let (platform, engine) = (&self.platform().await?, Engine::find().await?);
        let (service, secrets, login) =
            (&file.name, &build_secrets(build).await?, release.settings.login.as_ref());
        tell(BuildEvent::Building { service: service.clone(), platform: platform.to_string() });
        let order = BuildRequest { service: file, build, platform, secrets, login };
        let image = engine.build(order, &say).await?;
        tell(BuildEvent::Built { service: service.clone(), layers: image.layers.len() });
        tell(BuildEvent::Pushing { image: name.clone() });
        let digest = engine.push(&image, name, login, &say).await?;
        tell(BuildEvent::Pushed { image: digest.clone() });
        release.pin_tag(name, &digest);
        Ok(())
    }
}

impl Change<'_> {
    /// Only a node is sure to reach the registry with the right login. So one pulls the images for a
    /// short-lived pod, whose status then has their digests. No pod that runs is stopped before that.
    pub async fn pin(&self, release: &mut Release) -> Result<(), Failure> {
        let running = self.current().ok().map(|current| current.release);
        if let Some(running) = &running {
            release.keep_images_of(running);
        }
        let mut movable = release.unpinned();
        // Pods that run by a tag are not replaced only to be given its digest.
        if running.as_ref().is_some_and(|running| running.template == release.template) {
            movable.retain(|part| part.pull == Pull::Always);
        }
        let is_known = self
            .found
            .held(Some(release))
            .iter()
            .flatten()
            .any(|it| it.same_spec && it.standing == RevisionStatus::Current);
        if is_known && movable.is_empty() && self.intent.action != Action::Restart {
            release.image_scratch =
                running.map(|running| running.image_scratch).unwrap_or_default();
            return Ok(());
        }
        let images = movable.iter().filter_map(|it| it.template.app.image.clone());
        images.for_each(|image| self.tell(Progress::Pulling { image }));
        let trial = self.run_trial(&manifest::image_trial(release, &release.parts())).await?;
        self.check_image_volumes(release, &trial).await?;
        release.image_scratch = image_scratch(release, &trial);
        let pod = trial.pod;
        for part in movable {
            let image =
                pod.containers().find(|it| it.name() == part.name).and_then(Container::image);
            let Some(tag) = &part.template.app.image else { continue };
            // An image that was loaded onto the nodes has no digest by which it could be pulled.
            let is_usable = |image: &ImageRef| {
                image.has_digest() && (part.pull == Pull::Always || image.is_in_repository_of(tag))
            };
            if let Some(image) = image.filter(is_usable) {
                self.tell(Progress::Pulled { image: image.clone() });
                release.pin_tag(tag, &image);
            } else if part.pull == Pull::Always {
                return Err(late(pod.name()));
            }
        }
        Ok(())
    }
}

fn late(pod: &str) -> Failure {
    Failure::new(
        Code::ImageUnavailable,
        format!("the pod {pod} did not tell which image the tag stands for"),
    )
    .hint("name the image by its digest, or by a tag that never moves with `pull: missing`")
}
