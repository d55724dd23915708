//! Loads a transferred image into the engine, from the layers that arrived and those that the host
//! has.
//!
//! Engines give one image different IDs, so it is identified by the transfer's key, which ends its
//! pin's tag.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};
use std::time::Duration;

use bollard::models::ImageInspect;
use bollard::query_parameters::{ImportImageOptions, ListImagesOptions};
use cutover_archive::{SavedImage, Span};
use cutover_protocol::status::Image;
use cutover_protocol::transfer::{Digest, TransferManifest};
use cutover_protocol::{Failure, Progress};
use cutover_spec::ServiceName;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::Docker;
use super::engine::{engine_error, error_text};
use super::images::image;
use crate::staging::transfer_failed;
use crate::{ProgressSink, StagingArea};

/// Docker's own store does not open the file of a layer that it has. Podman's and containerd's refuse
/// an archive without it, and their drivers have other names.
const LAYER_REUSING_DRIVER: &str = "overlay2";
/// Podman answers only when it has unpacked every layer.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const BUFFER: usize = 256 << 10;

/// An image on the host whose lowest layers are also the transfer's.
struct BaseImage {
    id: String,
    shared: usize,
}

fn layers(image: &ImageInspect) -> Vec<Digest> {
    let ids = image.root_fs.iter().flat_map(|root| root.layers.iter().flatten());
    ids.map_while(|id| Digest::of_layer(id)).collect()
}

fn not_loaded() -> io::Error {
    io::Error::other("the engine accepted the image, but does not have it")
}

fn pin_ending(transfer: &TransferManifest) -> String {
    format!("{:.16}", transfer.key)
}

impl Docker {
    /// Finds the image, whichever service it was transferred for.
    pub(super) async fn find_shipped(
        &self,
        transfer: &TransferManifest,
    ) -> Result<Option<Image>, Failure> {
        let ending = format!("-{}", pin_ending(transfer));
        let pinned = self.tagged_in(&self.pin_repository()).await?;
        let found = pinned.iter().find(|(_, tags)| tags.iter().any(|tag| tag.ends_with(&ending)));
        let Some((id, _)) = found else { return Ok(None) };
        Ok(self
            .inspect_image(id)
            .await?
            .filter(|found| layers(found) == transfer.layers)
            .map(image))
    }

    pub(super) async fn missing_layers(
        &self,
        service: &ServiceName,
        transfer: &TransferManifest,
    ) -> Result<Vec<Digest>, Failure> {
        if self.find_shipped(transfer).await?.is_some() {
            return Ok(Vec::new());
        }
        let shared = self.base_image(transfer).await?.map_or(0, |base_image| base_image.shared);
        let needed = transfer.layers[shared..].iter().chain([&transfer.key]);
        Ok(StagingArea::of(&self.home, service).missing_blobs(needed))
    }

    async fn base_image(&self, transfer: &TransferManifest) -> Result<Option<BaseImage>, Failure> {
        if !transfer.reuses_blobs {
            return Ok(None);
        }
        let listed = self.api.list_images(None::<ListImagesOptions>).await;
        let compare = |id: String| async move {
            let own = layers(&self.inspect_image(&id).await.ok()??);
            let shared = own.iter().zip(&transfer.layers).take_while(|(a, b)| a == b).count();
            (shared > 0).then_some(BaseImage { id, shared })
        };
        let ids = listed.map_err(engine_error("list images"))?.into_iter().map(|image| image.id);
        let candidates: Vec<_> = stream::iter(ids).map(compare).buffered(8).collect().await;
        Ok(candidates.into_iter().flatten().max_by_key(|base_image| base_image.shared))
    }

    /// The image is pinned as it arrives, so one that no revision comes to use is removed.
    pub(super) async fn receive(
        &self,
        service: &ServiceName,
        transfer: &TransferManifest,
        report: ProgressSink<'_>,
    ) -> Result<Image, Failure> {
        let tag = Self::pin_prefix(service) + &pin_ending(transfer);
        let pin = format!("{}:{tag}", self.pin_repository());
        {
            let _guard = self.image_lock.lock().await;
            if let Some(present) = self.find_shipped(transfer).await? {
                return self.add_pin(&present, tag).await.map(|()| present);
            }
        }
        report(Progress::Loading);
        let loaded = self.load(&StagingArea::of(&self.home, service), transfer, &pin).await;
        if loaded.is_err() {
            self.untag(&pin).await;
        }
        loaded.map_err(transfer_failed)
    }

