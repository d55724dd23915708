//! The static files of a service's revisions: getting them, listing them and letting them go.

use std::io;
use std::path::PathBuf;

use cutover_protocol::Failure;
use cutover_protocol::report::Action;
use cutover_protocol::rules::AssetSet;
use cutover_runtime::AssetCopy;
use cutover_spec::Assets;

use super::Service;
use super::ledger::{Ledger, Release};
use super::picture::Picture;

fn declared(release: &Release) -> Option<&Assets> {
    release.template.proxy.as_ref()?.rules.assets.as_ref()
}

impl Ledger {
    /// The newest first.
    pub fn asset_sets(&self) -> impl Iterator<Item = &AssetSet> {
        let stored = self.releases.iter().rev().filter_map(|release| release.assets.as_ref());
        stored.chain(&self.prepared_assets)
    }

    /// Those of a stored revision that took the same folder from the same image, or as a process.
    pub fn assets_like(&self, release: &Release) -> Option<AssetSet> {
        let id = |release: &Release| release.image.as_ref().map(|image| image.id.clone());
        let is_like = |it: &&Release| declared(it) == declared(release) && id(it) == id(release);
        self.releases.iter().rev().find(is_like)?.assets.clone()
    }
}

impl Picture {
    /// Those of the revision that serves come first. Where it has none, its app serves the files, and
    /// older ones must not hide them.
    pub fn asset_sets(&self, serving: &Release) -> Vec<AssetSet> {
        let attempted = self.attempt().ok().map(|attempt| &attempt.release);
        let held = self.ledger.hold.as_ref().map(|hold| &hold.release);
        let in_use = [Some(serving), self.ledger.current(), attempted, held].into_iter().flatten();
        let stored = self.ledger.asset_sets().filter(|_| serving.assets.is_some());
        let mut sets = Vec::new();
        for set in in_use.filter_map(|release| release.assets.as_ref()).chain(stored) {
            if !sets.contains(set) {
                sets.push(set.clone());
            }
        }
        sets
    }
}

impl Service {
    fn asset_store(&self) -> PathBuf {
        self.around.home.proxy().assets(&self.name.to_string())
    }

    /// A process's files may have changed under the same spec, so a deploy or restart reads them anew.
    pub(super) async fn obtain_assets(
        &self,
        release: &Release,
        action: Action,
    ) -> Result<Option<AssetSet>, Failure> {
        let Some(Assets { path, from, is_immutable }) = declared(release).cloned() else {
            return Ok(None);
        };
        let known = match (&release.image, action) {
            (Some(_), _) => self.look().ledger.assets_like(release),
            (None, Action::Deploy | Action::Restart) => None,
            (None, _) => release.assets.clone(),
        };
        let store = self.asset_store();
        if let Some(set) = known.filter(|set| store.join(&set.digest).exists()) {
            return Ok(Some(set));
        }
        let (runtime, order) = (&self.around.runtime, AssetCopy { from, store });
        let digest = runtime
            .copy_assets(&self.name, &release.template, release.image.as_ref(), order)
            .await?;
        Ok(Some(AssetSet { path, digest, is_immutable }))
    }

    /// Returns once the proxy serves the files that were prepared. They are stored too, since other
    /// hosts may go on with that revision where this one never gets to it.
    pub(super) async fn offer_assets(&self, set: Option<AssetSet>) -> Result<(), Failure> {
        let is_needed = |set: &AssetSet| {
            let ledger = &self.look().ledger;
            ledger.current().is_some_and(|current| current.assets.as_ref() != Some(set))
        };
        let Some(set) = set.filter(is_needed) else { return Ok(()) };
        self.amend(|picture| picture.write(|ledger| ledger.prepared_assets = Some(set)))?;
        self.route_is_sent().await
    }

    /// Removes the copies that no stored revision has.
    pub(super) async fn prune_assets(&self) -> Result<(), Failure> {
        let kept: Vec<_> = self.look().ledger.asset_sets().map(|it| it.digest.clone()).collect();
        let store = self.asset_store();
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
}
