//! Uploads to one host the layers or files of an artifact that it lacks.

use std::collections::VecDeque;
use std::pin::pin;

use cutover_build::Artifact;
use cutover_protocol::agent::{Deliver, Offer};
use cutover_protocol::transfer::{Digest, MAX_SLICE, TransferManifest};
use cutover_protocol::{Failure, Progress};
use futures_util::StreamExt;

use crate::HostFailure;
use crate::agent_client::Pending;
use crate::lease::Lease;

/// How much may be on its way: enough to fill a long link, and little for other calls to wait behind.
const WINDOW_BYTES: usize = 2 << 20;
const WINDOW_CALLS: usize = 1024;

/// A slice that the host has not yet confirmed.
struct PendingSlice<'a> {
    call: Pending<'a, Deliver>,
    bytes: usize,
    /// The uncompressed bytes that have arrived with it.
    completes: u64,
}

impl Lease<'_> {
    /// Once this returns, the host can prepare the artifact. It says whether all of it was sent.
    pub async fn ship(
        &self,
        artifact: &Artifact,
        transfer: &TransferManifest,
    ) -> Result<bool, HostFailure> {
        let offer =
            || self.client.ask(Offer { generation: self.generation(), transfer: transfer.clone() });
        let mut lacking = offer().await?;
        if lacking.is_empty() && transfer.reuses_blobs {
            self.report(Progress::ShipSkipped);
            return Ok(false);
        }
        let mut bytes = 0;
        // A host knows which files it lacks only once it has their listing.
        if !artifact.is_image() && lacking.contains(&transfer.key) {
            bytes += self.send(artifact, &lacking, |_| ()).await?;
            lacking = offer().await?;
        }
        let blame = |failure| self.client.blame(failure);
        let total = artifact.length(&lacking).await.map_err(blame)?;
        if total > 0 {
            self.report(Progress::Shipping { sent: 0, total });
        }
        let mut told = 0;
        let tell = |sent: u64| {
            if sent - told > total / 200 {
                told = sent;
                self.report(Progress::Shipping { sent, total });
            }
        };
        bytes += self.send(artifact, &lacking, tell).await?;
        let pieces = lacking.iter().filter(|blob| **blob != transfer.key).count();
        let of = artifact.count().await.map_err(blame)?;
        self.report(Progress::Shipped { is_image: artifact.is_image(), pieces, of, bytes });
        Ok(pieces == of)
    }

    /// Gives the bytes that were sent, and tells `arrived` how many there were before compression.
    async fn send(
        &self,
        artifact: &Artifact,
        pieces: &[Digest],
        mut arrived: impl FnMut(u64),
    ) -> Result<u64, HostFailure> {
        let blame = |failure: Failure| self.client.blame(failure);
        let mut blocks = pin!(artifact.blocks(pieces).await.map_err(blame)?);
        let mut pending = VecDeque::<PendingSlice>::new();
        let (mut in_flight, mut sent, mut done, mut offset) = (0, 0, 0, 0);
        while let Some(block) = blocks.next().await.transpose().map_err(blame)? {
            for start in (0..block.bytes.length()).step_by(MAX_SLICE) {
                let slice = block.bytes.part(start, MAX_SLICE as u64);
                let ends_block = start + slice.length() == block.bytes.length();
                let bytes = slice.bytes().map_err(|error| blame(error.into()))?;
                let (length, is_last) = (bytes.len(), block.is_last && ends_block);
                let blob = block.blob.clone();
                let call = Deliver { generation: self.generation(), blob, offset, length, is_last };
                pending.push_back(PendingSlice {
                    call: self.client.start_with(call, bytes),
                    bytes: length,
                    completes: if ends_block { block.length } else { 0 },
                });
                offset = if is_last { 0 } else { offset + slice.length() };
                (in_flight, sent) = (in_flight + length, sent + slice.length());
                while (in_flight > WINDOW_BYTES || pending.len() > WINDOW_CALLS)
                    && let Some(mut slice_call) = pending.pop_front()
                {
                    slice_call.call.next().await?;
                    (in_flight, done) = (in_flight - slice_call.bytes, done + slice_call.completes);
                    arrived(done);
                }
            }
        }
        for mut slice_call in pending {
            slice_call.call.next().await?;
            done += slice_call.completes;
            arrived(done);
        }
        Ok(sent)
    }
}
