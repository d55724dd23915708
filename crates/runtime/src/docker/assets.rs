//! Copies static files out of an image.

use std::io;

use bollard::query_parameters::DownloadFromContainerOptions;
use cutover_protocol::Failure;
use cutover_protocol::status::Image;
use cutover_spec::Engine;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Docker;
use super::engine::{error_text, has_status};
use crate::assets::{AssetCopy, off_thread};

impl Docker {
    pub(super) async fn extract(
        &self,
        image: &Image,
        request: AssetCopy,
    ) -> Result<String, Failure> {
        // Docker's archive has the folder itself at its top, and Podman's what is in it.
        let depth = usize::from(self.engine == Engine::Docker);
        self.read_image(image, async move |api, id| download(&api, &id, request, depth).await).await
    }
}

async fn download(
    api: &bollard::Docker,
    id: &str,
    request: AssetCopy,
    depth: usize,
) -> Result<String, Failure> {
    // With `/.` the engine follows a link to the folder, within the image.
    let options = DownloadFromContainerOptions { path: format!("{}/.", request.from) };
    let mut chunks = api.download_from_container(id, Some(options)).boxed();
    let first = match chunks.next().await {
        Some(Err(error)) if has_status(&error, 404) => {
            return Err(request.unavailable("is not in the image"));
        }
        Some(Err(error)) => {
            return Err(request.unavailable(&format!("cannot be read: {}", error_text(error))));
        }
        first => first,
    };
    let chunks = stream::iter(first).chain(chunks).map_err(io::Error::other);
    let archive = SyncIoBridge::new(StreamReader::new(chunks));
    off_thread(move || request.copy_archive(archive, depth)).await
}
