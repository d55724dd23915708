//! Reading static files out of an image, through a container that never starts.

use std::io;

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, RemoveContainerOptions,
};
use cutover_spec::Engine;
use cutover_wire::Failure;
use cutover_wire::report::Image;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::engine::{has_status, refused, words};
use super::{Docker, labels};
use crate::assets::{AssetOrder, off_thread};

impl Docker {
    pub(super) async fn extract(
        &self,
        image: &Image,
        order: AssetOrder,
    ) -> Result<String, Failure> {
        let body = ContainerCreateBody {
            image: Some(image.id.clone()),
            // The engine wants one, though it never runs.
            entrypoint: Some(vec!["/none".to_owned()]),
            labels: Some(labels::of_kind(&self.home, labels::ONE_OFF)),
            host_config: Some(HostConfig {
                network_mode: Some("none".to_owned()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        // Docker's archive has the folder itself at its top, and Podman's what is in it.
        let (api, depth) = (self.api.clone(), usize::from(self.engine == Engine::Docker));
        // A task of its own, so that the container goes even where the caller does.
        let work = tokio::spawn(async move {
            let created = api.create_container(None::<CreateContainerOptions>, body).await;
            let id = created.map_err(refused("create a container to read the assets from"))?.id;
            let copied = download(&api, &id, order, depth).await;
            // Its only volumes are the nameless ones that the image declares.
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            if let Err(error) = api.remove_container(&id, Some(options)).await {
                tracing::warn!("failed to remove the container {id}: {}", words(error));
            }
            copied
        });
        work.await.map_err(io::Error::from)?
    }
}

async fn download(
    api: &bollard::Docker,
    id: &str,
    order: AssetOrder,
    depth: usize,
) -> Result<String, Failure> {
    // With `/.` the engine follows a link to the folder, within the image.
    let options = DownloadFromContainerOptions { path: format!("{}/.", order.from) };
    let mut chunks = api.download_from_container(id, Some(options)).boxed();
    let first = match chunks.next().await {
        Some(Err(error)) if has_status(&error, 404) => {
            return Err(order.refusal("is not in the image"));
        }
        Some(Err(error)) => return Err(order.refusal(&format!("cannot be read: {}", words(error)))),
        first => first,
    };
    let chunks = stream::iter(first).chain(chunks).map_err(io::Error::other);
    let archive = SyncIoBridge::new(StreamReader::new(chunks));
    off_thread(move || order.copy_archive(archive, depth)).await
}
