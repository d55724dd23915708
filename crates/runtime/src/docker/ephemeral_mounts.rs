//! A replica's scratch folders and given files: a folder of the state, which lasts as long as it does.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bollard::models::ContainerCreateBody;
use cutover_protocol::Failure;
use cutover_spec::{EphemeralSource, FileContent, NamedContainer, ReplicaName, ReplicaSpec};
use cutover_state::private_dir;

use super::{Docker, labels};
use crate::{Launch, secret_files};

/// It follows the replica's name, beside the folder of its secret files, and is swept with that.
pub const SUFFIX: &str = "+fixtures";

/// An image may run as any user. The private folder above keeps the host's other users out.
fn open_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs_err::create_dir_all(path)?;
    fs_err::set_permissions(path, Permissions::from_mode(mode))
}

/// It is on disk when this returns, since a replica is only started again after a power cut.
fn write_file(root: &Path, path: &Path, text: &str) -> io::Result<()> {
    let folders: Vec<_> = path.ancestors().skip(1).take_while(|it| it.starts_with(root)).collect();
    folders.iter().rev().filter(|it| **it != root).try_for_each(|it| open_folder(it, 0o755))?;
    let mut file = fs_err::File::create(path)?;
    file.write_all(text.as_bytes())?;
    // It may be a script.
    file.set_permissions(Permissions::from_mode(0o555))?;
    file.sync_all()?;
    folders.iter().try_for_each(|folder| fs_err::File::open(folder)?.sync_all())
}

impl Docker {
    pub(super) fn fixtures_of(&self, replica: &ReplicaName) -> PathBuf {
        self.secrets_of(&format!("{replica}{SUFFIX}"))
    }

    /// Where each fixture of one container is on the host.
    fn places(
        &self,
        replica: &ReplicaName,
        part: Option<&str>,
        template: &ReplicaSpec,
    ) -> Vec<PathBuf> {
        let root = self.fixtures_of(replica);
        let places =
            template.app.ephemeral_mounts.iter().enumerate().map(|(at, it)| match &it.source {
                EphemeralSource::Scratch { name, .. } => root.join(name),
                _ => root.join(format!("{}.{at}", part.unwrap_or("_"))),
            });
        places.collect()
    }

    /// Gives the body of one of a replica's containers its fixtures.
    pub(super) async fn mount_fixtures(
        &self,
        replica: &Launch,
        part: Option<&NamedContainer>,
        body: &mut ContainerCreateBody,
    ) -> Result<(), Failure> {
        let container = part.map_or_else(|| replica.clone(), |part| replica.of_container(part));
        let (name, template) = (part.map(|part| &*part.name), &container.template);
        let scratch = self.scratch_volumes(&container, &replica.template).await?;
        // Nothing can read what an `init` container leaves in its image's volumes.
        let is_init = part.is_some_and(|part| replica.template.init.contains(part));
        if is_init || !scratch.is_empty() {
            body.labels
                .get_or_insert_default()
                .insert(labels::HAS_SCRATCH.to_owned(), "true".to_owned());
        }
        let places =
            template.app.ephemeral_mounts.iter().zip(self.places(&replica.name, name, template));
        let places = places.filter(|(mount, _)| !scratch.contains(&mount.target));
        let binds = places.map(|(mount, place)| {
            let is_open = matches!(mount.source, EphemeralSource::Scratch { read_only: false, .. });
            format!("{}:{}:{},z", place.display(), mount.target, if is_open { "rw" } else { "ro" })
        });
        body.host_config.get_or_insert_default().binds.get_or_insert_default().extend(binds);
        Ok(())
    }

    /// For a replica that is yet to be created. The caller keeps them from being swept.
    pub(super) fn write_fixtures(&self, Launch { name, template, .. }: &Launch) -> io::Result<()> {
        if template.containers().all(|it| it.ephemeral_mounts.is_empty()) {
            return Ok(());
        }
        let root = self.fixtures_of(name);
        secret_files::remove(&root)?;
        private_dir(&root)?;
        let parts =
            template.extra_containers().map(|it| (Some(&*it.name), template.of_container(it)));
        for (part, template) in parts.chain([(None, template.clone())]) {
            let places = self.places(name, part, &template);
            for (mount, place) in template.app.ephemeral_mounts.iter().zip(places) {
                let write = |to: &Path, path: &str, content: &FileContent| {
                    write_file(&root, to, template.content_at(path, content))
                };
                match &mount.source {
                    EphemeralSource::Scratch { .. } => open_folder(&place, 0o777)?,
                    EphemeralSource::File(content) => write(&place, &mount.target, content)?,
                    EphemeralSource::Folder(files) => {
                        open_folder(&place, 0o755)?;
                        for (file, content) in files {
                            write(&place.join(file), &format!("{}/{file}", mount.target), content)?;
                        }
                    }
                }
            }
        }
        root.ancestors().take(3).try_for_each(|folder| fs_err::File::open(folder)?.sync_all())
    }
}
