//! Keeps a service's record in memory, and tracks what of it has reached its file.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use cutover_protocol::agent::Generation;
use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use cutover_state::store;
use tokio::sync::watch;

use super::record::ServiceRecord;
use crate::disk::{Disk, Pending};

/// Only a record that was read says what should run. Without one, what runs is left alone.
enum RecordStatus {
    Stored,
    Missing,
    Unreadable(Failure),
}

pub struct RecordFile {
    path: PathBuf,
    disk: Disk,
    status: RecordStatus,
    record: ServiceRecord,
    /// Counts the changes that were made in memory first.
    version: watch::Sender<u64>,
    saved_version: u64,
    is_in_transaction: bool,
    write_failure: Option<Failure>,
    /// Why something of the service in the state folder cannot be written again.
    repair_failure: Option<Failure>,
}

impl Deref for RecordFile {
    type Target = ServiceRecord;

    fn deref(&self) -> &ServiceRecord {
        &self.record
    }
}

impl RecordFile {
    pub fn load(service: &ServiceName, path: PathBuf, disk: Disk) -> Self {
        let (record, version, saved_version, is_in_transaction) = Default::default();
        let status = RecordStatus::Missing;
        let mut file = Self {
            path,
            disk,
            status,
            record,
            version,
            saved_version,
            is_in_transaction,
            write_failure: None,
            repair_failure: None,
        };
        file.read(service);
        file
    }

    pub fn read(&mut self, service: &ServiceName) {
        (self.status, self.record) = match store::read(&self.path) {
            Ok(Some(record)) => (RecordStatus::Stored, record),
            Ok(None) => (RecordStatus::Missing, ServiceRecord::default()),
            Err(error) => (RecordStatus::Unreadable(error.into()), ServiceRecord::default()),
        };
        self.record.recover(service);
    }

    pub fn exists(&self) -> bool {
        matches!(self.status, RecordStatus::Stored)
    }

    /// Why the file cannot be read.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.status {
            RecordStatus::Unreadable(failure) => Some(failure),
            _ => None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why the disk lacks something that memory has. The service is looked after all the same.
    pub fn disk_failure(&self) -> Option<&Failure> {
        self.write_failure.as_ref().or(self.repair_failure.as_ref())
    }

    pub fn set_repair_failure(&mut self, failure: Option<Failure>) {
        self.repair_failure = failure;
    }

    /// Keeps the outcome of the latest write, and logs the first of a series of failures.
    pub fn note_write(&mut self, error: Option<&std::io::Error>) {
        let failure = error.filter(|_| self.exists()).map(|error| {
            Failure::reported(Code::StateDamaged, format!("the state cannot be written: {error}"))
        });
        if let (None, Some(failure)) = (&self.write_failure, &failure) {
            tracing::warn!("{failure}");
        }
        self.write_failure = failure;
    }

    /// After a failed write, has the record written again in the background.
    pub fn retry_write(&mut self) {
        if self.write_failure.is_some() {
            self.change(|_| ());
        }
    }

    /// Refuses a call for any generation but the next.
    pub fn check_generation(
        &self,
        Generation { service, generation }: &Generation,
    ) -> Result<(), Failure> {
        self.failure().cloned().map_or(Ok(()), Err)?;
        let next = self.generation + 1;
        if *generation != next {
            let message = format!(
                "a call for generation {generation} of {service} came at generation {next}"
            );
            return Err(Failure::new(Code::Internal, message));
        }
        Ok(())
    }

    /// Counts a commit that changes nothing, and so needs no write.
    pub fn skip_generation(&mut self) {
        self.record.generation += 1;
    }

    /// Changes the record in memory. If it has a file, that follows in the background. A write that
    /// fails is repeated.
    pub fn change(&mut self, change: impl FnOnce(&mut ServiceRecord)) {
        change(&mut self.record);
        self.version.send_modify(|version| *version += 1);
    }

    /// Lets the next change create the file, if it is missing.
    pub fn create(&mut self) {
        if let RecordStatus::Missing = self.status {
            self.status = RecordStatus::Stored;
        }
    }

    pub fn remove(&mut self) -> Pending<()> {
        (self.status, self.write_failure) = (RecordStatus::Missing, None);
        let path = self.path.clone();
        self.disk.run(move || store::remove(&path))
    }

    pub fn changes(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// Starts to write the changes that the file lacks, if any. The write gives the version to mark saved.
    pub fn save(&self) -> Option<Pending<u64>> {
        let version = *self.version.borrow();
        if !self.exists() || version == self.saved_version {
            return None;
        }
        let (path, record) = (self.path.clone(), self.record.clone());
        Some(self.disk.run(move || store::write(&path, &record).map(|()| version)))
    }

    pub fn mark_saved(&mut self, version: u64) {
        self.saved_version = version;
    }

    /// Whether a change is being written that memory does not have yet.
    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    /// Starts to write a changed copy of the record.
    pub fn begin_transaction(
        &mut self,
        change: &dyn Fn(&mut ServiceRecord),
    ) -> Result<Pending<()>, Failure> {
        self.failure().cloned().map_or(Ok(()), Err)?;
        let (path, mut record) = (self.path.clone(), self.record.clone());
        change(&mut record);
        self.is_in_transaction = true;
        Ok(self.disk.run_to_end(move || store::write(&path, &record)))
    }

    /// Makes the same change in memory, if it was written. The record may have had other changes
    /// meanwhile, so the copy cannot simply replace it.
    pub fn end_transaction(&mut self, change: &dyn Fn(&mut ServiceRecord), was_written: bool) {
        self.is_in_transaction = false;
        if was_written {
            change(&mut self.record);
            self.status = RecordStatus::Stored;
        }
    }
}
