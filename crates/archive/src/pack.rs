//! Writes a backup archive.
//!
//! `tar::Builder` is of no use here: it tidies the targets of symlinks, and when dropped after a
//! failure it ends the stream as if it were whole.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err as fs;
use rustix::fs::FileType;
use tar::{EntryType, Header};

use crate::attributes::Attributes;
use crate::format::{self, BLOCK, BUFFER, CHECKSUM, END, MANIFEST, Manifest, VERSION};
use crate::volume::{Volume, children};

/// Streams the volumes under `root` as a tar. Sockets and staging folders are left out.
///
/// Refuses while a restore that is marked whole waits for [`settle`](crate::settle).
pub fn pack(root: &Path, output: impl Write) -> io::Result<()> {
    let volumes = Volume::settled(root)?;
    let hashed = Hashed { output, hasher: blake3::Hasher::new() };
    let mut tar = Tar(BufWriter::with_capacity(BUFFER, hashed));

    let names = volumes.iter().map(|volume| volume.name.clone()).collect();
    let manifest = serde_json::to_vec(&Manifest { format: VERSION, volumes: names })?;
    tar.own_entry(EntryType::Regular, MANIFEST, &manifest)?;
    for volume in &volumes {
        tar.volume(volume)?;
    }
    tar.finish()
}

struct Hashed<W> {
    output: W,
    hasher: blake3::Hasher,
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.output.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// The first name of each file that has several, by device and inode.
type FirstNames = HashMap<(u64, u64), PathBuf>;

struct Tar<W: Write>(BufWriter<Hashed<W>>);

impl<W: Write> Tar<W> {
    fn volume(&mut self, volume: &Volume) -> io::Result<()> {
        // One for each volume: two may share a disk here, but a link across mounts cannot be made.
        let mut first_names = FirstNames::new();
        let mut pending = vec![(volume.path.clone(), PathBuf::from(&volume.name))];
        while let Some((path, name)) = pending.pop() {
            let metadata = fs::symlink_metadata(&path)?;
            self.entry(&path, &name, &metadata, &mut first_names)?;
            if metadata.is_dir() {
                let inside =
                    if path == volume.path { volume.live_entries()? } else { children(&path)? };
                for child in inside.into_iter().rev() {
                    let name = name.join(child.file_name().unwrap_or_default());
                    pending.push((child, name));
                }
            }
        }
        Ok(())
    }

    fn entry(
        &mut self,
        path: &Path,
        name: &Path,
        metadata: &Metadata,
        first_names: &mut FirstNames,
    ) -> io::Result<()> {
        let (mut kind, mut target) = match FileType::from_raw_mode(metadata.mode() as _) {
            FileType::RegularFile => (EntryType::Regular, PathBuf::new()),
            FileType::Directory => (EntryType::Directory, PathBuf::new()),
            FileType::Symlink => (EntryType::Symlink, fs::read_link(path)?),
            FileType::Fifo => (EntryType::Fifo, PathBuf::new()),
            FileType::CharacterDevice => (EntryType::Char, PathBuf::new()),
            FileType::BlockDevice => (EntryType::Block, PathBuf::new()),
            FileType::Socket | FileType::Unknown => return Ok(()),
        };
        if !metadata.is_dir() && metadata.nlink() > 1 {
            let inode = (metadata.dev(), metadata.ino());
            let first = first_names.entry(inode).or_insert_with(|| name.to_owned());
            if first != name {
                (kind, target) = (EntryType::Link, first.clone());
            }
        }

        let attributes = Attributes::of(metadata);
        if let Some(record) = attributes.pax_record() {
            self.own_entry(EntryType::XHeader, "././@PaxHeader", record.as_bytes())?;
        }
        let size = if kind == EntryType::Regular { metadata.len() } else { 0 };
        let mut header = header(kind, size, &attributes);
        if matches!(kind, EntryType::Char | EntryType::Block) {
            header.set_device_major(rustix::fs::major(metadata.rdev() as _))?;
            header.set_device_minor(rustix::fs::minor(metadata.rdev() as _))?;
        }
        let fields = header.as_old_mut();
        self.name(&mut fields.linkname, EntryType::GNULongLink, &target)?;
        self.name(&mut fields.name, EntryType::GNULongName, name)?;
        self.header(header)?;

        if kind == EntryType::Regular {
            let mut file = fs::File::open(path)?;
            let copied = io::copy(&mut (&mut file).take(size), &mut self.0)?;
            if copied != size || file.read(&mut [0])? != 0 {
                return Err(io::Error::other(format!(
                    "{name:?} changed while it was read; stop whatever else uses the volume"
                )));
            }
        }
        self.pad(size)
    }

    /// Fills a header's field, and writes a name that does not fit as an entry of its own.
    fn name(&mut self, field: &mut [u8], long: EntryType, name: &Path) -> io::Result<()> {
        let bytes = name.as_os_str().as_bytes();
        let fits = bytes.len().min(field.len());
        field[..fits].copy_from_slice(&bytes[..fits]);
        if bytes.len() >= field.len() {
            self.own_entry(long, "././@LongLink", &[bytes, b"\0"].concat())?;
        }
        Ok(())
    }

    fn own_entry(&mut self, kind: EntryType, name: &str, data: &[u8]) -> io::Result<()> {
        self.header(own_header(kind, name, data.len()))?;
        self.0.write_all(data)?;
        self.pad(data.len() as u64)
    }

    fn header(&mut self, mut header: Header) -> io::Result<()> {
        header.set_cksum();
        self.0.write_all(header.as_bytes())
    }

    fn pad(&mut self, size: u64) -> io::Result<()> {
        self.0.write_all(&[0; BLOCK][..format::padding(size)])
    }

    fn finish(mut self) -> io::Result<()> {
        let size = format::checksum_line(&blake3::Hasher::new()).len();
        self.header(own_header(EntryType::Regular, CHECKSUM, size))?;
        // The hasher has not yet seen what is in the buffer.
        self.0.flush()?;
        let line = format::checksum_line(&self.0.get_ref().hasher);
        self.0.write_all(line.as_bytes())?;
        self.pad(size as u64)?;
        self.0.write_all(&[0; END])?;
        self.0.flush()
    }
}

fn header(kind: EntryType, size: u64, attributes: &Attributes) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    attributes.write(&mut header);
    header
}

fn own_header(kind: EntryType, name: &str, size: usize) -> Header {
    let mut header = header(kind, size as u64, &Attributes::plain());
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header
}
