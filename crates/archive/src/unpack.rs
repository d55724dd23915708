//! Starts a restore: stages the archive beside the live data, and marks it whole.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fs_err as fs;

use crate::errors;
use crate::extract::Extraction;
use crate::format::{CHECKSUM, Manifest};
use crate::input::CheckedInput;
use crate::volume::{Checkpoint, Stage, Volume, sync_folder};

const MANIFEST_LIMIT: u64 = 1024 * 1024;

/// Renames make folders grow. A restore that only just fits must fail while it can still be
/// dropped, and not in the middle of the swap.
const RESERVE: usize = 1024 * 1024;

/// Stages an archive from [`pack`](crate::pack) in the volumes under `root`, leaving the live data
/// alone. It reads `input` to its end. Run [`settle`](crate::settle) next, whatever the result.
///
/// It names the volumes that stay as they are, since an archive of format 1 could not hold them.
///
/// An input that is refused gives [`ErrorKind::InvalidData`], with the fix in the message.
pub fn unpack(root: &Path, input: impl Read) -> io::Result<Vec<String>> {
    unpack_in_steps(root, input, &mut || {})
}

pub(crate) fn unpack_in_steps(
    root: &Path,
    input: impl Read,
    checkpoint: Checkpoint,
) -> io::Result<Vec<String>> {
    let mut volumes = Volume::settled(root)?;
    let marked = stage(&mut volumes, input, checkpoint).and_then(|skipped| {
        volumes[0].change_stage(Stage::Incoming, Stage::Whole)?;
        Ok(skipped)
    });
    let skipped = marked.map_err(|error| discard_staging(&volumes, error, checkpoint))?;
    let first = &volumes[0];
    checkpoint();
    if let Err(error) = sync_folder(&first.staging()) {
        // Staging may only go once the mark has gone for good, or half of it could be put in place.
        first.change_stage(Stage::Whole, Stage::Incoming)?;
        sync_folder(&first.staging())?;
        return Err(discard_staging(&volumes, error, checkpoint));
    }
    Ok(skipped)
}

/// Leaves in `volumes` those that the archive has, which are at least one, and names the others.
fn stage(
    volumes: &mut Vec<Volume>,
    input: impl Read,
    checkpoint: Checkpoint,
) -> io::Result<Vec<String>> {
    let source = CheckedInput::open(input)?;
    let mut archive = tar::Archive::new(&source);
    let mut entries = archive.entries()?;
    let mut next = || match entries.next() {
        Some(entry) => entry.map_err(|error| source.explain(error)),
        None => Err(errors::damaged("it ends without a checksum")),
    };

    let mut manifest = Vec::new();
    next()?.take(MANIFEST_LIMIT).read_to_end(&mut manifest)?;
    let Manifest { format, volumes: archived } = Manifest::parse(&manifest)?;
    let present: Vec<_> = volumes.iter().map(|volume| volume.name.clone()).collect();
    let (common, skipped): (Vec<_>, Vec<_>) =
        present.iter().cloned().partition(|name| archived.contains(name));
    if common != archived || common.is_empty() || (format > 1 && !skipped.is_empty()) {
        return Err(errors::other_volumes(&archived, &present));
    }
    volumes.retain(|volume| archived.contains(&volume.name));
    let volumes = &volumes[..];

    for volume in volumes {
        volume.remove_staging(checkpoint)?;
        fs::create_dir(volume.staging())?;
        checkpoint();
        fs::set_permissions(volume.staging(), Permissions::from_mode(0o700))?;
        fs::create_dir(volume.old_data())?;
        checkpoint();
    }
    let mut extraction = Extraction::new(volumes);
    loop {
        let mut entry = next()?;
        if *entry.path_bytes() == *CHECKSUM.as_bytes() {
            break;
        }
        extraction.add(&mut entry)?;
        checkpoint();
    }
    source.verify()?;
    extraction.finish()?;

    for volume in volumes {
        fs::write(volume.reserve(), vec![0; RESERVE])?;
        checkpoint();
        sync_file_system(&volume.path)?;
    }
    Ok(skipped)
}

fn discard_staging(volumes: &[Volume], error: io::Error, checkpoint: Checkpoint) -> io::Error {
    for volume in volumes {
        // The first error is the one to show. `settle` tries this again, and reports it.
        let _ = volume.remove_staging(checkpoint);
    }
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => errors::no_room(error),
        _ => error,
    }
}

/// Syncs the whole file system of `path`, which is faster than syncing each file.
pub fn sync_file_system(path: &Path) -> io::Result<()> {
    let folder = fs::File::open(path)?;
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(folder.file()).map_err(|error| {
        io::Error::new(error.kind(), format!("failed to write {path:?} to disk: {error}"))
    })?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    folder.sync_all()
}
