//! Uploads to one host what it lacks of an artifact: of the blobs the segments, and of those the chunks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use cutover_build::{Artifact, Blob, Segment, pack_failed};
use cutover_protocol::agent::{Deliver, Offer, OfferChunks, OfferSegments, TakeFiles};
use cutover_protocol::console::Data;
use cutover_protocol::transfer::{Digest, Gaps, MAX_SLICE, TransferManifest};
use cutover_protocol::{Code, Progress};
use futures_util::{StreamExt, stream};

use crate::HostFailure;
use crate::agent_client::Pending;
use crate::lease::Lease;

/// How much may be on its way: enough to fill a long link, and little for other calls to wait behind.
const WINDOW_BYTES: usize = 2 << 20;
/// Their chunk lists make a call of about 130 kB.
const SEGMENTS_PER_OFFER: usize = 64;

/// What a host lacks.
#[derive(Default)]
struct Missing {
    gaps: Vec<(Arc<Segment>, Gaps)>,
    /// Whether its cache had any of it.
    is_partial: bool,
    /// The bytes of the lists that it took to find that out.
    listed: usize,
}

/// A slice that the host has not yet confirmed.
struct PendingSlice<'a> {
    call: Pending<'a, Deliver>,
    bytes: usize,
    /// The uncompressed bytes that have arrived with it, counted from the start.
    reaches: u64,
}

fn size(gaps: &Gaps) -> u64 {
    gaps.iter().map(|(start, end)| end.saturating_sub(*start) as u64).sum()
}

fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

impl Lease<'_> {
    /// Once this returns, the host can prepare the artifact. It says whether all of it was sent.
    pub async fn ship(
        &self,
        artifact: &Artifact,
        transfer: &TransferManifest,
    ) -> Result<bool, HostFailure> {
        let offer = Offer { generation: self.generation(), transfer: transfer.clone() };
        let lacking = self.client.ask(offer).await?;
        if lacking.is_empty() {
            self.report(Progress::ShipSkipped);
            return Ok(false);
        }
        self.ship_blobs(artifact, &lacking, transfer.reuses_blobs).await
    }

    /// Once this returns, the host has its copy of the files of a relative mount.
    pub async fn ship_mounted(&self, files: &Artifact) -> Result<(), HostFailure> {
        let key = &files.transfer().key;
        let take =
            || self.client.ask(TakeFiles { generation: self.generation(), key: key.clone() });
        if take().await? {
            return Ok(());
        }
        let is_whole = self.ship_blobs(files, std::slice::from_ref(key), true).await?;
        match take().await {
            Err(failed) if failed.failure.code == Code::TransferFailed && !is_whole => {
                self.report(Progress::ShippingWhole { why: failed.failure.message });
                self.ship_blobs(files, std::slice::from_ref(key), false).await?;
                take().await.map(drop)
            }
            taken => taken.map(drop),
        }
    }

    async fn ship_blobs(
        &self,
        artifact: &Artifact,
        lacking: &[Digest],
        reuses_cache: bool,
    ) -> Result<bool, HostFailure> {
        let blobs = artifact.blobs(lacking).await.map_err(|failure| self.client.blame(failure))?;
        let missing = self.find_missing(&blobs, reuses_cache).await?;
        let (path, of) = (artifact.path(), artifact.count());
        let bytes = (missing.listed + self.send(missing.gaps, path).await?) as u64;
        let pieces = if path.is_none() { lacking.len() - 1 } else { of };
        self.report(Progress::Shipped { path: path.map(str::to_owned), pieces, of, bytes });
        Ok(pieces == of && !missing.is_partial)
    }

    async fn find_missing(
        &self,
        blobs: &[Arc<Blob>],
        reuses_cache: bool,
    ) -> Result<Missing, HostFailure> {
        let segments = blobs.iter().flat_map(|blob| &blob.segments);
        let mut by_name: BTreeMap<_, _> =
            segments.map(|segment| (&segment.name, segment)).collect();
        let outlines = blobs.iter().map(|blob| blob.outline.clone()).collect();
        let offer = OfferSegments { generation: self.generation(), blobs: outlines, reuses_cache };
        let mut missing = Missing { listed: json_size(&offer), ..Missing::default() };
        let names = self.client.ask(offer).await?;
        let segments: Vec<_> =
            names.iter().filter_map(|name| by_name.remove(name)).cloned().collect();
        missing.is_partial = !by_name.is_empty();
        for batch in segments.chunks(SEGMENTS_PER_OFFER) {
            let list =
                |segment: &Arc<Segment>| (segment.name.clone(), Data(segment.chunks.0.clone()));
            let segments = batch.iter().map(list).collect();
            let offer = OfferChunks { generation: self.generation(), segments, reuses_cache };
            missing.listed += json_size(&offer);
            for (segment, gaps) in batch.iter().zip(self.client.ask(offer).await?) {
                missing.is_partial |= !segment.is_all(&gaps);
                if !gaps.is_empty() {
                    missing.gaps.push((segment.clone(), gaps));
                }
            }
        }
        Ok(missing)
    }

    /// Compresses on all cores while it sends, and returns the bytes that were sent.
    async fn send(
        &self,
        missing: Vec<(Arc<Segment>, Gaps)>,
        path: Option<&str>,
    ) -> Result<usize, HostFailure> {
        let total: u64 = missing.iter().map(|(_, gaps)| size(gaps)).sum();
        let (began, mut reported) = (Instant::now(), 0);
        let report = |sent, seconds| {
            self.report(Progress::Shipping { path: path.map(str::to_owned), sent, total, seconds });
        };
        if total > 0 {
            report(0, 0);
        }
        let mut arrived = |sent| {
            let seconds = began.elapsed().as_secs();
            if seconds > std::mem::replace(&mut reported, seconds) {
                report(sent, seconds);
            }
        };
        let compress = |(segment, gaps): (Arc<Segment>, Gaps)| {
            tokio::task::spawn_blocking(move || {
                segment.compress(&gaps).map(|bytes| (segment.name.clone(), size(&gaps), bytes))
            })
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut fillings = stream::iter(missing).map(compress).buffered(cores);
        let mut pending = VecDeque::<PendingSlice>::new();
        let (mut in_flight, mut sent, mut done) = (0, 0, 0);
        while let Some(filling) = fillings.next().await {
            let filling = filling.unwrap_or_else(|error| Err(error.into()));
            let (name, size, bytes) =
                filling.map_err(|error| self.client.blame(pack_failed(error)))?;
            for (offset, slice) in (0..).step_by(MAX_SLICE).zip(bytes.chunks(MAX_SLICE)) {
                let (length, end) = (slice.len(), offset + slice.len() as u64);
                let (segment, is_last) = (name.clone(), end == bytes.len() as u64);
                let call =
                    Deliver { generation: self.generation(), segment, offset, length, is_last };
                pending.push_back(PendingSlice {
                    call: self.client.start_with(call, slice.to_vec()),
                    bytes: length,
                    reaches: done + size * end / bytes.len() as u64,
                });
                in_flight += length;
                while in_flight > WINDOW_BYTES
                    && let Some(mut oldest) = pending.pop_front()
                {
                    oldest.call.next().await?;
                    in_flight -= oldest.bytes;
                    arrived(oldest.reaches);
                }
            }
            (sent, done) = (sent + bytes.len(), done + size);
        }
        for mut slice in pending {
            slice.call.next().await?;
            arrived(slice.reaches);
        }
        Ok(sent)
    }
}
