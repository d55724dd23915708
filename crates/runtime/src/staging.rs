//! Stages the blobs of a transfer until all have arrived.
//!
//! Nothing reads them before that, so an interrupted transfer leaves only this folder, which is
//! removed when the lease ends.

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use cutover_protocol::agent::Deliver;
use cutover_protocol::transfer::Digest;
use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use cutover_state::{StateDir, private_dir};
use flate2::bufread::MultiGzDecoder;

use crate::assets::off_thread;

#[derive(Debug, Clone)]
pub struct StagingArea(PathBuf);

pub(crate) fn transfer_failed(error: impl std::fmt::Display) -> Failure {
    Failure::reported(Code::TransferFailed, format!("the transfer failed: {error}"))
        .or_hint("nothing of it was kept; run the command again")
}

impl StagingArea {
    fn all(home: &StateDir) -> PathBuf {
        home.runtime().join("docks")
    }

    pub fn of(home: &StateDir, service: &ServiceName) -> Self {
        Self(Self::all(home).join(service.to_string()))
    }

    /// Removes what an agent that was killed has left.
    pub fn clear_all(home: &StateDir) {
        std::fs::remove_dir_all(Self::all(home)).ok();
    }

    /// Empties the area at once, and deletes its files in the background.
    pub fn clear(&self) {
        let trash = self.0.with_file_name(format!("gone-{:x}", fastrand::u64(..)));
        if std::fs::rename(&self.0, &trash).is_ok() {
            std::thread::spawn(|| std::fs::remove_dir_all(trash));
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub async fn store(&self, call: Deliver, bytes: Vec<u8>) -> Result<(), Failure> {
        let staging = self.clone();
        off_thread(move || staging.append(&call, &bytes).map_err(transfer_failed)).await
    }

    fn append(&self, call: &Deliver, bytes: &[u8]) -> io::Result<()> {
        let whole = self.0.join(call.blob.as_str());
        let part = whole.with_extension("part");
        let mut file = if call.offset == 0 {
            private_dir(&self.0)?;
            fs_err::File::create(&part)?
        } else {
            fs_err::OpenOptions::new().append(true).open(&part)?
        };
        if file.metadata()?.len() != call.offset {
            return Err(io::Error::other("an earlier part of it was lost"));
        }
        file.write_all(bytes)?;
        if call.is_last { fs_err::rename(part, whole) } else { Ok(()) }
    }

    pub(crate) fn has(&self, blob: &Digest) -> bool {
        self.0.join(blob.as_str()).exists()
    }

    /// The blobs that have not arrived, without duplicates.
    pub(crate) fn missing_blobs<'a>(&self, blobs: impl Iterator<Item = &'a Digest>) -> Vec<Digest> {
        let blobs: std::collections::BTreeSet<_> = blobs.collect();
        blobs.into_iter().filter(|blob| !self.has(blob)).cloned().collect()
    }

    /// Opens a blob as it arrived, still compressed.
    pub(crate) fn open(&self, blob: &Digest) -> io::Result<std::fs::File> {
        Ok(fs_err::File::open(self.0.join(blob.as_str()))?.into())
    }

    pub(crate) fn unpack(&self, blob: &Digest) -> io::Result<impl Read + use<>> {
        Ok(MultiGzDecoder::new(BufReader::new(self.open(blob)?)))
    }

    pub(crate) fn read(&self, blob: &Digest) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.unpack(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
