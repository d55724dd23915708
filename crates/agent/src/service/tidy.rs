//! Letting go of revisions and images that nothing needs.

use std::sync::Arc;

use cutover_plan::revision::RevisionStatus;
use cutover_protocol::Failure;

use super::Service;
use super::ledger::Release;
use super::picture::Custody;

impl Service {
    /// Names the images that were removed. It leaves a change that is under way alone.
    pub async fn tidy(&self) -> Result<Vec<String>, Failure> {
        let _images = self.images.lock().await;
        let kept: Vec<_> = {
            let mut picture = self.look();
            if picture.custody != Custody::Ours || picture.attempt.is_some() {
                return Ok(Vec::new());
            }
            let mut in_use = picture.revisions_in_use();
            in_use.extend(picture.ledger.hold.as_ref().map(|hold| hold.release.revision.clone()));
            in_use.extend(picture.previous.as_ref().map(|(release, _)| release.revision.clone()));
            let is_needed = |it: &Release| {
                it.standing != RevisionStatus::Abandoned || in_use.contains(&it.revision)
            };
            if !picture.ledger.releases.iter().all(is_needed) {
                picture.write(|ledger| ledger.releases.retain(is_needed))?;
            }
            let releases = picture
                .ledger
                .releases
                .iter()
                .chain(picture.running_step().map(|run| &run.release));
            releases.flat_map(Release::images).cloned().collect()
        };
        self.release_mounts().await?;
        self.prune_assets().await?;
        let removed = self.around.runtime.release_images(&self.name, &kept).await?;

        let mut picture = self.look();
        let is_deleted = picture.ledger.releases.is_empty() && picture.ledger.history.is_empty();
        if is_deleted
            && picture.ledger.steps.is_empty()
            && picture.replicas.is_empty()
            && picture.sent_route == Some(None)
            && picture.sent_listing == Some(None)
        {
            picture.forget()?;
        }
        Ok(removed)
    }

    pub(super) fn tidy_soon(self: &Arc<Self>) {
        let service = self.clone();
        tokio::spawn(async move {
            service.tidy().await.inspect_err(|failure| tracing::warn!("{failure}"))
        });
    }
}
