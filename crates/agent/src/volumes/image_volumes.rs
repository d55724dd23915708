//! Gives volumes to the paths that an image declares with `VOLUME`, or refuses a file that omits them.

use std::path::Path;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Mount, MountSource};

use crate::service::Service;
use crate::state::Release;

pub(super) fn is_at(paths: &[String], mount: &Mount) -> bool {
    paths.iter().any(|path| Path::new(path) == Path::new(&mount.target))
}

/// With `image_volumes: keep`, gives a volume to each `VOLUME` that the file does not mention.
pub async fn keep(service: &Service, release: &mut Release) -> Result<(), Failure> {
    let (Some(storage), Some(image)) = (service.deps.runtime.storage(), &release.image) else {
        return Ok(());
    };
    if !release.template.keeps_image_volumes || release.is_accessory() || release.declared > 1 {
        return Ok(());
    }
    let app = release.first_launch(&service.name).template.app;
    for path in storage.uncovered_paths(&app, image).await? {
        let source = MountSource::automatic(&service.name, &path);
        release.inherited_mounts.push(Mount::new(source, path));
    }
    Ok(())
}

/// Refuses a service whose image declares a `VOLUME` that its file does not mention.
pub async fn check(service: &Service, release: &Release) -> Result<(), Failure> {
    let Some(storage) = service.deps.runtime.storage() else { return Ok(()) };
    if release.is_accessory() {
        return Ok(());
    }
    let own = release.first_launch(&service.name);
    let mut containers = vec![(service.name.to_string(), &own.template.app, own.image.as_ref())];
    for sidecar in &release.template.sidecars {
        let subject = format!("the sidecar {} of {}", sidecar.name, service.name);
        containers.push((subject, &sidecar.spec, release.container_images.get(&sidecar.name)));
    }
    for (subject, container, image) in containers {
        if let Some(image) = image
            && let Some(path) = storage.uncovered_paths(container, image).await?.first()
        {
            return Err(uncovered_failure(&subject, path));
        }
    }
    Ok(())
}

/// For a path that an image declares with `VOLUME`, and of which the file says nothing.
pub(super) fn uncovered_failure(subject: &str, path: &str) -> Failure {
    let last = path.rsplit('/').next().unwrap_or_default().to_lowercase();
    let word: String = last.chars().filter(char::is_ascii_alphanumeric).collect();
    let name = if word.is_empty() { "data" } else { &word };
    let message = format!(
        "the image of {subject} declares the volume {path}, and the file does not say whether to keep it"
    );
    Failure::new(Code::Usage, message).hint(format!(
        "under `volumes`, write `{name}:{path}` to keep what is written there, or \
         `{{scratch: {name}, path: {path}}}` to start each replica with the image's files"
    ))
}
