//! Stores pending undos on disk. Each is `ID.json`, and the runner that will run it holds a lock on
//! `ID.lock`.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use cutover_protocol::Failure;
use cutover_protocol::hooks::{PendingUndo, Undo};
use cutover_state::store::{self, Stored};
use cutover_state::{if_exists, private_dir};
use fs_err::os::unix::fs::OpenOptionsExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "debt")]
    pub undo: Undo,
    pub since: Timestamp,
    pub failure: Option<String>,
}

impl Stored for Record {
    const FORMAT: u32 = 1;
}

impl Record {
    pub fn summary(&self, is_attended: bool) -> PendingUndo {
        PendingUndo {
            service: self.undo.service.clone(),
            host: self.undo.host.clone(),
            step: self.undo.step.clone(),
            since: self.since,
            is_attended,
            failure: self.failure.clone(),
        }
    }
}

/// The path of an undo's record. None is used twice.
#[derive(Clone, PartialEq)]
pub struct UndoId(PathBuf);

impl UndoId {
    fn lock_path(&self) -> PathBuf {
        self.0.with_extension("lock")
    }

    fn open_lock(&self) -> io::Result<File> {
        let mut options = fs_err::OpenOptions::new();
        Ok(options.append(true).create(true).mode(0o600).open(self.lock_path())?.into())
    }

    fn is_attended(&self) -> bool {
        File::open(self.lock_path())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn try_claim(&self) -> Result<ClaimAttempt, Failure> {
        let lock = self.open_lock()?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(ClaimAttempt::Busy),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
        // Only a record that is read under the lock is sure to be still pending.
        let Some(record) = store::read(&self.0)? else {
            std::fs::remove_file(self.lock_path()).ok();
            return Ok(ClaimAttempt::Done);
        };
        Ok(ClaimAttempt::Claimed(Box::new(Claim { id: self.clone(), record, lock })))
    }
}

pub enum ClaimAttempt {
    Claimed(Box<Claim>),
    Busy,
    Done,
}

/// The exclusive right to run an undo. It ends with its process, however that ends.
pub struct Claim {
    pub id: UndoId,
    pub record: Record,
    lock: File,
}

impl Claim {
    pub fn save(&self) -> io::Result<()> {
        store::write(&self.id.0, &self.record)
    }

    pub fn remove(&self) -> io::Result<()> {
        store::remove(&self.id.0)?;
        std::fs::remove_file(self.id.lock_path()).ok();
        Ok(())
    }
}

impl Drop for Claim {
    /// Closing is not enough while a child that is just starting still shares the file.
    fn drop(&mut self) {
        self.lock.unlock().ok();
    }
}

#[derive(Clone)]
pub struct UndoStore {
    folder: PathBuf,
}

impl UndoStore {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    pub fn insert(&self, undo: Undo) -> io::Result<Claim> {
        private_dir(&self.folder)?;
        let since = Timestamp::now();
        let name = format!("{:020}-{:08x}.json", since.as_nanosecond(), fastrand::u32(..));
        let id = UndoId(self.folder.join(name));
        let lock = id.open_lock()?;
        lock.lock()?;
        let claim = Claim { id, record: Record { undo, since, failure: None }, lock };
        claim.save().inspect_err(|_| drop(claim.remove()))?;
        Ok(claim)
    }

    /// The oldest first.
    pub fn ids(&self) -> io::Result<Vec<UndoId>> {
        let files = if_exists(store::list(&self.folder))?.unwrap_or_default();
        Ok(files.into_iter().map(|(_, path)| UndoId(path)).collect())
    }

    /// The oldest first.
    pub fn records(&self) -> Result<Vec<(UndoId, Record)>, Failure> {
        let mut records = Vec::new();
        for id in self.ids()? {
            records.extend(store::read(&id.0)?.map(|record| (id, record)));
        }
        Ok(records)
    }

    pub fn list(&self) -> Result<Vec<PendingUndo>, Failure> {
        Ok(self.records()?.iter().map(|(id, record)| record.summary(id.is_attended())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Record>(&[
            include_str!("../../samples/debt.1-run.json"),
            include_str!("../../samples/debt.1-http.json"),
            include_str!("../../samples/debt.1-wait.json"),
            include_str!("../../samples/debt.1-put-back.json"),
        ]);
    }
}
