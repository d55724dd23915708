//! Pins image tags to digests, so that every node runs the same images for as long as a revision is kept.

use cutover_protocol::status::Action;
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{ImageRef, Pull};

use super::{declared_volumes, inspection};
use crate::resources::ContainerStatus;
use crate::service_lock::LockedService;
use crate::state::{PodContainer, Release};

impl Release {
    /// The containers whose tags may stand for another image on each node, or at each pull.
    pub fn unpinned(&self) -> Vec<PodContainer> {
        let may_move = |container: &PodContainer| {
            container.pull != Pull::Never
                && !self.pinned.contains_key(&container.name)
                && container.image().is_some_and(|image| !image.has_digest())
        };
        self.containers().into_iter().filter(may_move).collect()
    }

    /// Gives the image to each container that names the tag, and has none yet.
    pub(super) fn pin_tag(&mut self, tag: &ImageRef, image: &ImageRef) {
        for container in self.containers() {
            if container.image() == Some(tag) {
                self.pinned.entry(container.name).or_insert_with(|| image.clone());
            }
        }
    }

    /// Takes what the same command has found under the same tags, for another member of the group.
    pub fn share_images_of(&mut self, other: &Self) {
        for container in other.containers() {
            if let (Some(tag), Some(image)) = (container.image(), other.pinned.get(&container.name))
            {
                self.pin_tag(tag, image);
            }
        }
    }

    /// A copy that pins only the images that were just asked of a registry. Any other may be stale for a
    /// member with `pull: always`.
    pub fn freshly_pulled(&self) -> Self {
        let mut release = self.clone();
        for container in self.containers().iter().filter(|own| own.pull != Pull::Always) {
            release.pinned.remove(&container.name);
        }
        release
    }

    /// With `pull: missing`, a tag goes on standing for the image that runs, as it does on a host.
    pub fn keep_images_of(&mut self, running: &Self) {
        let before = running.containers();
        for container in self.unpinned().into_iter().filter(|own| own.pull == Pull::Missing) {
            let same = before.iter().find(|old| old.image() == container.image());
            if let Some(image) = same.and_then(|old| running.pinned.get(&old.name)) {
                self.pinned.insert(container.name, image.clone());
            }
        }
    }
}

/// Only a node is sure to reach the registry with the right login. So one pulls the images for a
/// short-lived pod, whose status then has their digests. No pod that runs is stopped before that.
pub async fn pin(locked: &LockedService<'_>, release: &mut Release) -> Result<(), Failure> {
    let running = locked.snapshot.current_release();
    if let Some(running) = running {
        release.keep_images_of(running);
    }
    let mut unpinned = release.unpinned();
    if let Some(running) = running.filter(|running| running.template == release.template) {
        // Pods that run by a tag are not replaced only to be given its digest.
        unpinned.retain(|container| container.pull == Pull::Always);
        let is_restart = locked.intent.action == Action::Restart;
        if unpinned.is_empty() && running.has_same_spec(release) && !is_restart {
            release.image_scratch = running.image_scratch.clone();
            return Ok(());
        }
    }
    for image in unpinned.iter().filter_map(PodContainer::image) {
        locked.report(Progress::Pulling { image: image.clone() });
    }
    let inspection = inspection::of_images(locked, release).await?;
    declared_volumes::check(locked, release, &inspection).await?;
    release.image_scratch = declared_volumes::image_scratch(release, &inspection);
    for container in unpinned {
        let Some(tag) = container.image() else { continue };
        // An image that was loaded onto the nodes has no digest by which it could be pulled.
        if let Some(image) =
            inspection.pod.container(&container.name).and_then(ContainerStatus::image)
            && (container.pull == Pull::Always || image.is_in_repository_of(tag))
        {
            release.pin_tag(tag, &image);
            locked.report(Progress::Pulled { image });
        } else if container.pull == Pull::Always {
            let pod = inspection.pod.name();
            let message = format!("the pod {pod} did not report which image the tag stands for");
            return Err(Failure::new(Code::ImageUnavailable, message).hint(
                "name the image by its digest, or by a tag that never moves with `pull: missing`",
            ));
        }
    }
    Ok(())
}
