//! Builds the app's image for the cluster's nodes, and pushes it to its registry.

use std::collections::BTreeSet;

use cutover_backend::logins::build_secrets;
use cutover_backend::{BuildEvent, ProgressEvent, listed};
use cutover_build::{BuildRequest, Engine, Platform};
use cutover_protocol::{Code, Failure};
use cutover_spec::{ArtifactSource, Service};

use crate::api::{Api, Kind};
use crate::cluster::Cluster;
use crate::resources::Node;
use crate::state::Release;

/// A user who may not list nodes most likely has amd64 ones.
async fn platform(api: &Api) -> Result<Platform, Failure> {
    let mut platforms = BTreeSet::new();
    for node in api.list_if_allowed(Kind::Node, "kubernetes.io/os=linux").await?.unwrap_or_default()
    {
        let node: Node = node.typed()?;
        platforms.insert(Platform::new("linux", &node.status.node_info.architecture));
    }
    if platforms.len() > 1 {
        let message =
            format!("`build.push` is for one platform, and the nodes have {}", listed(platforms));
        return Err(Failure::new(Code::WrongArchitecture, message)
            .hint("push an image for all of them yourself, and name it with `--image`"));
    }
    Ok(platforms.pop_first().unwrap_or_else(|| Platform::new("linux", "amd64")))
}

/// Does nothing for a file with no `build`.
pub async fn build_and_push(
    cluster: &Cluster,
    file: &Service,
    release: &mut Release,
) -> Result<(), Failure> {
    let ArtifactSource::Build { build, .. } = &file.origin else { return Ok(()) };
    let Some(name) = &file.template.app.image else { return Ok(()) };
    let report = |event| (cluster.sink)(ProgressEvent::Supply(event));
    let on_line = |line| report(BuildEvent::Said(line));
    let (platform, engine) = (&platform(cluster.api().await?).await?, Engine::find().await?);
    let (secrets, login) = (&build_secrets(build).await?, release.settings.login.as_ref());
    report(BuildEvent::Building { service: file.name.clone(), platform: platform.to_string() });
    let request = BuildRequest { service: file, build, platform, secrets, login };
    let image = engine.build(request, &on_line).await?;
    report(BuildEvent::Built { service: file.name.clone(), layers: image.layers.len() });
    report(BuildEvent::Pushing { image: name.clone() });
    let digest = engine.push(&image, name, login, &on_line).await?;
    report(BuildEvent::Pushed { image: digest.clone() });
    release.pin_tag(name, &digest);
    Ok(())
}
