//! Splits an image or a folder into blobs, and compresses each when the first host asks for it.
//!
//! A blob is compressed in blocks, each a separate gzip member. So all cores work on one layer,
//! sending starts at once, and the concatenated members are a file that every engine reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use cutover_archive::{SavedImage, Span};
use cutover_protocol::transfer::{Digest, TransferManifest};
use cutover_protocol::{Code, Failure};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::OnceCell;

use crate::{Engine, LocalImage, listing};

const BLOCK: u64 = 1 << 20;
/// Higher levels take twice the time for a few percent.
const LEVEL: u32 = 3;
/// How gzip and zstd begin. containerd's store saves layers as it got them.
const COMPRESSED: [&[u8]; 2] = [&[0x1f, 0x8b, 0x08], &[0x28, 0xb5, 0x2f, 0xfd]];

enum Source {
    Plain(Span),
    Compressed(Span),
    /// It is open only while a block is read, because a folder may have more files than a process
    /// may open.
    Path(PathBuf),
}

struct Blob {
    source: Source,
    length: u64,
    blocks: Vec<Mutex<Option<Span>>>,
}

type Blobs = BTreeMap<Digest, Arc<Blob>>;

/// A file with no name, which holds what has been compressed.
struct Spool {
    file: Arc<File>,
    end: AtomicU64,
}

enum Contents {
    /// It is saved only if a host lacks it.
    Image(Engine, Box<LocalImage>, OnceCell<Result<Blobs, Failure>>),
    Folder(Blobs),
}

pub struct Artifact {
    transfer: TransferManifest,
    contents: Contents,
    spool: Arc<Spool>,
}

/// The next part of a blob, compressed.
pub struct Block {
    pub blob: Digest,
    pub bytes: Span,
    /// How much of [`Artifact::length`] it stands for.
    pub length: u64,
    pub is_last: bool,
}

fn pack_failed(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::TransferFailed, format!("could not pack it on this machine: {error}"))
        .hint("it needs room in TMPDIR, and files that do not change meanwhile")
}

impl Spool {
    fn new() -> Result<Arc<Self>, Failure> {
        let file = tempfile::tempfile().map_err(pack_failed)?.into();
        Ok(Arc::new(Self { file, end: AtomicU64::new(0) }))
    }

    fn put(&self, bytes: &[u8]) -> io::Result<Span> {
        let length = bytes.len() as u64;
        let start = self.end.fetch_add(length, Ordering::Relaxed);
        self.file.write_all_at(bytes, start)?;
        Ok(Span::new(self.file.clone(), start, length))
    }
}

impl Blob {
    fn new(source: Source, length: u64) -> Arc<Self> {
        let blocks = (0..length.div_ceil(BLOCK).max(1)).map(|_| Mutex::default()).collect();
        Arc::new(Self { source, length, blocks })
    }

    fn plain(span: Span) -> Arc<Self> {
        Self::new(Source::Plain(span.clone()), span.length())
    }

    fn layer(span: Span) -> io::Result<Arc<Self>> {
        let head = span.part(0, 4).bytes()?;
        if COMPRESSED.iter().any(|magic| head.starts_with(magic)) {
            return Ok(Self::new(Source::Compressed(span.clone()), span.length()));
        }
        Ok(Self::plain(span))
    }

    fn block(&self, index: usize, spool: &Spool) -> io::Result<Span> {
        let mut block = self.blocks[index].lock().unwrap_or_else(PoisonError::into_inner);
        let offset = index as u64 * BLOCK;
        let whole = match (&*block, &self.source) {
            (Some(done), _) => return Ok(done.clone()),
            (None, Source::Compressed(span)) => return Ok(span.part(offset, BLOCK)),
            (None, Source::Plain(span)) => span.clone(),
            (None, Source::Path(path)) => {
                Span::new(Arc::new(fs_err::File::open(path)?.into()), 0, self.length)
            }
        };
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(LEVEL));
        encoder.write_all(&whole.part(offset, BLOCK).bytes()?)?;
        Ok(block.insert(spool.put(&encoder.finish()?)?).clone())
    }
}

