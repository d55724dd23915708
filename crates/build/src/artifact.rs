//! Holds an image or a folder that is to be sent, and cuts each blob when the first host lacks it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use cutover_archive::Span;
use cutover_protocol::transfer::{Digest, TransferManifest};
use cutover_protocol::{Code, Failure};
use cutover_spec::{ProjectFiles, SecretPaths};
use flate2::bufread::MultiGzDecoder;
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;

use crate::listing::{self, Listed};
use crate::segments::{Blob, Spool};
use crate::{Engine, LocalImage};

const BUFFER: usize = 256 << 10;
const PARTS_AHEAD: usize = 16;

enum Contents {
    Image(Engine, Box<LocalImage>),
    /// With its path, as the user knows it.
    Folder(Arc<Listed>, String),
}

#[derive(Default)]
struct Blobs {
    /// What the engine has given, and no host has lacked so far.
    exported: BTreeMap<Digest, Span>,
    cut: BTreeMap<Digest, Arc<Blob>>,
}

pub struct Artifact {
    transfer: TransferManifest,
    contents: Contents,
    blobs: Mutex<Blobs>,
}

pub fn pack_failed(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::TransferFailed, format!("could not pack it on this machine: {error}"))
        .hint("it needs room in TMPDIR, and files that do not change meanwhile")
}

/// An engine gives a layer as it is, under gzip or under zstd.
fn unpack(layer: Span, to: &mut dyn Write) -> io::Result<()> {
    let head = Span::bytes(&layer.part(0, 4))?;
    let layer = BufReader::with_capacity(BUFFER, layer);
    let mut plain: Box<dyn Read + Send> = match head[..] {
        [0x1f, 0x8b, 0x08, _] => Box::new(MultiGzDecoder::new(layer)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::with_buffer(layer)?),
        _ => Box::new(layer),
    };
    // Inflating a layer takes as long as cutting it, so it has a thread of its own.
    let (sender, parts) = mpsc::sync_channel(PARTS_AHEAD);
    thread::scope(|scope| {
        scope.spawn(move || {
            loop {
                let mut part = Vec::with_capacity(BUFFER);
                let read = plain.by_ref().take(BUFFER as u64).read_to_end(&mut part);
                let has_more = matches!(read, Ok(BUFFER));
                if sender.send(read.map(|_| part)).is_err() || !has_more {
                    break;
                }
            }
        });
        parts.into_iter().try_for_each(|part| to.write_all(&part?))
    })
}

impl Artifact {
    fn new(key: Digest, layers: Vec<Digest>, contents: Contents) -> Self {
        let transfer = TransferManifest { key, layers, reuses_blobs: true };
        Self { transfer, contents, blobs: Mutex::default() }
    }

    pub fn of_image(engine: &Engine, image: &LocalImage) -> Self {
        let contents = Contents::Image(engine.clone(), image.clone().into());
        Self::new(image.key.clone(), image.layers.clone(), contents)
    }

    pub fn of_folder(root: &Path, left_out: &BTreeSet<PathBuf>) -> Result<Self, Failure> {
        let listed = listing::list(root, left_out).map_err(|error| {
            Failure::new(Code::FilesUnavailable, format!("cannot ship {}: {error}", root.display()))
                .hint(
                    "`files` names the folder that your build fills, with only what the app needs",
                )
        })?;
        let here = std::env::current_dir().unwrap_or_default();
        let path =
            root.strip_prefix(here).map_or(root.to_owned(), |rest| Path::new(".").join(rest));
        let (key, path) = (listed.key(), path.display().to_string());
        Ok(Self::new(key, Vec::new(), Contents::Folder(listed.into(), path)))
    }

    /// The files of a relative mount.
    pub fn of_mount(files: &ProjectFiles, secrets: &SecretPaths) -> Result<Self, Failure> {
        let secrets = secrets.within(&files.root);
        let names = files.entries.iter().filter(|name| files.is_file || !secrets.contains(*name));
        let listed = listing::list_mounted(&files.root, names).map_err(|error| {
            Failure::new(Code::FilesUnavailable, format!("cannot send {}: {error}", files.path))
                .hint("let your user read it, or list it in .gitignore")
        })?;
        Ok(Self::new(listed.key(), Vec::new(), Contents::Folder(listed.into(), files.path.clone())))
    }

    pub fn transfer(&self) -> &TransferManifest {
        &self.transfer
    }

    /// The file or folder that it was made from. An image has none.
    pub fn path(&self) -> Option<&str> {
        match &self.contents {
            Contents::Image(..) => None,
            Contents::Folder(_, path) => Some(path),
        }
    }

    /// How many different layers or files it has.
    pub fn count(&self) -> usize {
        match &self.contents {
            Contents::Image(_, image) => BTreeSet::from_iter(&image.layers).len(),
            Contents::Folder(listed, _) => listed.count(),
        }
    }

    /// Hosts wait for each other here, so that no blob is exported or cut twice.
    pub async fn blobs(&self, names: &[Digest]) -> Result<Vec<Arc<Blob>>, Failure> {
        let Blobs { exported, cut } = &mut *self.blobs.lock().await;
        let uncut: Vec<_> = names.iter().filter(|name| !cut.contains_key(name)).cloned().collect();
        if let Contents::Image(engine, image) = &self.contents
            && !uncut.iter().all(|name| exported.contains_key(name))
        {
            exported.extend(engine.export(image, &uncut).await?);
        }
        let spool = Spool::new().map_err(pack_failed)?;
        let start = |name: Digest| {
            let (spool, span) = (spool.clone(), exported.remove(&name));
            let folder = match &self.contents {
                Contents::Folder(listed, _) => Some(listed.clone()),
                Contents::Image(..) => None,
            };
            tokio::task::spawn_blocking(move || {
                spool.cut(name, |to| match (folder, span) {
                    (Some(folder), _) => folder.write(to),
                    (None, Some(span)) => unpack(span, to),
                    (None, None) => Err(io::Error::other("a host asked for an unknown blob")),
                })
            })
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let made: Vec<_> = stream::iter(uncut).map(start).buffer_unordered(cores).collect().await;
        for blob in made {
            let blob = blob.map_err(pack_failed)?.map_err(pack_failed)?;
            cut.insert(blob.outline.name.clone(), blob.into());
        }
        Ok(names.iter().map(|name| cut[name].clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    fn unpacked(layer: &[u8], to: &mut dyn Write) -> io::Result<()> {
        let mut file = tempfile::tempfile()?;
        file.write_all(layer)?;
        unpack(Span::whole(file)?, to)
    }

    #[test]
    fn a_layer_is_unpacked_whole_or_fails() {
        for length in [1, BUFFER, BUFFER * (PARTS_AHEAD + 2) + 1] {
            let (plain, mut gzipped) = (vec![b'x'; length], Vec::new());
            GzEncoder::new(&plain[..], Compression::fast()).read_to_end(&mut gzipped).unwrap();
            for layer in [&plain, &gzipped, &zstd::encode_all(&plain[..], 1).unwrap()] {
                let mut copy = Vec::new();
                unpacked(layer, &mut copy).unwrap();
                assert!(copy == plain);
                assert!(unpacked(layer, &mut &mut [0; 0][..]).is_err());
            }
            assert!(unpacked(&gzipped[..gzipped.len() - 1], &mut io::sink()).is_err());
        }
    }
}
