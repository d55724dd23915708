//! Implements [`FileStore`] for containers, and records what was placed in each volume.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use cutover_protocol::transfer::{Digest, EntryContent, FolderEntry, FolderListing};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Mount, ProjectPath, ServiceName};
use cutover_state::store::{self, Stored};
use cutover_state::{private_dir, write_synced};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Docker;
use super::image_files::Owner;
use crate::assets::off_thread;
use crate::file_copies::FileCopies;
use crate::file_placement::{Job, Placed, Task};
use crate::staging::transfer_failed;
use crate::{FileStore, Launch, MountState, StagingArea};

const MAX_CONFLICTS_SHOWN: usize = 20;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The copy that each service last placed. A member places files only when its own change, so one that
    /// merely restarts does not take back those of a newer member.
    services: BTreeMap<String, String>,
    files: Placed,
    /// Those that were ever sent with `send: true`.
    #[serde(default)]
    seeded: BTreeSet<String>,
    /// See [`Job::existing`].
    #[serde(default)]
    existing: BTreeSet<String>,
}

impl Stored for Record {
    const FORMAT: u32 = 1;
}

impl Record {
    fn is_current(&self, service: &ServiceName, project: &ProjectPath) -> bool {
        self.services.get(&service.to_string()).map(String::as_str) == project.copy()
    }

    /// Notes that these may be missing though the app has not deleted them.
    fn doubt(&mut self, is_doubted: impl Fn(&String) -> bool) {
        for (name, contents) in &mut self.files {
            if contents.len() == 1 && is_doubted(name) {
                contents.extend_from_within(..);
            }
        }
    }

    /// Takes the files that equal those of `listing` to be the project's, whoever has put them there.
    fn assume_placed(&mut self, listing: FolderListing) {
        self.files = listing.into_iter().map(|entry| (entry.path, vec![entry.content])).collect();
        self.doubt(|_| true);
    }

    /// Allows for whatever a placement that breaks off may leave.
    fn begin(&mut self, job: &Job) {
        for FolderEntry { path, content } in &job.listing {
            let contents = self.files.entry(path.clone()).or_default();
            if !contents.contains(content) {
                contents.push(content.clone());
            }
        }
        let listed: BTreeSet<_> = job.listing.iter().map(|entry| &entry.path).collect();
        self.doubt(|name| {
            let is_dropped = !listed.contains(name) && !job.seeded.contains(name);
            is_dropped || !job.placed.contains_key(name)
        });
    }
}

/// Each volume of a path of the project once, with a container that writes to it if there is one.
fn project_volumes(launch: &Launch) -> Vec<(Launch, Mount, ProjectPath)> {
    let mut all = Vec::new();
    for (_, container) in launch.containers() {
        for mount in &container.template.app.mounts {
            all.extend(
                mount.project.clone().map(|project| (container.clone(), mount.clone(), project)),
            );
        }
    }
    all.sort_by_key(|(_, mount, project)| (project.path.clone(), mount.read_only));
    all.dedup_by_key(|(_, _, project)| project.path.clone());
    all
}

impl Docker {
    pub(super) fn copies(&self, service: &ServiceName) -> FileCopies {
        FileCopies::of(&self.home, service)
    }

    /// `volume` is a volume's whole name, or a path of the host.
    pub(super) fn placed_record(&self, volume: &str) -> PathBuf {
        let name = Digest::of(blake3::hash(volume.as_bytes()));
        self.home.runtime().join("placed").join(format!("{name}.json"))
    }

    fn read_record(&self, volume: &str) -> Result<Record, Failure> {
        Ok(store::read(&self.placed_record(volume))?.unwrap_or_default())
    }

    fn write_record(&self, volume: &str, record: &Record) -> io::Result<()> {
        private_dir(&self.home.runtime().join("placed"))?;
        store::write(&self.placed_record(volume), record)
    }

    async fn job(
        &self,
        task: Task,
        container: &Launch,
        mount: &Mount,
        record: &Record,
    ) -> Result<Job, Failure> {
        let key = mount.project.as_ref().and_then(ProjectPath::copy);
        let listing = key
            .map(|key| self.copies(&container.service).listing(key))
            .transpose()?
            .unwrap_or_default();
        let mut owner = None;
        if let (Task::Place, false, Some(image)) = (task, mount.read_only, &container.image) {
            owner = self.owner_of(&container.template.app, image).await?;
        }
        let is_named = |entry: &FolderEntry| {
            mount.subpath.as_ref() == Some(&entry.path) && entry.content != EntryContent::Folder
        };
        Ok(Job {
            task,
            keeps_inodes: matches!(&listing[..], [only] if is_named(only)),
            listing,
            placed: record.files.clone(),
            seeded: record.seeded.clone(),
            existing: record.existing.clone(),
            owner: owner.map(|Owner { user, group }| (user, group)),
        })
    }

