//! Records the volumes and folders that a service has run with, and decides which of them are lost.

use std::collections::BTreeMap;

use cutover_protocol::{Code, Failure};
use cutover_runtime::{Contents, MountState};
use cutover_spec::{Driver, MountSource, ServiceName, WorkloadKind};
use serde::{Deserialize, Serialize};

use super::inspect::describe;
use crate::service::Service;

/// The volumes and host folders that a service has run with, by their names on the host.
pub type KnownMounts = BTreeMap<String, KnownMount>;

/// A volume or a folder as it was last seen. Hosts store this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownMount {
    /// See [`Contents::Folder`]. None where it could not be seen.
    pub id: Option<u64>,
    pub had_files: bool,
}

pub(super) fn of(service: &Service) -> KnownMounts {
    service.state().record.mounts.clone().unwrap_or_default()
}

pub(super) fn change(service: &Service, change: impl FnOnce(&mut KnownMounts)) {
    let mut known = of(service);
    change(&mut known);
    let record = &mut service.state().record;
    if record.mounts.as_ref() != Some(&known) {
        record.change(|record| record.mounts = Some(known));
    }
}

/// Whether the service's data is gone when this is. A volume that only mounts a share from elsewhere
/// can be created again, and has the same data.
pub(super) fn holds_data(MountState { mount, .. }: &MountState) -> bool {
    let is_share = mount.driver.as_ref().is_some_and(|driver| driver.name == Driver::LOCAL);
    let is_only_read = mount.read_only && matches!(mount.source, MountSource::Path(_));
    !is_share && !is_only_read && !mount.is_temporary()
}

/// Notes what a service has run with.
pub fn record<'a>(known: &mut KnownMounts, states: impl IntoIterator<Item = &'a MountState>) {
    for state in states.into_iter().filter(|state| holds_data(state)) {
        let entry = known.entry(state.name.clone()).or_default();
        match state.contents {
            Contents::Folder { id, is_empty } => {
                *entry = KnownMount { id: Some(id), had_files: !is_empty };
            }
            // No folder has this ID, so an empty one that takes its place is not taken for it.
            Contents::Missing => _ = entry.id.get_or_insert(0),
            Contents::File | Contents::Special | Contents::Unknown => {}
        }
    }
}

/// What a service has run with, and is gone, or has been replaced by an empty folder.
///
/// A service may empty a folder of its own, such as one of uploads, and a database removes its socket.
/// So the same folder, found empty, is lost only to an accessory that has no file left anywhere.
pub fn lost<'a>(
    kind: &WorkloadKind,
    known: &KnownMounts,
    states: &'a [MountState],
) -> Vec<&'a MountState> {
    let data = || states.iter().filter(|state| holds_data(state));
    let is_wiped = kind.is_accessory()
        && data().all(|state| {
            state.mount.read_only
                || state.mount.has_project_files()
                || state.contents.is_missing_or_empty()
        });
    let is_lost = |state: &&MountState| match (known.get(&state.name), &state.contents) {
        (Some(_), Contents::Missing) => true,
        // It could be seen before, so its disk fails.
        (Some(known), Contents::Unknown) => known.id.is_some() && state.mount.is_host_data(),
        (Some(known), Contents::Folder { id, is_empty: true }) => {
            known.id.is_some_and(|known| known != *id) || (known.had_files && is_wiped)
        }
        _ => false,
    };
    data().filter(is_lost).collect()
}

pub fn lost_failure(service: &ServiceName, state: &MountState, is_running: bool) -> Failure {
    let command = if is_running { "restart" } else { "start" };
    let what = match state.contents {
        Contents::Missing => "is gone",
        Contents::Unknown => "cannot be read",
        _ => "is now empty",
    };
    let message = format!("{service} had its data in {}, which {what}", describe(state));
    Failure::new(Code::VolumeMismatch, message).hint(format!(
        "put the data back, or mount its disk; to start with no data, as before a restore, run \
         `cutover {command} {service} --allow-empty`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::fixtures::{EMPTY, FULL, OTHER_EMPTY, OTHER_FULL, state};

    #[test]
    fn data_is_lost_when_it_is_gone_or_an_empty_folder_stands_in_for_it() {
        for (mount, before, now, to_service, to_accessory) in [
            ("data:/data", EMPTY, Contents::Missing, true, true),
            ("/mnt/disk:/data", FULL, Contents::Missing, true, true),
            ("/mnt/disk:/data", EMPTY, OTHER_EMPTY, true, true),
            ("data:/data:ro", FULL, OTHER_EMPTY, true, true),
            ("data:/data", Contents::Missing, EMPTY, true, true),
            ("data:/data", FULL, EMPTY, false, true),
            ("data:/data", EMPTY, EMPTY, false, false),
            ("data:/data", FULL, OTHER_FULL, false, false),
            ("data:/data", FULL, Contents::Unknown, false, false),
            ("/mnt/disk:/data", FULL, Contents::Unknown, true, true),
            ("/run/app:/sockets", FULL, Contents::Missing, false, false),
        ] {
            let mut known = KnownMounts::new();
            record(&mut known, &[state(mount, before.clone())]);
            let states = [state(mount, now.clone())];
            let is_lost = |kind| !lost(&kind, &known, &states).is_empty();
            let found = (is_lost(WorkloadKind::Replicated), is_lost(WorkloadKind::Accessory));
            assert_eq!(found, (to_service, to_accessory), "{mount}: {before:?}, then {now:?}");
            assert!(lost(&WorkloadKind::Accessory, &KnownMounts::new(), &states).is_empty());
        }
    }

    #[test]
    fn a_database_may_remove_its_socket() {
        let mut known = KnownMounts::new();
        record(&mut known, &[state("data:/data", FULL), state("socket:/socket", FULL)]);
        let states = [state("data:/data", FULL), state("socket:/socket", EMPTY)];
        assert!(lost(&WorkloadKind::Accessory, &known, &states).is_empty());
    }
}
