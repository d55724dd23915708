//! Copies a revision's static files for the proxy, and removes the copies that are no longer needed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use cutover_protocol::Failure;
use cutover_protocol::rules::AssetSet;
use cutover_protocol::status::Action;
use cutover_runtime::AssetCopy;
use cutover_spec::Assets;

use crate::routing::delivery::routed;
use crate::service::Service;
use crate::state::{Release, ServiceRecord};

fn declared(release: &Release) -> Option<&Assets> {
    release.template.proxy.as_ref()?.rules.assets.as_ref()
}

fn folder(service: &Service) -> PathBuf {
    service.deps.home.proxy().assets(&service.name.to_string())
}

/// The assets of a stored revision that took the same folder from the same image, or as a process.
pub fn stored_copy(record: &ServiceRecord, release: &Release) -> Option<AssetSet> {
    let id = |release: &Release| release.image.as_ref().map(|image| image.id.clone());
    let is_like =
        |other: &&Release| declared(other) == declared(release) && id(other) == id(release);
    record.releases.iter().rfind(is_like)?.assets.clone()
}

/// A process's files may have changed under the same spec, so a deploy or restart reads them anew.
pub async fn copy(
    service: &Service,
    release: &Release,
    action: Action,
) -> Result<Option<AssetSet>, Failure> {
    let Some(Assets { path, from, is_immutable }) = declared(release).cloned() else {
        return Ok(None);
    };
    let known = match (&release.image, action) {
        (Some(_), _) => stored_copy(&service.state().record, release),
        (None, Action::Deploy | Action::Restart) => None,
        (None, _) => release.assets.clone(),
    };
    let store = folder(service);
    if let Some(set) = known.filter(|set| store.join(&set.digest).exists()) {
        return Ok(Some(set));
    }
    let (Release { template, image, .. }, copy) = (release, AssetCopy { from, store });
    let digest =
        service.deps.runtime.copy_assets(&service.name, template, image.as_ref(), copy).await?;
    Ok(Some(AssetSet { path, digest, is_immutable }))
}

/// Returns once the proxy serves the files that were prepared. They are stored too, since other
/// hosts may go on with that revision where this one never gets to it.
pub async fn publish(service: &Arc<Service>, set: Option<AssetSet>) -> Result<(), Failure> {
    if set.is_none() || service.state().record.current().is_none_or(|current| current.assets == set)
    {
        return Ok(());
    }
    service.transaction().await.write(move |record| record.prepared_assets = set.clone()).await?;
    routed(service).await
}

/// Removes the copies that no stored revision has.
pub async fn prune(service: &Service) -> Result<(), Failure> {
    let kept: Vec<_> = service.state().record.asset_sets().map(|set| set.digest.clone()).collect();
    let store = folder(service);
    if !store.exists() {
        return Ok(());
    }
    let prune = move || {
        for entry in fs_err::read_dir(&store)? {
            let entry = entry?;
            if !kept.iter().any(|digest| entry.file_name() == **digest) {
                // Half of a copy must never be found under its name.
                let doomed = store.join(format!("gone-{:x}", fastrand::u64(..)));
                fs_err::rename(entry.path(), &doomed)?;
                fs_err::remove_dir_all(doomed)?;
            }
        }
        if kept.is_empty() { fs_err::remove_dir(&store) } else { Ok(()) }
    };
    Ok(tokio::task::spawn_blocking(prune).await.map_err(io::Error::from)??)
}