    async fn run_job(
        &self,
        job: &Job,
        container: &Launch,
        mount: &Mount,
    ) -> Result<Vec<String>, Failure> {
        let folder = self.home.runtime().join("placed");
        private_dir(&folder)?;
        let folder = tempfile::tempdir_in(folder)?;
        let file = folder.path().join("job.json");
        write_synced(&file, &serde_json::to_vec(job).map_err(io::Error::from)?, 0o444)?;
        let mut binds = vec![format!("{}:/job.json:ro", file.display())];
        if let Some(key) = mount.project.as_ref().and_then(ProjectPath::copy) {
            binds.push(format!("{}:/copy:ro", self.copies(&container.service).path(key).display()));
        }
        let read_only = job.task != Task::Place;
        let whole =
            Mount { target: "/volume".to_owned(), subpath: None, read_only, ..mount.clone() };
        let arguments = ["place-files", "/job.json", "/copy", "/volume"].map(str::to_owned).into();
        let output = self.run_on_mounts(container, &[whole], binds, arguments).await?;
        Ok(serde_json::from_str(&output).map_err(io::Error::from)?)
    }

    /// The record allows both versions of each file while they are placed, so that may break off anywhere.
    async fn place(
        &self,
        container: &Launch,
        mount: &Mount,
        volume: &str,
        mut record: Record,
        is_empty: bool,
    ) -> Result<(), Failure> {
        let service = container.service.to_string();
        // The folder may only be absent from the machine that deploys, so nothing is removed.
        let Some(key) = mount.project.as_ref().and_then(ProjectPath::copy) else {
            record.services.remove(&service);
            return Ok(self.write_record(volume, &record)?);
        };
        record.existing = if is_empty {
            BTreeSet::new()
        } else {
            let job = self.job(Task::FindExisting, container, mount, &record).await?;
            self.run_job(&job, container, mount).await?.into_iter().collect()
        };
        let job = self.job(Task::Place, container, mount, &record).await?;
        record.services.insert(service.clone(), String::new());
        record.begin(&job);
        if mount.project.as_ref().is_some_and(|project| project.is_seed) {
            record.seeded.extend(job.listing.iter().map(|entry| entry.path.clone()));
        }
        self.write_record(volume, &record)?;
        let kept = BTreeSet::from_iter(self.run_job(&job, container, mount).await?);
        record.files.clone_from(&job.placed);
        record.files.retain(|name, _| job.seeded.contains(name));
        for FolderEntry { path, content } in job.listing {
            if kept.contains(&path) {
                tracing::warn!("{path} in {volume} stays as the app has written it");
                if let Some(mut placed) = job.placed.get(&path).cloned() {
                    placed.dedup();
                    record.files.insert(path, placed);
                }
            } else {
                record.files.insert(path, vec![content]);
            }
        }
        record.existing.retain(|name| record.files.contains_key(name));
        record.services.insert(service, key.to_owned());
        Ok(self.write_record(volume, &record)?)
    }
}

fn conflict(project: &ProjectPath, state: &MountState, names: &[String]) -> Failure {
    let folder = Path::new(state.path.as_ref().unwrap_or(&state.name));
    let files =
        names.iter().take(MAX_CONFLICTS_SHOWN).map(|name| folder.join(name).display().to_string());
    let message = format!(
        "{} would replace {} file(s) that the app has written on the host",
        project.path,
        names.len()
    );
    Failure::new(Code::Usage, message).details(files).hint(
        "to use the project's, remove those files on the host; to keep the app's, undo your edit, \
         or list them in .gitignore, or write `send: false` for their folder",
    )
}

#[async_trait]
impl FileStore for Docker {
    async fn take_files(&self, service: &ServiceName, key: &Digest) -> Result<bool, Failure> {
        let (copies, key) = (self.copies(service), key.clone());
        if copies.find(key.as_str()).is_some() {
            return Ok(true);
        }
        let staging = StagingArea::of(&self.home, service);
        if !staging.has(&key) {
            return Ok(false);
        }
        let assembled = off_thread(move || copies.assemble(&key).map_err(transfer_failed)).await;
        staging.clear();
        assembled.map(|()| true)
    }

