//! Places the project's files in a volume that the app writes to, and loses nothing that the app wrote.
//!
//! A file is replaced or removed only while it is exactly what was placed there. This runs in a
//! short-lived container that has only the copy and the volume, so no link of the app's leads elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use cutover_archive::sync_file_system;
use cutover_protocol::transfer::{Digest, EntryContent, FolderEntry, FolderListing};
use cutover_state::if_exists;
use serde::{Deserialize, Serialize};

/// By path, what was placed there. A placement that broke off leaves more than one possibility.
/// So a single one says that it has been there, and one that is listed twice may not have.
pub(crate) type Placed = BTreeMap<String, Vec<EntryContent>>;

const DRAFT: &str = ".cutover-draft";

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub task: Task,
    pub listing: FolderListing,
    pub placed: Placed,
    /// What was sent as data, and is never removed.
    pub seeded: BTreeSet<String>,
    /// What the app had written before the project brought the same. It is never replaced or removed.
    pub existing: BTreeSet<String>,
    /// The user, and any group, that gets what is root's among the project's files.
    pub owner: Option<(u32, Option<u32>)>,
    /// A file that is mounted by itself is overwritten, since running containers hold its inode.
    pub keeps_inodes: bool,
}

/// Each answers with a list of paths.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    /// Lists the entries that it has not placed, since the app has something else there.
    Place,
    /// Lists the same, and changes nothing.
    Check,
    /// Lists the first file that the app has written or that was seeded, if there is one.
    FindWritten,
    /// Lists what [`Job::existing`] must be for a placement of this listing.
    FindExisting,
}

/// Carries out the job in the file `job`, and prints its answer as JSON.
pub fn run(job: &Path, copy: &Path, volume: &Path) -> io::Result<()> {
    let job: Job = serde_json::from_slice(&fs_err::read(job)?)?;
    let mut output = io::stdout().lock();
    serde_json::to_writer(&mut output, &job.run(copy, volume)?)?;
    output.flush()
}

/// Whether what is at `path` has this content. Modes do not count, since entrypoints often change them.
fn is_any(path: &Path, found: &Metadata, contents: &[EntryContent]) -> io::Result<bool> {
    let mut digest = None;
    if found.is_file() && !contents.is_empty() {
        digest = Some(Digest::of(
            blake3::Hasher::new().update_reader(fs_err::File::open(path)?)?.finalize(),
        ));
    }
    Ok(contents.iter().any(|content| match content {
        EntryContent::Folder => found.is_dir(),
        EntryContent::File { digest: own, .. } => digest.as_ref() == Some(own),
        EntryContent::Link { target } => path.read_link().is_ok_and(|own| own == Path::new(target)),
    }))
}

/// Whether the app has put a link or a file in the place of one of its folders.
fn is_diverted(volume: &Path, name: &str) -> bool {
    let mut folders = Path::new(name).ancestors().skip(1).map(|folder| volume.join(folder));
    folders.any(|folder| folder.symlink_metadata().is_ok_and(|found| !found.is_dir()))
}

fn set_mode(path: &Path, content: &EntryContent) -> io::Result<()> {
    let mode = match content {
        EntryContent::File { is_executable, is_private, .. } => {
            (if *is_executable { 0o755 } else { 0o644 }) & (if *is_private { 0o700 } else { 0o777 })
        }
        EntryContent::Folder | EntryContent::Link { .. } => return Ok(()),
    };
    fs_err::set_permissions(path, Permissions::from_mode(mode))
}

impl Job {
    fn run(&self, copy: &Path, volume: &Path) -> io::Result<Vec<String>> {
        if self.task == Task::FindWritten {
            return Ok(self.find_written(volume, "")?.into_iter().collect());
        }
        if self.task == Task::FindExisting {
            return self.find_existing(volume);
        }
        if self.task == Task::Place {
            self.remove_dropped(volume)?;
            self.give_away(volume)?;
        }
        let mut kept = Vec::new();
        for entry in &self.listing {
            if !self.place(entry, copy, volume)? {
                kept.push(entry.path.clone());
            }
        }
        if self.task == Task::Place {
            sync_file_system(volume)?;
        }
        Ok(kept)
    }

