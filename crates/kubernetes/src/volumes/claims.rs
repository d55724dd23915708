//! Checks and creates a service's claims, so that it never starts on an empty one where it had data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Mount, MountSource};

use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind, poll_interval};
use crate::manifest::Manifests;
use crate::names::VOLUME;
use crate::resources::{PersistentVolumeClaim as Claim, Workload};
use crate::state::{Release, ServiceRecord, Snapshot};
use crate::{classes, names};

/// How long an unbound claim may take to go.
const DELETION_TIMEOUT: Duration = Duration::from_secs(60);

fn mismatch(message: String, hint: impl Into<String>) -> Failure {
    Failure::new(Code::VolumeMismatch, message).hint(hint)
}

pub fn is_bound(claim: &Claim) -> bool {
    claim.spec.volume_name.as_ref().is_some_and(|disk| !disk.is_empty())
}

/// A claim that has no disk yet holds no data, and may wait for ever for a class that was mistyped.
fn must_be_replaced(claim: &Claim, wanted: &Claim) -> bool {
    let class = &wanted.spec.storage_class_name;
    !is_bound(claim)
        && claim.spec.data_source.is_none()
        && class.is_some()
        && claim.spec.storage_class_name != *class
}

/// The checks of one release's volumes. None changes anything.
pub struct ClaimCheck<'a> {
    pub api: &'a Api,
    pub snapshot: &'a Snapshot,
    pub manifests: &'a Manifests<'a>,
    /// The release comes from a file, and is no stored revision.
    pub is_from_file: bool,
    pub allows_empty: bool,
}

impl ClaimCheck<'_> {
    pub async fn run(&self) -> Result<(), Failure> {
        for manifest in self.manifests.claims() {
            let wanted: Claim = manifest.typed()?;
            let claim = Claim::get(self.api, wanted.name()).await?;
            if let Some(claim) = &claim {
                self.check_owner(claim)?;
            }
            if !self.allows_empty {
                self.check_not_lost(&wanted, claim.as_ref()).await?;
            }
            if claim.is_none_or(|claim| must_be_replaced(&claim, &wanted)) {
                classes::check_storage(self.api, &wanted).await?;
            }
        }
        for mount in self.manifests.release.mounts() {
            if let MountSource::External(name) = &mount.source {
                self.check_external(name, mount).await?;
            }
        }
        if self.is_from_file && !self.allows_empty {
            self.check_none_left_behind().await?;
        }
        Ok(())
    }

    /// The services of a group may share a claim, and outside one the roles of a `service`. None may
    /// share an accessory's.
    fn check_owner(&self, claim: &Claim) -> Result<(), Failure> {
        let (release, name) = (self.manifests.release, claim.name());
        let service = &release.service;
        if claim.is_terminating() {
            let message = format!("the claim {name} is being deleted, with its data");
            return Err(mismatch(message, "copy out what you need before its pod ends"));
        }
        let Some(owner) = claim.owner().filter(|owner| owner.group == service.group) else {
            return claim.check_owner(service);
        };
        let is_in_group =
            service.group.as_declared(release.template.environment.as_ref()).is_named();
        let is_shared = (is_in_group || owner.service == service.service)
            && !owner.is_accessory()
            && !release.is_accessory();
        // A stored revision has run with it, and must stay able to start again.
        if owner == *service || is_shared || !self.is_from_file {
            return Ok(());
        }
        Err(mismatch(
            format!("the claim {name} belongs to {owner}, another service"),
            format!(
                "for a volume of its own, choose another name; to share this one, write \
                 `{{name: {name}, path: PATH, external: true}}`"
            ),
        ))
    }

    async fn check_not_lost(&self, wanted: &Claim, claim: Option<&Claim>) -> Result<(), Failure> {
        let (release, name) = (self.manifests.release, wanted.name());
        let service = &release.service;
        let volume = wanted.annotation(VOLUME).unwrap_or_default();
        let lost = |what: &str, fix: &str| {
            let message = format!("{service} had its data in the claim {name}, which {what}");
            Err(mismatch(message, format!("{fix}, add `--allow-empty` to `deploy` or `start`")))
        };
        if let Some(claim) = claim {
            let uid = self.snapshot.record.claims.get(name);
            if uid.is_some_and(|uid| claim.uid() != uid) {
                return lost("has been made anew", "to start with whatever the new one holds");
            }
            return Ok(());
        }
        if self.was_in_use(name, volume).await? {
            return lost("is gone", "restore the claim; to start with no data");
        }
        Ok(())
    }

    /// Whether any member of the group has run with the claim, since a new claim would be theirs too.
    async fn was_in_use(&self, claim: &str, volume: &str) -> Result<bool, Failure> {
        let group = &self.manifests.release.service.group;
        let (records, members) =
            (names::group_record_selector(group), names::group_selector(group));
        let (maps, workloads) = tokio::try_join!(
            self.api.list(Kind::ConfigMap, &records),
            Workload::all(self.api, &members)
        )?;
        let mut records = maps.iter().filter_map(|map| ServiceRecord::read(map).ok());
        Ok(records.any(|record| record.has_run_with(claim, volume))
            || workloads.iter().any(|workload| workload.pod().mounts_claim(claim)))
    }

    async fn check_external(&self, name: &str, mount: &Mount) -> Result<(), Failure> {
        let Some(claim) = Claim::get(self.api, name).await? else {
            let message = format!("the external claim {name} does not exist");
            return Err(mismatch(message, "create it, or drop `external: true`"));
        };
        let service = &self.manifests.release.service;
        if let Some(owner) = claim.owner()
            && self.is_from_file
            && owner.is_accessory()
            && owner != *service
            && (!mount.read_only || self.manifests.release.is_accessory())
            && !Workload::all(self.api, &names::selector(&owner)).await?.is_empty()
        {
            let message = format!("the claim {name} belongs to the accessory {owner}");
            return Err(mismatch(message, format!("use another; to take it over, delete {owner}")));
        }
        Ok(())
    }

    /// Fails where the current revision writes to a volume at a path, and this one would find a new
    /// claim there, or no volume at all.
    async fn check_none_left_behind(&self) -> Result<(), Failure> {
        let Some(current) = self.snapshot.current_release() else { return Ok(()) };
        let release = self.manifests.release;
        let containers = release.containers();
        for before in current.containers() {
            // Where its container has gone, or the path is scratch space, the file has said so.
            let Some(after) = containers.iter().find(|own| own.name == before.name) else {
                continue;
            };
            let (before, after) = (&before.template.app, &after.template.app);
            for old in before.mounts.iter().filter(|old| !old.read_only && !old.is_temporary()) {
                let target = Path::new(&old.target);
                if after.ephemeral_mounts.iter().any(|new| Path::new(&new.target) == target) {
                    continue;
                }
                let above = after.mounts.iter().filter(|new| target.starts_with(&new.target));
                let instead = match above.max_by_key(|new| new.target.len()) {
                    Some(new) if new.source != old.source && self.is_new(new).await? => {
                        "would get a new claim, which has none"
                    }
                    None if release.mounts().all(|new| new.source != old.source) => {
                        "would have no volume there"
                    }
                    _ => continue,
                };
                let (MountSource::Volume(name)
                | MountSource::External(name)
                | MountSource::Path(name)) = &old.source;
                let message = format!(
                    "{} has data at {}, in {name}, and {instead}",
                    release.service, old.target
                );
                let hint = "to keep the data, put that volume back under `volumes`; to go on without it, add `--allow-empty`";
                return Err(Failure::new(Code::Usage, message).hint(hint));
            }
        }
        Ok(())
    }

    async fn is_new(&self, mount: &Mount) -> Result<bool, Failure> {
        let (MountSource::Volume(volume), None) = (&mount.source, &mount.driver) else {
            return Ok(false);
        };
        let name = names::of_claim(&self.manifests.release.service.group, volume);
        Ok(Claim::get(self.api, &name).await?.is_none_or(|claim| !is_bound(&claim)))
    }
}