    async fn release_files(&self, service: &ServiceName, kept: Vec<String>) -> Result<(), Failure> {
        let copies = self.copies(service);
        off_thread(move || Ok(copies.prune(&kept).map(drop)?)).await
    }

    async fn save_files(
        &self,
        service: &ServiceName,
        key: &str,
        to: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> io::Result<()> {
        self.copies(service).save(key, to).await
    }

    async fn load_files(
        &self,
        service: &ServiceName,
        key: &str,
        from: Box<dyn AsyncRead + Send + Unpin>,
    ) -> io::Result<()> {
        self.copies(service).load(key, from).await
    }

    async fn check_files(
        &self,
        launch: &Launch,
        states: &[MountState],
        tracked: &BTreeSet<String>,
    ) -> Result<(), Failure> {
        for project in launch.template.project_paths() {
            if project.copy().is_some_and(|key| self.copies(&launch.service).find(key).is_none()) {
                return Err(transfer_failed(format!(
                    "the host lacks the files of {}",
                    project.path
                )));
            }
        }
        for (container, mount, project) in project_volumes(launch) {
            let state = states.iter().find(|state| state.mount == mount);
            let Some(state) = state.filter(|state| !state.contents.is_missing_or_empty()) else {
                continue;
            };
            let record = self.read_record(&state.name)?;
            if project.copy().is_none() || record.is_current(&launch.service, &project) {
                continue;
            }
            let job = self.job(Task::Check, &container, &mount, &record).await?;
            let kept = self.run_job(&job, &container, &mount).await?;
            if !kept.is_empty() {
                return Err(conflict(&project, state, &kept));
            }
            // A folder that is taken over has a checkout's files, which later edits must replace.
            let _guard = self.placement_lock.lock().await;
            let mut record = self.read_record(&state.name)?;
            if record.files.is_empty() && tracked.contains(&project.path) {
                record.assume_placed(job.listing);
                self.write_record(&state.name, &record)?;
            }
        }
        Ok(())
    }

    fn are_files_placed(&self, launch: &Launch) -> bool {
        project_volumes(launch).iter().all(|(_, mount, project)| {
            let record = self.read_record(&mount.source.on_host(&launch.service.group));
            record.is_ok_and(|record| record.is_current(&launch.service, project))
        })
    }

    async fn place_files(&self, launch: &Launch, states: &[MountState]) -> Result<(), Failure> {
        for (container, mount, project) in project_volumes(launch) {
            let _guard = self.placement_lock.lock().await;
            let volume = mount.source.on_host(&launch.service.group);
            let mut record = self.read_record(&volume)?;
            let is_empty = states
                .iter()
                .any(|state| state.name == volume && state.contents.is_missing_or_empty());
            if !record.is_current(&launch.service, &project)
                || (is_empty && project.copy().is_some())
            {
                // An empty volume gets all files, whatever was placed before.
                record.doubt(|_| is_empty);
                self.place(&container, &mount, &volume, record, is_empty).await?;
            }
        }
        Ok(())
    }

    async fn has_only_placed_files(
        &self,
        launch: &Launch,
        state: &MountState,
    ) -> Result<bool, Failure> {
        if !state.mount.has_project_files() || !state.contents.has_files() {
            return Ok(false);
        }
        let job = self
            .job(Task::FindWritten, launch, &state.mount, &self.read_record(&state.name)?)
            .await?;
        Ok(self.run_job(&job, launch, &state.mount).await?.is_empty())
    }

    async fn has_unsent_files(&self, launch: &Launch, mount: &Mount) -> Result<bool, Failure> {
        let Some(key) = mount.project.as_ref().and_then(ProjectPath::copy) else { return Ok(true) };
        let copies = self.copies(&launch.service);
        if copies.find(key).is_none() {
            return Ok(false);
        }
        let mut record = Record::default();
        record.assume_placed(copies.listing(key)?);
        let job = self.job(Task::FindWritten, launch, mount, &record).await?;
        Ok(!self.run_job(&job, launch, mount).await?.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Record>(&[include_str!(
            "../../samples/placed.1.json"
        )]);
    }
}