    fn placed_at(&self, name: &str) -> &[EntryContent] {
        self.placed.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether it may hold data though it is as it was sent.
    fn is_data(&self, name: &str) -> bool {
        self.seeded.contains(name) || self.existing.contains(name)
    }

    fn find_existing(&self, volume: &Path) -> io::Result<Vec<String>> {
        let mut names = self.existing.clone();
        names.retain(|name| volume.join(name).symlink_metadata().is_ok());
        for FolderEntry { path: name, content } in &self.listing {
            let (path, placed) = (volume.join(name), self.placed_at(name));
            if *content != EntryContent::Folder
                && !placed.contains(content)
                && !is_diverted(volume, name)
                && let Some(found) = if_exists(path.symlink_metadata())?
                && is_any(&path, &found, std::slice::from_ref(content))?
                && !is_any(&path, &found, placed)?
            {
                names.insert(name.clone());
            }
        }
        Ok(names.into_iter().collect())
    }

    fn remove_dropped(&self, volume: &Path) -> io::Result<()> {
        let listed: BTreeSet<_> = self.listing.iter().map(|entry| &entry.path).collect();
        for (name, contents) in self.placed.iter().rev() {
            let path = volume.join(name);
            if listed.contains(name) || self.is_data(name) || is_diverted(volume, name) {
                continue;
            }
            match if_exists(path.symlink_metadata())? {
                // It stays if the app has files in it.
                Some(found) if found.is_dir() && contents.contains(&EntryContent::Folder) => {
                    _ = fs_err::remove_dir(&path)
                }
                Some(found) if is_any(&path, &found, contents)? => fs_err::remove_file(&path)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Says whether the entry is, or can be, as the project has it.
    fn place(&self, entry: &FolderEntry, copy: &Path, volume: &Path) -> io::Result<bool> {
        let FolderEntry { path: name, content } = entry;
        let (path, placed, wanted) =
            (volume.join(name), self.placed_at(name), std::slice::from_ref(content));
        let is_dry = self.task == Task::Check;
        if is_diverted(volume, name) {
            // The entry of that folder has its own answer.
            return Ok(is_dry);
        }
        let found = if_exists(path.symlink_metadata())?;
        let is_there = match &found {
            // The app has deleted it, and the project has not changed it.
            None if placed == wanted => return Ok(true),
            None => false,
            Some(found) if self.existing.contains(name) => {
                return Ok(placed.contains(content) || is_any(&path, found, wanted)?);
            }
            // The project has not changed it, so whatever the app made of it stays.
            Some(_) if placed == wanted => true,
            Some(found) if is_any(&path, found, wanted)? => true,
            Some(found) if is_any(&path, found, placed)? => false,
            Some(_) => return Ok(false),
        };
        if is_dry {
            return Ok(true);
        }
        if !is_there && !self.write(entry, found.as_ref(), copy, volume)? {
            return Ok(false);
        }
        if !is_there || placed != wanted {
            set_mode(&path, content)?;
        }
        self.give_away(&path).map(|()| true)
    }

    /// Says whether it could. `old` is what was placed there before.
    fn write(
        &self,
        entry: &FolderEntry,
        old: Option<&Metadata>,
        copy: &Path,
        volume: &Path,
    ) -> io::Result<bool> {
        let path = volume.join(&entry.path);
        let is_file = matches!(entry.content, EntryContent::File { .. });
        match old {
            Some(old) if old.is_dir() && fs_err::remove_dir(&path).is_err() => return Ok(false),
            Some(old) if !old.is_dir() && !is_file => fs_err::remove_file(&path)?,
            Some(_) => {}
            None => self.create_folders_above(&entry.path, volume)?,
        }
        match &entry.content {
            EntryContent::Folder => fs_err::create_dir(&path)?,
            EntryContent::Link { target } => symlink(target, &path)?,
            EntryContent::File { .. } if self.keeps_inodes => {
                _ = fs_err::copy(copy.join(&entry.path), &path)?
            }
            EntryContent::File { .. } => {
                let draft = path.with_file_name(DRAFT);
                if_exists(fs_err::remove_file(&draft))?;
                fs_err::copy(copy.join(&entry.path), &draft)?;
                set_mode(&draft, &entry.content)?;
                // An entrypoint may have given the file to the user that the app runs as.
                lchown(&draft, old.map(Metadata::uid), old.map(Metadata::gid))?;
                fs_err::rename(&draft, &path)?;
            }
        }
        Ok(true)
    }

    /// The app may have deleted the folder that a new file belongs in.
    fn create_folders_above(&self, name: &str, volume: &Path) -> io::Result<()> {
        let mut folder = volume.to_owned();
        for part in Path::new(name).parent().into_iter().flatten() {
            folder.push(part);
            if !folder.exists() {
                fs_err::create_dir(&folder)?;
                self.give_away(&folder)?;
            }
        }
        Ok(())
    }

    fn give_away(&self, path: &Path) -> io::Result<()> {
        match self.owner {
            Some((user, group)) if path.symlink_metadata()?.uid() == 0 => {
                lchown(path, Some(user), group)
            }
            _ => Ok(()),
        }
    }

    /// An empty file does not count: the engine makes one wherever it mounts another.
    fn find_written(&self, volume: &Path, folder: &str) -> io::Result<Option<String>> {
        for entry in fs_err::read_dir(volume.join(folder))? {
            let entry = entry?;
            let (name, found) =
                (format!("{folder}{}", entry.file_name().to_string_lossy()), entry.metadata()?);
            // No container sees what is beside a file that is mounted by itself.
            if self.keeps_inodes && self.listing.iter().all(|own| own.path != name) {
                continue;
            }
            if found.is_dir() {
                if let Some(written) = self.find_written(volume, &format!("{name}/"))? {
                    return Ok(Some(written));
                }
            } else if found.len() > 0
                && (self.is_data(&name) || !is_any(&entry.path(), &found, self.placed_at(&name))?)
            {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    struct Volume {
        folder: TempDir,
        placed: Placed,
        seeded: BTreeSet<String>,
        existing: BTreeSet<String>,
    }

    impl Volume {
        /// A name with no text is a folder.
        fn run(&mut self, task: Task, files: &[(&str, &str)]) -> Vec<String> {
            if task == Task::Place {
                self.existing = self.run(Task::FindExisting, files).into_iter().collect();
            }
            let (copy, mut listing) = (TempDir::new().unwrap(), Vec::new());
            for (name, text) in files {
                let content = if text.is_empty() {
                    fs_err::create_dir(copy.path().join(name)).unwrap();
                    EntryContent::Folder
                } else {
                    fs_err::write(copy.path().join(name), text).unwrap();
                    let digest = Digest::of(blake3::hash(text.as_bytes()));
                    EntryContent::File {
                        digest,
                        is_executable: text.starts_with("#!"),
                        is_private: false,
                    }
                };
                listing.push(FolderEntry { path: name.to_string(), content });
            }
            let job = Job {
                task,
                listing,
                placed: self.placed.clone(),
                seeded: self.seeded.clone(),
                existing: self.existing.clone(),
                owner: None,
                keeps_inodes: false,
            };
            let answer = job.run(copy.path(), self.folder.path()).unwrap();
            if task == Task::Place {
                self.placed = job
                    .listing
                    .into_iter()
                    .map(|entry| (entry.path, vec![entry.content]))
                    .collect();
            }
            answer
        }

        fn read(&self, name: &str) -> Option<String> {
            fs_err::read_to_string(self.folder.path().join(name)).ok()
        }

        fn write(&self, name: &str, text: &str) {
            fs_err::write(self.folder.path().join(name), text).unwrap();
        }
    }

    fn volume(files: &[(&str, &str)]) -> Volume {
        let mut volume = Volume {
            folder: TempDir::new().unwrap(),
            placed: Placed::new(),
            seeded: BTreeSet::new(),
            existing: BTreeSet::new(),
        };
        assert!(volume.run(Task::Place, files).is_empty());
        volume
    }

    #[test]
    fn edits_arrive_and_go_back_and_what_the_app_wrote_stays() {
        let first = [("a", "1"), ("d", ""), ("d/gone", "1"), ("seed", "1"), ("turns", "1")];
        let second = [("a", "#!2"), ("new", "2"), ("seed", "1"), ("turns", ""), ("turns/b", "2")];
        let mut volume = volume(&first);
        assert!(volume.run(Task::FindWritten, &[]).is_empty());
        volume.write("d/upload", "app");
        volume.write("seed", "app");
        assert_eq!(volume.run(Task::FindWritten, &[]).len(), 1);
        for task in [Task::Check, Task::Place] {
            assert!(volume.run(task, &second).is_empty());
        }
        let read = |volume: &Volume| {
            ["a", "new", "d/gone", "d/upload", "seed", "turns"]
                .map(|name| volume.read(name).unwrap_or_default())
        };
        assert_eq!(read(&volume), ["#!2", "2", "", "app", "app", ""]);
        assert_eq!(volume.folder.path().join("a").metadata().unwrap().mode() & 0o777, 0o755);
        assert!(volume.run(Task::Place, &first).is_empty());
        assert_eq!(read(&volume), ["1", "", "1", "app", "app", "1"]);
    }

    #[test]
    fn a_file_of_the_apps_is_never_replaced_or_removed() {
        let mut volume = volume(&[("both", "1"), ("dropped", "1")]);
        for name in ["both", "dropped", "own"] {
            volume.write(name, "app");
        }
        for task in [Task::Check, Task::Place] {
            assert_eq!(volume.run(task, &[("both", "2"), ("own", "2")]), ["both", "own"]);
        }
        assert!(["both", "dropped", "own"].iter().all(|name| volume.read(name).unwrap() == "app"));
    }

    #[test]
    fn a_file_stays_the_apps_though_the_project_has_had_a_copy_of_it() {
        let mut volume = volume(&[("changed", "1")]);
        let names = ["changed", "created", "dropped"];
        for name in names {
            volume.write(name, "app");
        }
        assert!(volume.run(Task::Place, &names.map(|name| (name, "app"))).is_empty());
        assert_eq!(volume.run(Task::FindWritten, &[]).len(), 1);
        let next = [("changed", "1"), ("created", "local")];
        for task in [Task::Check, Task::Place] {
            assert_eq!(volume.run(task, &next), ["changed", "created"]);
        }
        assert!(names.iter().all(|name| volume.read(name).unwrap() == "app"));

        // Once it has been removed on the host, the project's takes its place.
        fs_err::remove_file(volume.folder.path().join("created")).unwrap();
        for text in ["2", "3"] {
            assert!(volume.run(Task::Place, &[("created", text)]).is_empty());
            assert_eq!(volume.read("created").unwrap(), text);
        }
    }

    #[test]
    fn seeded_data_is_never_removed() {
        let mut volume = volume(&[("code", "1"), ("rows", "1")]);
        volume.seeded.insert("rows".to_owned());
        assert!(volume.run(Task::Place, &[]).is_empty());
        assert_eq!((volume.read("code"), volume.read("rows")), (None, Some("1".to_owned())));
    }

    #[test]
    fn what_the_app_deleted_stays_deleted() {
        let mut volume = volume(&[("a", "1"), ("d", ""), ("d/install", "1")]);
        fs_err::remove_dir_all(volume.folder.path().join("d")).unwrap();
        let next = [("a", "2"), ("d", ""), ("d/install", "1"), ("d/new", "2")];
        assert!(volume.run(Task::Place, &next).is_empty());
        assert_eq!((volume.read("d/install"), volume.read("d/new")), (None, Some("2".to_owned())));

        let contents = volume.placed.get_mut("d/install").unwrap();
        contents.extend_from_within(..);
        assert!(volume.run(Task::Place, &next).is_empty());
        assert_eq!(volume.read("d/install").unwrap(), "1");
    }

    #[test]
    fn nothing_is_written_through_a_link_of_the_apps() {
        let (mut volume, outside) = (volume(&[("d", "")]), TempDir::new().unwrap());
        fs_err::remove_dir(volume.folder.path().join("d")).unwrap();
        symlink(outside.path(), volume.folder.path().join("d")).unwrap();
        assert_eq!(volume.run(Task::Place, &[("d", ""), ("d/a", "1")]), ["d/a"]);
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    }
}