    async fn load(
        &self,
        staging: &StagingArea,
        transfer: &TransferManifest,
        pin: &str,
    ) -> io::Result<Image> {
        let mut layers = BTreeMap::new();
        for layer in transfer.layers.iter().filter(|layer| staging.has(layer)) {
            layers.insert(layer.clone(), Span::whole(staging.open(layer)?)?);
        }
        let driver = self.info().await.map_err(io::Error::other)?.driver.as_deref();
        if driver != Some(LAYER_REUSING_DRIVER)
            && transfer.layers.iter().any(|layer| !layers.contains_key(layer))
        {
            layers.extend(self.export_shared_layers(staging, transfer).await?);
        }
        let names: Vec<_> = transfer.layers.iter().map(|layer| format!("{layer}.tar")).collect();
        let manifest =
            serde_json::json!([{"Config": "config.json", "RepoTags": [pin], "Layers": names}]);
        let config = staging.read(&transfer.key)?;

        let (reader, writer) = tokio::io::duplex(BUFFER);
        let writer = BufWriter::with_capacity(BUFFER, SyncIoBridge::new(writer));
        let writing = tokio::task::spawn_blocking(move || {
            write_archive(writer, layers, &config, manifest.to_string().as_bytes())
        });
        self.import_archive(reader).await?;
        drop(writing);
        let found = self.inspect_image(pin).await.map_err(io::Error::other)?;
        found
            .filter(|found| self::layers(found) == transfer.layers)
            .map(image)
            .ok_or_else(not_loaded)
    }

    /// Returns the last word of the engine's answer, which is the ID of an image that has no tag.
    async fn import_archive(&self, reader: impl AsyncRead + Send + 'static) -> io::Result<String> {
        let mut last_word = String::new();
        let options = ImportImageOptions { quiet: true, ..ImportImageOptions::default() };
        let api = self.api.clone().with_timeout(LOAD_TIMEOUT);
        let mut steps =
            api.import_image_stream(options, ReaderStream::with_capacity(reader, BUFFER), None);
        let rejected = |why| io::Error::other(format!("the engine could not load it: {why}"));
        while let Some(step) = steps.next().await {
            let output_text =
                step.map_err(|error| rejected(error_text(error)))?.stream.unwrap_or_default();
            // With containerd's store this is not reported as an error, and the image exists but
            // cannot run.
            if output_text.contains("Error unpacking image") {
                return Err(rejected(output_text.trim().to_owned()));
            }
            last_word = output_text.split_whitespace().last().map_or(last_word, str::to_owned);
        }
        Ok(last_word)
    }

    pub(super) async fn load_saved(
        &self,
        saved: &Image,
        from: impl AsyncRead + Send + 'static,
    ) -> io::Result<Image> {
        let id = self.import_archive(from).await?;
        let found = self.inspect_image(&id).await.map_err(io::Error::other)?.map(image);
        found.filter(|found| found.architecture == saved.architecture).ok_or_else(not_loaded)
    }

    pub(super) async fn export(&self, id: &str, to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut chunks = self.api.clone().with_timeout(LOAD_TIMEOUT).export_image(id);
        let mut buffered = tokio::io::BufWriter::with_capacity(BUFFER, to);
        while let Some(chunk) = chunks.next().await {
            buffered
                .write_all(&chunk.map_err(|error| io::Error::other(error_text(error)))?)
                .await?;
        }
        buffered.flush().await
    }

    /// Exports the shared layers from the engine, so that they need not be sent again.
    async fn export_shared_layers(
        &self,
        staging: &StagingArea,
        transfer: &TransferManifest,
    ) -> io::Result<Vec<(Digest, Span)>> {
        let base_image = self.base_image(transfer).await.map_err(io::Error::other)?;
        let base_image =
            base_image.ok_or_else(|| io::Error::other("its lower layers have been removed"))?;
        let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(staging.path())?);
        self.export(&base_image.id, &mut file).await?;
        let shared = &transfer.layers[..base_image.shared];
        let hashes: Vec<_> = shared.iter().map(Digest::as_str).collect();
        let saved = SavedImage::read(file.into_std().await, &hashes)?;
        Ok(shared.iter().cloned().zip(saved.layers).collect())
    }
}

/// The manifest comes last, so that no engine takes a part of the archive for an image.
fn write_archive(
    writer: impl Write,
    layers: BTreeMap<Digest, Span>,
    config: &[u8],
    manifest: &[u8],
) -> io::Result<()> {
    let mut archive = tar::Builder::new(writer);
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o600);
        archive.append_data(&mut header, name, content)
    };
    for (digest, mut layer) in layers {
        append(&format!("{digest}.tar"), layer.length(), &mut layer)?;
    }
    for (name, mut bytes) in [("config.json", config), ("manifest.json", manifest)] {
        append(name, bytes.len() as u64, &mut bytes)?;
    }
    archive.into_inner()?.flush()
}
