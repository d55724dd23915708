//! Checks and creates a service's claims, so that it never starts on an empty one where it had data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, Mount, MountSource};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind, Object};
use crate::follow::pause;
use crate::found::Found;
use crate::ledger::Ledger;
use crate::manifest::{self, Shape, VOLUME};
use crate::pods::{items, text};
use crate::release::Release;
use crate::workload::Workload;
use crate::{classes, names};

const CLAIM: Kind = Kind::PersistentVolumeClaim;
/// For an unbound claim to be deleted.
const PATIENCE: Duration = Duration::from_secs(60);

/// The claims that a pod's spec mounts.
pub fn named_by(pod: &Value) -> impl Iterator<Item = &str> {
    items(&pod["spec"]["volumes"])
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

fn mismatch(message: String, hint: impl Into<String>) -> Failure {
    Failure::new(Code::VolumeMismatch, message).hint(hint)
}

fn is_bound(claim: &Value) -> bool {
    !text(&claim["spec"]["volumeName"]).is_empty()
}

/// A claim that has no disk yet holds no data, and may wait for ever for a class that was mistyped.
fn must_be_replaced(claim: &Value, wanted: &Object) -> bool {
    let class = &wanted.body["spec"]["storageClassName"];
    !is_bound(claim)
        && claim["spec"]["dataSource"].is_null()
        && !class.is_null()
        && claim["spec"]["storageClassName"] != *class
}

/// The checks of one release's volumes. None changes anything.
pub struct Claims<'a> {
    pub api: &'a Api,
    pub found: &'a Found,
    pub shape: &'a Shape<'a>,
    /// It comes from a file, and is no stored revision.
    pub is_from_file: bool,
    pub allows_empty: bool,
}

