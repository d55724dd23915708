//! Finishes a restore: swaps the staged data in, or discards it.
//!
//! Each phase ends in every volume before the next begins in any, and what is left to do is read
//! from the disk alone. A phase syncs what it relies on even where an earlier run made the change,
//! since that run may have been killed before it synced.

use std::io;
use std::path::{Path, PathBuf};

use fs_err as fs;

use crate::attributes::Attributes;
use crate::volume::{Checkpoint, Stage, Volume, children, marked_whole, remove, sync_folder};

/// Puts a restore that is marked whole in place of the live data, and discards any other.
///
/// Run it after [`unpack`](crate::unpack) and after any crash. The accessory may start only once
/// it has succeeded. With no restore staged it writes nothing.
pub fn settle(root: &Path) -> io::Result<()> {
    settle_in_steps(root, &mut || {})
}

pub(crate) fn settle_in_steps(root: &Path, checkpoint: Checkpoint) -> io::Result<()> {
    let volumes = Volume::all(root)?;
    if marked_whole(&volumes)? {
        for phase in [spread_mark, move_old_out, move_new_in] {
            for volume in &volumes {
                phase(volume, checkpoint)?;
            }
        }
    }
    volumes.iter().try_for_each(|volume| volume.remove_staging(checkpoint))
}

/// With a mark of its own, a volume no longer depends on one that finishes before it.
fn spread_mark(volume: &Volume, checkpoint: Checkpoint) -> io::Result<()> {
    if volume.is_at(Stage::Incoming)? {
        volume.change_stage(Stage::Incoming, Stage::Whole)?;
        checkpoint();
    }
    if volume.is_at(Stage::Whole)? {
        sync_folder(&volume.staging())?;
        remove(&volume.reserve())?;
        checkpoint();
    }
    Ok(())
}

fn move_old_out(volume: &Volume, checkpoint: Checkpoint) -> io::Result<()> {
    if !volume.is_at(Stage::Whole)? {
        return Ok(());
    }
    move_into(&volume.old_data(), volume.live_entries()?, checkpoint)?;
    sync_folder(&volume.old_data())?;
    sync_folder(&volume.path)?;
    volume.change_stage(Stage::Whole, Stage::Placing)?;
    checkpoint();
    Ok(())
}

fn move_new_in(volume: &Volume, checkpoint: Checkpoint) -> io::Result<()> {
    if !volume.is_at(Stage::Placing)? {
        return Ok(());
    }
    sync_folder(&volume.staging())?;
    let new_data = volume.new_data(Stage::Placing);
    move_into(&volume.path, children(&new_data)?, checkpoint)?;
    // The root's mtime is not restored: removing the staging, the very last step, changes it.
    Attributes::of(&fs::symlink_metadata(&new_data)?).apply_owner_and_mode(&volume.path)?;
    checkpoint();
    sync_folder(&volume.path)?;
    sync_folder(&new_data)?;
    fs::remove_dir(&new_data)?;
    checkpoint();
    sync_folder(&volume.staging())
}

fn move_into(folder: &Path, entries: Vec<PathBuf>, checkpoint: Checkpoint) -> io::Result<()> {
    for entry in entries {
        fs::rename(&entry, folder.join(entry.file_name().unwrap_or_default()))?;
        checkpoint();
    }
    Ok(())
}
