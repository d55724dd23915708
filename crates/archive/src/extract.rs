//! Turns the archive's entries into files in the staging folders.
//!
//! An entry is only ever created, never overwritten, and only directly in a folder that this same
//! extraction created. So no name or symlink can lead it anywhere else.

use std::ffi::OsStr;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use fs_err as fs;
use tar::{Entry, EntryType, Header};

use crate::attributes::Attributes;
use crate::errors;
use crate::format::BUFFER;
use crate::volume::{STAGING, Stage, Volume, is_folder};

pub struct Extraction<'a> {
    volumes: &'a [Volume],
    /// The folders above the next entry, outermost first. Each gets its attributes when it is
    /// left, since creating entries in it changes its mtime.
    open: Vec<(PathBuf, Attributes)>,
}

impl<'a> Extraction<'a> {
    pub fn new(volumes: &'a [Volume]) -> Self {
        Self { volumes, open: Vec::new() }
    }

    pub fn add(&mut self, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let name = path(&entry.path_bytes());
        let damaged = |why| errors::damaged(format!("{name:?} {why}"));
        let attributes =
            Attributes::read(entry).ok_or_else(|| damaged("has a bad owner, mode or mtime"))?;
        let (volume, place) = self.locate(&name).ok_or_else(|| errors::misplaced(&name))?;

        self.leave_folders(place.parent())?;
        let is_volume_root = place == volume.new_data(Stage::Incoming);
        if self.open.is_empty() && !(is_volume_root && entry.header().entry_type().is_dir()) {
            return Err(errors::misplaced(&name));
        }
        match self.create(entry, &name, volume, place, attributes) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(damaged("comes twice")),
            result => result,
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.leave_folders(None)?;
        for volume in self.volumes {
            if !volume.is_at(Stage::Incoming)? {
                return Err(errors::damaged(format!("it lacks the volume {}", volume.name)));
            }
        }
        Ok(())
    }

    fn create(
        &mut self,
        entry: &mut Entry<impl Read>,
        name: &Path,
        volume: &Volume,
        place: PathBuf,
        attributes: Attributes,
    ) -> io::Result<()> {
        let target = path(&entry.link_name_bytes().unwrap_or_default());
        match entry.header().entry_type() {
            EntryType::Directory => {
                fs::create_dir(&place)?;
                self.open.push((place, attributes));
                Ok(())
            }
            EntryType::Regular => {
                let mut file = BufWriter::with_capacity(BUFFER, fs::File::create_new(&place)?);
                io::copy(entry, &mut file)?;
                file.flush()?;
                attributes.apply(&place)
            }
            EntryType::Symlink => {
                fs::os::unix::fs::symlink(target, &place)?;
                attributes.apply_to_symlink(&place)
            }
            EntryType::Link => match self.link_source(&target, volume)? {
                Some(source) => fs::hard_link(source, place),
                None => Err(errors::misplaced(name)),
            },
            EntryType::Fifo | EntryType::Char | EntryType::Block => {
                make_node(&place, entry.header()).map_err(|error| {
                    io::Error::new(error.kind(), format!("failed to create {name:?}: {error}"))
                })?;
                attributes.apply(&place)
            }
            _ => Err(errors::damaged(format!("{name:?} is of an unknown kind"))),
        }
    }

    /// The volume that a name belongs to, and its place in that volume's staging.
    fn locate(&self, name: &Path) -> Option<(&'a Volume, PathBuf)> {
        let mut parts = name.components();
        let first = parts.next()?.as_os_str();
        let volume = self.volumes.iter().find(|volume| first == volume.name.as_str())?;
        if parts.as_path().starts_with(STAGING) {
            return None;
        }
        let mut place = volume.new_data(Stage::Incoming);
        for part in parts {
            let Component::Normal(part) = part else { return None };
            place.push(part);
        }
        Some((volume, place))
    }

    /// Where a hard link's target is, unless the way there leaves the volume or passes a symlink.
    fn link_source(&self, target: &Path, volume: &Volume) -> io::Result<Option<PathBuf>> {
        let top = volume.new_data(Stage::Incoming);
        let Some((_, source)) = self.locate(target).filter(|(_, place)| place.starts_with(&top))
        else {
            return Ok(None);
        };
        for folder in source.ancestors().skip(1).take_while(|folder| folder.starts_with(&top)) {
            if !is_folder(folder)? {
                return Ok(None);
            }
        }
        Ok(Some(source))
    }

    /// Leaves every folder, where `until` is not an open one.
    fn leave_folders(&mut self, until: Option<&Path>) -> io::Result<()> {
        while let Some((folder, attributes)) = self.open.pop_if(|(open, _)| Some(&**open) != until)
        {
            attributes.apply(&folder)?;
        }
        Ok(())
    }
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

#[cfg(target_os = "linux")]
fn make_node(place: &Path, header: &Header) -> io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
    let device = || -> io::Result<_> {
        Ok(makedev(header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0)))
    };
    let (kind, device) = match header.entry_type() {
        EntryType::Char => (FileType::CharacterDevice, device()?),
        EntryType::Block => (FileType::BlockDevice, device()?),
        _ => (FileType::Fifo, 0),
    };
    Ok(mknodat(CWD, place, kind, Mode::empty(), device)?)
}

/// Restores run in Linux containers, but the same binary is the CLI elsewhere.
#[cfg(not(target_os = "linux"))]
fn make_node(_: &Path, _: &Header) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
