//! Reads files of an image, through a container that never starts.

use std::io::{self, Read};

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, RemoveContainerOptions,
};
use cutover_protocol::Failure;
use cutover_protocol::status::Image;
use cutover_spec::RunAs;
use futures_util::StreamExt;

use super::engine::{engine_error, error_text, found};
use super::{Docker, labels};

const MAX_ARCHIVE_START: usize = 1 << 20;

/// Finds the user of a `USER` instruction in the text of `/etc/passwd`. A group's name is not looked
/// up, since the owner alone decides who may write a new folder.
fn parse_user(instruction: &str, passwd: &str) -> Option<RunAs> {
    let (user, group) = instruction.split_once(':').unwrap_or((instruction, ""));
    let group = group.parse().ok();
    if let Ok(user) = user.parse() {
        return Some(RunAs { user, group });
    }
    passwd.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, uid, gid, ..] if name == user => {
            Some(RunAs { user: uid.parse().ok()?, group: group.or(gid.parse().ok()) })
        }
        _ => None,
    })
}

impl Docker {
    /// Calls `read` with the ID of a container of the image, which is never started.
    pub(super) async fn read_image<T, F>(
        &self,
        image: &Image,
        read: impl FnOnce(bollard::Docker, String) -> F + Send + 'static,
    ) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let body = ContainerCreateBody {
            image: Some(image.id.clone()),
            // The engine requires an entrypoint, though it never runs.
            entrypoint: Some(vec!["/none".to_owned()]),
            labels: Some(labels::of_kind(&self.home, labels::ONE_OFF)),
            host_config: Some(HostConfig {
                network_mode: Some("none".to_owned()),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        let api = self.api.clone();
        // It is a separate task, so that the container is removed even if the caller is cancelled.
        let work = tokio::spawn(async move {
            let created = api.create_container(None::<CreateContainerOptions>, body).await;
            let id = created.map_err(engine_error("create a container to read the image from"))?.id;
            let outcome = read(api.clone(), id.clone()).await;
            // Its only volumes are the nameless ones that the image declares.
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            if let Err(error) = api.remove_container(&id, Some(options)).await {
                tracing::warn!("failed to remove the container {id}: {}", error_text(error));
            }
            outcome
        });
        work.await.map_err(io::Error::from)?
    }

    /// The start of a tar of a path in the image. It is empty where there is no such path.
    async fn archive_start(&self, image: &Image, path: &str) -> Result<Vec<u8>, Failure> {
        let path = path.to_owned();
        let read = async move |api: bollard::Docker, id: String| {
            let options = DownloadFromContainerOptions { path: path.clone() };
            let mut chunks = api.download_from_container(&id, Some(options)).boxed();
            let mut bytes = Vec::new();
            while bytes.len() < MAX_ARCHIVE_START
                && let Some(chunk) = chunks.next().await
                && let Some(chunk) =
                    found(chunk).map_err(engine_error(format!("read {path} in the image")))?
            {
                bytes.extend(chunk);
            }
            Ok(bytes)
        };
        self.read_image(image, read).await
    }

    pub(super) async fn has_files_in(&self, image: &Image, folder: &str) -> Result<bool, Failure> {
        let bytes = self.archive_start(image, &format!("{folder}/.")).await?;
        let mut archive = tar::Archive::new(&bytes[..]);
        let is_folder = |entry: io::Result<tar::Entry<_>>| {
            entry.is_ok_and(|entry| entry.header().entry_type().is_dir())
        };
        Ok(!archive.entries()?.all(is_folder))
    }

    /// The user that the image runs as. None where it names none that it knows.
    pub(super) async fn image_user(&self, image: &Image) -> Result<Option<RunAs>, Failure> {
        let found = self.inspect_image(&image.id).await?;
        let instruction = found.and_then(|image| image.config?.user).unwrap_or_default();
        let mut passwd = String::new();
        if instruction.starts_with(|first: char| !first.is_ascii_digit()) {
            let bytes = self.archive_start(image, "/etc/passwd").await?;
            if let Some(entry) = tar::Archive::new(&bytes[..]).entries()?.next() {
                entry?.read_to_string(&mut passwd)?;
            }
        }
        Ok(parse_user(&instruction, &passwd))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_number_or_a_name_in_passwd() {
        let passwd = "root:x:0:0::/root:/bin/sh\napp:x:1001:1002::/app:/bin/sh\n";
        for (instruction, expected) in [
            ("", None),
            ("nobody", None),
            ("70", Some("70")),
            ("70:71", Some("70:71")),
            ("app", Some("1001:1002")),
            ("app:5", Some("1001:5")),
            ("app:staff", Some("1001:1002")),
        ] {
            let user = parse_user(instruction, passwd).map(|user| user.to_string());
            assert_eq!(user.as_deref(), expected, "{instruction}");
        }
    }
}