impl Artifact {
    pub fn of_image(engine: &Engine, image: &LocalImage) -> Result<Self, Failure> {
        Ok(Self {
            transfer: TransferManifest {
                key: image.key.clone(),
                layers: image.layers.clone(),
                reuses_blobs: true,
            },
            contents: Contents::Image(engine.clone(), image.clone().into(), OnceCell::new()),
            spool: Spool::new()?,
        })
    }

    pub fn of_folder(root: &Path, left_out: &BTreeSet<PathBuf>) -> Result<Self, Failure> {
        let listed = listing::list(root, left_out).map_err(|error| {
            Failure::new(Code::FilesUnavailable, format!("cannot ship {}: {error}", root.display()))
                .hint(
                    "`files` names the folder that your build fills, with only what the app needs",
                )
        })?;
        let (spool, listing) = (Spool::new()?, serde_json::to_vec(&listed.listing));
        let listing = listing.map_err(pack_failed)?;
        let key = Digest::of(blake3::hash(&listing));
        let files = listed.files.into_iter();
        let mut blobs: Blobs = files
            .map(|(digest, (path, size))| (digest, Blob::new(Source::Path(path), size)))
            .collect();
        blobs.insert(key.clone(), Blob::plain(spool.put(&listing).map_err(pack_failed)?));
        let transfer = TransferManifest { key, layers: Vec::new(), reuses_blobs: true };
        Ok(Self { transfer, contents: Contents::Folder(blobs), spool })
    }

    pub fn transfer(&self) -> &TransferManifest {
        &self.transfer
    }

    pub fn is_image(&self) -> bool {
        matches!(self.contents, Contents::Image(..))
    }

    /// How many different layers or files it has.
    pub async fn count(&self) -> Result<usize, Failure> {
        Ok(self.blobs().await?.len() - 1)
    }

    async fn blobs(&self) -> Result<&Blobs, Failure> {
        let (engine, image, saved) = match &self.contents {
            Contents::Folder(blobs) => return Ok(blobs),
            Contents::Image(engine, image, saved) => (engine, image, saved),
        };
        let save = async || {
            let hashes: Vec<_> = image.layers.iter().map(Digest::as_str).collect();
            let saved =
                SavedImage::read(engine.save(image).await?, &hashes).map_err(pack_failed)?;
            let mut blobs = Blobs::from([(image.key.clone(), Blob::plain(saved.config))]);
            for (digest, layer) in image.layers.iter().zip(saved.layers) {
                blobs.insert(digest.clone(), Blob::layer(layer).map_err(pack_failed)?);
            }
            Ok(blobs)
        };
        saved.get_or_init(save).await.as_ref().map_err(Failure::clone)
    }

    async fn chosen(&self, names: &[Digest]) -> Result<Vec<(Digest, Arc<Blob>)>, Failure> {
        let blobs = self.blobs().await?;
        let blob = |name: &Digest| Some((name.clone(), blobs.get(name)?.clone()));
        let chosen: Option<_> = names.iter().map(blob).collect();
        chosen.ok_or_else(|| Failure::new(Code::Internal, "a host asked for an unknown blob"))
    }

    /// The size of these blobs before compression.
    pub async fn length(&self, names: &[Digest]) -> Result<u64, Failure> {
        Ok(self.chosen(names).await?.iter().map(|(_, blob)| blob.length).sum())
    }

    /// The blocks of these blobs, in order.
    pub async fn blocks(
        &self,
        names: &[Digest],
    ) -> Result<impl Stream<Item = Result<Block, Failure>> + use<>, Failure> {
        let places = self.chosen(names).await?.into_iter().flat_map(|(name, blob)| {
            (0..blob.blocks.len()).map(move |index| (name.clone(), blob.clone(), index))
        });
        let spool = self.spool.clone();
        let pack = move |(name, blob, index): (Digest, Arc<Blob>, usize)| {
            let spool = spool.clone();
            tokio::task::spawn_blocking(move || {
                Ok(Block {
                    blob: name,
                    bytes: blob.block(index, &spool).map_err(pack_failed)?,
                    length: (blob.length - index as u64 * BLOCK).min(BLOCK),
                    is_last: index + 1 == blob.blocks.len(),
                })
            })
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let packed = stream::iter(places).map(pack).buffered(cores);
        Ok(packed.map(|joined| joined.map_err(pack_failed)?))
    }
}
