//! Locks a file until it is closed, so that a proxy or a gateway does not run twice.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// Returns `None` if the lock is taken.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = cutover_state::open_lock(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
