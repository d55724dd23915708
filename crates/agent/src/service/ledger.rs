//! What a host stores of one service. This is a released format: add fields with defaults, change
//! none, and raise `FORMAT` where an older agent would lose them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cutover_plan::revision::RevisionStatus;
use cutover_protocol::Failure;
use cutover_protocol::agent::Settings;
use cutover_protocol::report::{HistoryEntry, Image, Intent, Maintenance, Outcome};
use cutover_protocol::rules::AssetSet;
use cutover_protocol::runner::Output;
use cutover_runtime::{Launch, LaunchKind};
use cutover_spec::{Mount, ReplicaName, ReplicaSpec, Revision, ServiceName};
use cutover_state::store::Stored;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::volumes::rules::KnownMounts;

const MAX_HISTORY: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Counts the commits.
    pub generation: u64,
    pub releases: Vec<Release>,
    /// Of the file that was last deployed.
    pub settings: Settings,
    /// The volumes may hold a restore that must be settled before anything uses them.
    pub is_restoring: bool,
    /// The steps after the last change have not all passed.
    #[serde(default)]
    pub is_unfinished: bool,
    pub hold: Option<Hold>,
    pub standby: Option<Standby>,
    /// Of the latest spec that ran any. Only the last can be running.
    #[serde(default)]
    pub steps: Vec<StepRun>,
    pub maintenance: Option<Maintenance>,
    /// Those of the last revision that was prepared and not committed.
    pub prepared_assets: Option<AssetSet>,
    /// What its replicas have run with. None in the formats before 6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mounts: Option<KnownMounts>,
    /// The highest `Intent::sequence` that this host has heard of from another.
    #[serde(default)]
    pub peer_sequence: u64,
    /// Oldest first.
    pub history: Vec<HistoryEntry>,
}

impl Stored for Ledger {
    const FORMAT: u32 = 6;
}

/// A gated revision that runs beside the current one, for requests that carry the token.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub release: Release,
    pub settings: Settings,
    pub token: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standby {
    pub revision: Revision,
    pub until: Timestamp,
}

/// One run of an `exec` step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepRun {
    pub name: String,
    pub command: Vec<String>,
    pub release: Release,
    pub is_once: bool,
    pub started: Timestamp,
    pub timeout: Duration,
    /// None while it runs.
    pub ending: Option<Result<Output, Failure>>,
}

impl StepRun {
    pub fn is_of(&self, release: &Release) -> bool {
        self.release.base == release.base && self.release.has_same_spec(release)
    }
}

/// A revision, with all that is needed to run it again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub revision: Revision,
    /// The revision that was asked for, before any suffix.
    pub base: Revision,
    pub sequence: u64,
    pub standing: RevisionStatus,
    pub template: ReplicaSpec,
    pub image: Option<Image>,
    /// Those of its sidecars and `init` containers, by their names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub container_images: BTreeMap<String, Image>,
    pub assets: Option<AssetSet>,
    /// The count in its file.
    pub declared: u32,
    /// The count that it last ran with.
    pub replicas: u32,
    pub is_stopped: bool,
    /// It last ran spread, so its counts are a share and a total.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spread: bool,
    /// What it mounts at the `VOLUME`s of its image that its file did not mention. Only a revision that
    /// was first stored in a format before 6 has any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited_mounts: Vec<Mount>,
}

impl Release {
    pub fn launch(&self, service: &ServiceName, name: ReplicaName, index: u32) -> Launch {
        let Self { revision, mut template, image, container_images, inherited_mounts, .. } =
            self.clone();
        template.app.mounts.extend(inherited_mounts);
        Launch {
            name,
            kind: LaunchKind::Replica,
            service: service.clone(),
            revision,
            index,
            template,
            image,
            container_images,
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.image.iter().chain(self.container_images.values())
    }

    /// Those of all its containers.
    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        let declared = self.template.containers().flat_map(|container| &container.mounts);
        declared.chain(&self.inherited_mounts)
    }

    /// An accessory also mounts what its image declares.
    pub fn may_mount_otherwise(&self, other: &Self, service: &ServiceName) -> bool {
        service.is_accessory() || !self.mounts().eq(other.mounts())
    }

    /// An accessory's specs have names too, but only to tell them apart.
    pub fn shown_revision(&self, service: &ServiceName) -> Option<Revision> {
        (!service.is_accessory()).then(|| self.revision.clone())
    }

    /// The history's line for a command that is under way.
    pub fn entry(&self, service: &ServiceName, intent: &Intent) -> HistoryEntry {
        HistoryEntry {
            intent: intent.clone(),
            revision: self.shown_revision(service),
            image: self.template.app.image.clone(),
            replicas: self.replicas,
            outcome: Outcome::Running,
            reason: None,
            startup: None,
            changes: Vec::new(),
        }
    }

