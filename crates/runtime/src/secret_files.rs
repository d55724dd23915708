//! Writes the secret files of one replica to a folder of their own.
//!
//! A private parent folder, which the container does not see, keeps the host's other users out.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cutover_spec::ReplicaSpec;
use cutover_state::{private_dir, remove_dir, sync_parents, write_synced};

/// No secret can have this name.
const DRAFT: &str = ".draft";

#[derive(Clone, Copy)]
pub enum Readers {
    Owner,
    /// An image may run as any user, or change to one once it has started.
    Anyone,
}

/// They are on disk when it returns, since a replica is only started again after a power cut. The
/// folder is not replaced, so a container that has it mounted keeps seeing them.
pub fn write(folder: &Path, template: &ReplicaSpec, readers: Readers) -> io::Result<()> {
    if template.secret_files.is_empty() {
        return Ok(());
    }
    let (folder_mode, file_mode) = match readers {
        Readers::Owner => (0o700, 0o400),
        Readers::Anyone => (0o755, 0o444),
    };
    private_dir(folder)?;
    fs_err::set_permissions(folder, Permissions::from_mode(folder_mode))?;
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if !template.secret_files.contains(&*entry.file_name().to_string_lossy()) {
            fs_err::remove_file(entry.path())?;
        }
    }
    let draft = folder.join(DRAFT);
    for (name, secret) in template.files_of_secrets() {
        write_synced(&draft, secret.expose().as_bytes(), file_mode)?;
        fs_err::rename(&draft, folder.join(name))?;
    }
    sync_parents(&draft, 3)
}

/// Writes them again if any is missing, and says whether it did.
pub fn restore(folder: &Path, template: &ReplicaSpec, readers: Readers) -> io::Result<bool> {
    let is_whole = template.files_of_secrets().all(|(name, _)| folder.join(name).exists());
    if is_whole { Ok(false) } else { write(folder, template, readers).map(|()| true) }
}

/// The folder of a one-off command, which goes when this is dropped.
pub struct TempSecrets(pub PathBuf);

impl Drop for TempSecrets {
    fn drop(&mut self) {
        remove_dir(&self.0).unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}
