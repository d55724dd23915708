//! What `prepare` would find, with nothing pulled, pinned or leased.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::agent::{Declared, PrepareSource, Previewed};
use cutover_protocol::report::ServiceStatus;
use cutover_protocol::{Code, Failure};
use cutover_runtime::ImageRequest;
use cutover_spec::Pull;

use super::Service;
use super::ledger::{Ledger, Release};

const RECENT_STARTS: usize = 5;

impl Service {
    pub async fn preview(
        &self,
        declared: Declared,
        status: ServiceStatus,
        neighbours: &[Arc<Self>],
    ) -> Result<Previewed, Failure> {
        let shared = self.check_separation(&declared.template, neighbours).err();
        let mut obstacle = shared.or(self.check_route_and_ports(&declared.template).await.err());
        let (mut release, wish, _) =
            self.resolve(&self.look(), PrepareSource::File(Box::new(declared)))?;
        for (container, wish) in release.container_wishes(wish.as_ref()) {
            let image = self.around.runtime.find_image(&self.name, &wish).await?;
            release.container_images.extend(image.map(|image| (container.name, image)));
        }
        let mut image = None;
        if let Some(wish) = &wish {
            image = self.around.runtime.find_image(&self.name, wish).await?;
            if let (None, ImageRequest::Tag { image: wanted, pull: Pull::Never, .. }) =
                (&image, wish)
            {
                let message = format!("{wanted} is not on the host, and `pull` is never");
                obstacle.get_or_insert(Failure::new(Code::ImageUnavailable, message));
            }
        }
        release.image = image;
        release.share_own_image();
        if obstacle.is_none() {
            obstacle = self.check_image_volumes(&release).await.err();
        }
        if obstacle.is_none() {
            obstacle = self.check_mounts(&release, Some(neighbours), false).await.err();
        }
        let picture = self.look();
        let release = Release { assets: picture.ledger.assets_like(&release), ..release };
        let current = picture.ledger.current();
        Ok(Previewed {
            obstacle: status.trouble.clone().or(obstacle),
            status,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            held: picture.held(Some(&release)),
            has_image: release.image.is_some(),
            running: current.map(|it| it.template.blanked()),
            differences: current.map(|it| it.differences(&release)).unwrap_or_default(),
            startups: recent_startups(&picture.ledger),
        })
    }
}

fn recent_startups(ledger: &Ledger) -> Vec<Duration> {
    let seconds = ledger.history.iter().rev().filter_map(|entry| entry.startup);
    seconds.filter_map(|it| Duration::try_from_secs_f64(it).ok()).take(RECENT_STARTS).collect()
}