    /// The keys in which they differ. An image does so too where its tag has moved, and a process's
    /// files count as one.
    pub fn differences(&self, next: &Self) -> Vec<String> {
        let mut keys = self.template.differences(&next.template);
        let id = |release: &Self| release.image.as_ref().map(|image| image.id.clone());
        if self.template.app.image == next.template.app.image && id(self) != id(next) {
            keys.insert(
                0,
                if next.template.app.image.is_some() { "image" } else { "files" }.to_owned(),
            );
        }
        keys
    }

    /// The image counts by its ID, whatever tag led to it.
    pub fn has_same_spec(&self, other: &Self) -> bool {
        let spec = |it: &Self| {
            let mut template = it.template.clone();
            template.app.image = None;
            (it.images().map(|image| image.id.clone()).collect::<Vec<_>>(), template)
        };
        spec(self) == spec(other) && self.assets == other.assets
    }
}

impl Ledger {
    /// Completes what was read from a released format.
    pub fn migrate(&mut self, service: &ServiceName) {
        let held = self.hold.iter_mut().map(|hold| &mut hold.release);
        let of_steps = self.steps.iter_mut().map(|step| &mut step.release);
        for release in self.releases.iter_mut().chain(held).chain(of_steps) {
            release.template.migrate_kind(service);
        }
    }

    pub fn current(&self) -> Option<&Release> {
        self.releases.iter().find(|release| release.standing == RevisionStatus::Current)
    }

    pub fn release(&self, revision: &Revision) -> Option<&Release> {
        self.releases.iter().find(|release| release.revision == *revision)
    }

    /// The revisions that a rollback can return to: the good ones first, and the newest first.
    pub fn kept(&self) -> Vec<&Release> {
        let is_kept = |release: &&Release| {
            matches!(release.standing, RevisionStatus::Kept | RevisionStatus::RolledBack)
        };
        let mut kept: Vec<_> = self.releases.iter().filter(is_kept).collect();
        kept.sort_by_key(|release| {
            (release.standing == RevisionStatus::RolledBack, Reverse(release.sequence))
        });
        kept
    }

    /// Gives the stored revision of that name those of `release`.
    pub fn set_inherited_mounts(&mut self, release: &Release) {
        for stored in self.releases.iter_mut().filter(|stored| stored.revision == release.revision)
        {
            stored.inherited_mounts.clone_from(&release.inherited_mounts);
        }
    }

    /// Makes a release the current one. The one before it is left in `standing`.
    pub fn commit(&mut self, release: Release, standing: RevisionStatus) {
        (self.generation, self.hold) = (self.generation + 1, None);
        self.steps.retain(|run| run.ending.is_none() || run.is_of(&release));
        if self.current().is_none_or(|current| current.revision != release.revision) {
            self.prepared_assets = None;
        }
        self.releases.retain(|held| held.revision != release.revision);
        self.restand(|held| held.standing == RevisionStatus::Current, standing);
        self.releases.push(Release { standing: RevisionStatus::Current, ..release });
        let surplus: BTreeSet<_> = self
            .kept()
            .iter()
            .skip(self.settings.keep as usize)
            .map(|it| it.revision.clone())
            .collect();
        self.restand(|held| surplus.contains(&held.revision), RevisionStatus::Abandoned);
    }

    /// Leaves nothing but what is needed to stop the replicas.
    pub fn delete(&mut self) {
        self.generation += 1;
        self.restand(|_| true, RevisionStatus::Abandoned);
        self.history.clear();
        self.steps.retain(|run| run.ending.is_none());
        (self.maintenance, self.prepared_assets) = (None, None);
        self.mounts = Some(KnownMounts::new());
        (self.is_restoring, self.hold, self.standby) = (false, None, None);
    }

    fn restand(&mut self, chosen: impl Fn(&Release) -> bool, standing: RevisionStatus) {
        self.releases
            .iter_mut()
            .filter(|release| chosen(release))
            .for_each(|release| release.standing = standing);
    }

    /// Adds an entry, or replaces the one of the same command.
    pub fn record(&mut self, entry: HistoryEntry) {
        self.history.retain(|earlier| earlier.intent != entry.intent);
        self.history.push(entry);
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
    }

    /// No change outlives the agent that made it.
    pub fn close_history(&mut self) {
        for entry in self.history.iter_mut().filter(|entry| entry.outcome == Outcome::Running) {
            entry.outcome = Outcome::Interrupted;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Ledger>(&[
            include_str!("../../samples/ledger.1-first.json"),
            include_str!("../../samples/ledger.1.json"),
            include_str!("../../samples/ledger.2.json"),
            include_str!("../../samples/ledger.3.json"),
            include_str!("../../samples/ledger.4.json"),
            include_str!("../../samples/ledger.5.json"),
            include_str!("../../samples/ledger.6.json"),
        ]);
    }
}