impl Claims<'_> {
    pub async fn check(&self) -> Result<(), Failure> {
        for wanted in self.shape.claims() {
            let claim = self.api.get(CLAIM, wanted.name()).await?;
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
        for mount in self.shape.release.mounts() {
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
    fn check_owner(&self, claim: &Value) -> Result<(), Failure> {
        let (release, name) = (self.shape.release, names::name(claim));
        let service = &release.service;
        if !claim["metadata"]["deletionTimestamp"].is_null() {
            let message = format!("the claim {name} is being deleted, with its data");
            return Err(mismatch(message, "copy out what you need before its pod ends"));
        }
        let Some(owner) = names::owner(claim).filter(|owner| owner.group == service.group) else {
            return manifest::check_owner(CLAIM, claim, service);
        };
        let is_in_group =
            service.group.as_declared(release.template.environment.as_ref()).is_named();
        let is_shared = (is_in_group || owner.service == service.service)
            && !owner.is_accessory()
            && !service.is_accessory();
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

    async fn check_not_lost(&self, wanted: &Object, claim: Option<&Value>) -> Result<(), Failure> {
        let (release, name) = (self.shape.release, wanted.name());
        let service = &release.service;
        let volume = text(&wanted.body["metadata"]["annotations"][VOLUME]);
        let lost = |what: &str, fix: &str| {
            let message = format!("{service} had its data in the claim {name}, which {what}");
            Err(mismatch(message, format!("{fix}, add `--allow-empty` to `deploy` or `start`")))
        };
        if let Some(claim) = claim {
            let uid = self.found.ledger.claims.get(name);
            if uid.is_some_and(|uid| claim["metadata"]["uid"] != *uid) {
                return lost("has been made anew", "to start with whatever the new one holds");
            }
            return Ok(());
        }
        if self.was_in_use(name, volume).await? {
            return lost("is gone", "restore the claim; to start with no data");
        }
        let before_group = names::of_claim(&Group::default(), volume);
        if release.template.environment.is_none()
            && let Some(other) = self.api.get(CLAIM, &before_group).await?
            && names::owner(&other).is_some_and(|owner| owner.service == service.service)
        {
            return Err(mismatch(
                format!("the claim {name} does not exist, but {before_group} does"),
                format!(
                    "to use its data, write `{{name: {before_group}, path: PATH, external: true}}`; \
                     to start with no data, add `--allow-empty`"
                ),
            ));
        }
        Ok(())
    }

    /// By any member of the group, since a new claim would be theirs too.
    async fn was_in_use(&self, claim: &str, volume: &str) -> Result<bool, Failure> {
        let group = format!("{}={}", names::GROUP, self.shape.release.service.group);
        let ledgers = format!("{group},{}={}", names::KIND, names::LEDGER);
        let (maps, workloads) = tokio::try_join!(
            self.api.list(Kind::ConfigMap, &ledgers),
            Workload::all(self.api, &group)
        )?;
        let mut ledgers = maps.iter().filter_map(|map| Ledger::read(map).ok());
        Ok(ledgers.any(|ledger| ledger.has_run_with(claim, volume))
            || workloads.iter().any(|workload| named_by(workload.pod()).any(|name| name == claim)))
    }

    async fn check_external(&self, name: &str, mount: &Mount) -> Result<(), Failure> {
        let Some(claim) = self.api.get(CLAIM, name).await? else {
            let message = format!("the external claim {name} does not exist");
            return Err(mismatch(message, "create it, or drop `external: true`"));
        };
        let service = &self.shape.release.service;
        if let Some(owner) = names::owner(&claim)
            && self.is_from_file
            && owner.is_accessory()
            && owner != *service
            && (!mount.read_only || service.is_accessory())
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
        let Some(current) = self.found.current_release() else { return Ok(()) };
        let release = self.shape.release;
        let parts = release.parts();
        for before in current.parts() {
            // Where its container has gone, or the path is scratch space, the file has said so.
            let Some(part) = parts.iter().find(|part| part.name == before.name) else { continue };
            for old in
                before.template.app.mounts.iter().filter(|it| !it.read_only && !it.is_temporary())
            {
                let target = Path::new(&old.target);
                if part
                    .template
                    .app
                    .ephemeral_mounts
                    .iter()
                    .any(|it| Path::new(&it.target) == target)
                {
                    continue;
                }
                let above =
                    part.template.app.mounts.iter().filter(|new| target.starts_with(&new.target));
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
        let name = names::of_claim(&self.shape.release.service.group, volume);
        Ok(self.api.get(CLAIM, &name).await?.is_none_or(|claim| !is_bound(&claim)))
    }
}

/// Creates those that are absent, and gives the UID of each. One that has a disk is never changed.
pub async fn create(api: &Api, shape: &Shape<'_>) -> Result<BTreeMap<String, String>, Failure> {
    let mut uids = BTreeMap::new();
    for wanted in shape.claims() {
        let began = Instant::now();
        let claim = loop {
            match api.get(CLAIM, wanted.name()).await? {
                Some(claim) if must_be_replaced(&claim, &wanted) => {
                    api.delete(CLAIM, &claim).await?
                }
                Some(claim) => break claim,
                None => {
                    if let Some(claim) = api.write(&wanted).await? {
                        break claim;
                    }
                }
            }
            if began.elapsed() > PATIENCE {
                let message = format!("the claim {} has another storage class", wanted.name());
                return Err(mismatch(message, "it has no disk yet, so delete it"));
            }
            sleep(pause(began)).await;
        };
        uids.insert(wanted.name().to_owned(), text(&claim["metadata"]["uid"]).to_owned());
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
        let is_ours = match current.filter(|it| it.mounts().any(|old| old.source == mount.source)) {
            Some(current) => current.shared_claims.contains(name),
            None => (api.get(CLAIM, name).await?)
                .is_some_and(|claim| !claim["metadata"]["annotations"][VOLUME].is_null()),
        };
        if is_ours {
            shared.insert(name.clone());
        }
    }
    Ok(shared)
}