/// Creates the claims that are absent, and gives the UID of each. One that has a disk is never changed.
pub async fn create(
    api: &Api,
    manifests: &Manifests<'_>,
) -> Result<BTreeMap<String, String>, Failure> {
    let mut uids = BTreeMap::new();
    for manifest in manifests.claims() {
        let wanted: Claim = manifest.typed()?;
        let began = Instant::now();
        let claim = loop {
            match Claim::get(api, wanted.name()).await? {
                Some(claim) if must_be_replaced(&claim, &wanted) => api.delete(&claim).await?,
                Some(claim) => break claim,
                None => {
                    if let Some(claim) = api.write(&manifest).await? {
                        break claim.typed()?;
                    }
                }
            }
            if began.elapsed() > DELETION_TIMEOUT {
                let message = format!("the claim {} has another storage class", wanted.name());
                return Err(mismatch(message, "it has no disk yet, so delete it"));
            }
            sleep(poll_interval(began)).await;
        };
        uids.insert(wanted.name().to_owned(), claim.metadata.uid);
    }
    Ok(uids)
}

/// The external claims that cutover has made, whose files are in a folder of them. One that the
/// `current` revision mounts already is mounted as it was.
pub async fn shared(
    api: &Api,
    release: &Release,
    current: Option<&Release>,
) -> Result<BTreeSet<String>, Failure> {
    let mut shared = BTreeSet::new();
    for mount in release.mounts() {
        let MountSource::External(name) = &mount.source else { continue };
        let is_ours = match current
            .filter(|current| current.mounts().any(|old| old.source == mount.source))
        {
            Some(current) => current.shared_claims.contains(name),
            None => (Claim::get(api, name).await?)
                .is_some_and(|claim| claim.annotation(VOLUME).is_some()),
        };
        if is_ours {
            shared.insert(name.clone());
        }
    }
    Ok(shared)
}
