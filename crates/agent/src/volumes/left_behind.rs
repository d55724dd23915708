//! Refuses a release that would no longer see data that the running one has.

use std::path::{Path, PathBuf};

use cutover_protocol::{Code, Failure};
use cutover_runtime::{MountState, Storage, is_anonymous};
use cutover_spec::{Mount, MountSource, ReplicaSpec, ServiceName};

use super::inspect::{self, describe};
use super::known::holds_data;
use crate::service::Service;
use crate::state::Release;

pub(super) async fn check(
    service: &Service,
    release: &Release,
    states: &[MountState],
) -> Result<(), Failure> {
    let current = service.state().record.current().cloned();
    let (Some(current), Some(storage)) = (current, service.deps.runtime.storage()) else {
        return Ok(());
    };
    // An accessory also mounts what its image declares.
    let places = |release: &Release| {
        Vec::from_iter(release.mounts().map(|mount| Mount { project: None, ..mount.clone() }))
    };
    if !current.is_accessory() && places(&current) == places(release) {
        return Ok(());
    }
    let (name, anonymous) = (&service.name, anonymous_volumes(service, &current, storage).await?);
    let is_down = service.state().replicas.are_all_down();
    check_anonymous(name, &anonymous, states, is_down)?;
    let mut running = inspect::with_data(service, &current, storage).await?;
    running.retain(|state| !anonymous.contains(state));
    check_paths(name, &running, states, &release.template)?;
    for (new, folder) in covered_folders(&running, states) {
        if storage.inspect_folder(&folder).await?.has_files() {
            return Err(covered_failure(name, new, &folder));
        }
    }
    Ok(())
}

/// The anonymous volumes of all replicas of a revision that was first stored in a format before 6.
async fn anonymous_volumes(
    service: &Service,
    current: &Release,
    storage: &dyn Storage,
) -> Result<Vec<MountState>, Failure> {
    let mut all = current.clone();
    if !current.inherited_mounts.iter().any(is_anonymous) {
        return Ok(Vec::new());
    }
    let runs = service.state().runs();
    for (container, _) in runs {
        for mount in storage.mounted_volumes(&container).await? {
            let is_there = current.inherited_mounts.iter().any(|own| own.target == mount.target);
            if is_there && !all.inherited_mounts.contains(&mount) {
                all.inherited_mounts.push(mount);
            }
        }
    }
    let mut states = inspect::of_release(service, &all).await?;
    states.retain(|state| is_anonymous(&state.mount));
    Ok(states)
}

/// Whether it is a volume that the project's files alone may fill, so that files in it are no sign of the data.
/// A path of the host, as one taken over from Compose, has its data from the start.
fn is_filled_by_project(MountState { mount, .. }: &MountState) -> bool {
    mount.has_project_files() && !matches!(mount.source, MountSource::Path(_))
}

/// Fails where the running revision has files at a path, and the `next` would find none there.
fn check_paths(
    service: &ServiceName,
    running: &[MountState],
    next: &[MountState],
    next_template: &ReplicaSpec,
) -> Result<(), Failure> {
    let has_data =
        |old: &&MountState| holds_data(old) && !old.mount.read_only && old.contents.has_files();
    for old in running.iter().filter(has_data) {
        let target = Path::new(&old.mount.target);
        let container = match &old.container {
            None => Some(&next_template.app),
            Some(name) => {
                next_template.extra_containers().find(|own| own.name == *name).map(|own| &own.spec)
            }
        };
        // Where its whole container has gone, the file has said so.
        let Some(container) = container else { continue };
        let is_scratch = container.ephemeral_targets().any(|scratch| Path::new(scratch) == target);
        let above = next
            .iter()
            .filter(|new| new.container == old.container && target.starts_with(&new.mount.target));
        let instead = match above.max_by_key(|new| new.mount.target.len()) {
            _ if is_scratch => "would keep nothing there".to_owned(),
            // Another path's volume has none of these files, whatever else is in it.
            Some(new)
                if (old.mount.project.is_some() || is_filled_by_project(new))
                    && new.name != old.name
                    && new.mount.has_project_files() =>
            {
                format!("would get {}", describe(new))
            }
            Some(new) if new.contents.is_missing_or_empty() => {
                format!("would get {}, which has none", describe(new))
            }
            Some(new)
                if new.name == old.name
                    && new.mount.subpath != old.mount.subpath
                    && Path::new(&new.mount.target) == target =>
            {
                "would get another `subpath` of it".to_owned()
            }
            None if next.iter().all(|new| new.name != old.name) => {
                "would have no volume there".to_owned()
            }
            _ => continue,
        };
        let keep = match old.mount.source {
            _ if let Some(project) = &old.mount.project => {
                format!("{}:{}", project.path, old.mount.target)
            }
            ref source if let Some(subpath) = &old.mount.subpath => {
                let is_external = matches!(source, MountSource::External(_));
                let external = if is_external { ", external: true" } else { "" };
                format!(
                    "{{name: {}, path: {}, subpath: {subpath}{external}}}",
                    source.name(),
                    old.mount.target
                )
            }
            MountSource::External(_) => {
                format!("{{name: {}, path: {}, external: true}}", old.name, old.mount.target)
            }
            MountSource::Volume(ref name) | MountSource::Path(ref name) => {
                format!("{name}:{}", old.mount.target)
            }
        };
        let message = format!(
            "{service} has data at {}, in {}, and {instead}",
            old.mount.target,
            describe(old)
        );
        return Err(Failure::new(Code::Usage, message).hint(format!(
            "to keep the data, write `{keep}` under `volumes`, or copy it over on the host; to go on \
             without it, add `--allow-empty`"
        )));
    }
    Ok(())
}

/// Where a volume is to take the place of the replicas' anonymous ones, their files must have been
/// copied while nothing writes to them. Scratch space in their place says that they are not needed.
fn check_anonymous(
    service: &ServiceName,
    anonymous: &[MountState],
    next: &[MountState],
    is_stopped: bool,
) -> Result<(), Failure> {
    for new in next.iter().filter(|new| new.container.is_none()) {
        let is_left = |old: &&MountState| {
            Path::new(&old.mount.target) == Path::new(&new.mount.target)
                && old.name != new.name
                && old.contents.has_files()
        };
        let folders: Vec<_> =
            anonymous.iter().filter(is_left).filter_map(|old| old.path.clone()).collect();
        if !folders.is_empty() && (!is_stopped || new.contents.is_missing_or_empty()) {
            let message = format!(
                "{service} has data at {}, in anonymous volumes, which it would leave behind",
                new.mount.target
            );
            return Err(Failure::new(Code::Usage, message).details(folders).hint(format!(
                "run `cutover stop {service}`, copy the files of these folders into {} on each host, and \
                 deploy again; to go on without them, add `--allow-empty`",
                describe(new)
            )));
        }
    }
    Ok(())
}

/// The new mounts, empty or filled by the project, that would cover a folder inside a running one, each with that folder's path
/// on the host.
fn covered_folders<'a>(
    running: &[MountState],
    next: &'a [MountState],
) -> Vec<(&'a MountState, PathBuf)> {
    let mut found = Vec::new();
    for new in next.iter().filter(|new| holds_data(new)) {
        let target = Path::new(&new.mount.target);
        let above = running
            .iter()
            .filter(|old| old.container == new.container && target.starts_with(&old.mount.target));
        if let Some(old) = above.max_by_key(|old| old.mount.target.len())
            && (new.contents.is_missing_or_empty()
                || (is_filled_by_project(new) && new.name != old.name))
            && !old.mount.read_only
            && let (Some(path), Ok(inner)) = (&old.path, target.strip_prefix(&old.mount.target))
            && inner != Path::new("")
        {
            found.push((new, Path::new(path).join(inner)));
        }
    }
    found
}

fn covered_failure(service: &ServiceName, new: &MountState, folder: &Path) -> Failure {
    let message = format!(
        "{service} has data at {}, in {}, and {} would hide it",
        new.mount.target,
        folder.display(),
        describe(new)
    );
    Failure::new(Code::Usage, message)
        .hint("copy the data over on the host first; to go on without it, add `--allow-empty`")
}

#[cfg(test)]
mod tests {
    use cutover_runtime::Contents;

    use super::*;
    use crate::volumes::fixtures::{EMPTY, FULL, OTHER_EMPTY, OTHER_FULL, name, state};

    #[test]
    fn a_changed_file_leaves_no_data_behind() {
        let (db, template) = (name("default.db"), ReplicaSpec::new(Default::default()));
        for (next, is_allowed) in [
            (vec![state("data:/lib/data", FULL)], true),
            (vec![state("copy:/lib/data", OTHER_FULL)], true),
            (vec![state("copy:/lib", OTHER_FULL)], true),
            (vec![state("data:/moved", FULL)], true),
            (vec![state("typo:/lib/data", Contents::Missing)], false),
            (vec![state("new:/lib", OTHER_EMPTY)], false),
            (vec![state("data:/typo", FULL), state("auto:/lib/data", Contents::Missing)], false),
            (vec![], false),
        ] {
            let check = |had| check_paths(&db, &[state("data:/lib/data", had)], &next, &template);
            assert_eq!(check(FULL).is_ok(), is_allowed, "{next:?}");
            assert_eq!(check(EMPTY), Ok(()));
        }
    }

    #[test]
    fn the_projects_files_do_not_pass_for_the_data() {
        let (db, template) = (name("default.db"), ReplicaSpec::new(Default::default()));
        let of_project = |text: &str| {
            let mut new = state(text, OTHER_FULL);
            new.mount.project = Some(cutover_spec::ProjectPath {
                path: "./data".to_owned(),
                files: cutover_spec::SentFiles::Copy("key".to_owned()),
                is_seed: false,
            });
            [new]
        };
        let running = [state("data:/data", FULL)];
        for (source, is_allowed) in [("path.data", false), ("/srv/app/data", true)] {
            let next = of_project(&format!("{source}:/data"));
            assert_eq!(check_paths(&db, &running, &next, &template).is_ok(), is_allowed);
            assert_eq!(check_paths(&db, &next, &next, &template), Ok(()));
            let inner = of_project(&format!("{source}:/data/inner"));
            assert_eq!(covered_folders(&running, &inner).is_empty(), is_allowed);
        }
    }

    #[test]
    fn anonymous_volumes_are_left_only_once_they_are_copied_with_the_service_stopped() {
        let old = [state("one:/data", EMPTY), state("two:/data", FULL)];
        let check = |next: &[MountState], is_stopped| {
            check_anonymous(&name("default.app.web"), &old, next, is_stopped)
        };
        assert_eq!(
            check(&[state("data:/data", FULL)], false).unwrap_err().details,
            ["/disk/default.two"]
        );
        assert!(check(&[state("data:/data", Contents::Missing)], true).is_err());
        assert_eq!(check(&[state("data:/data", FULL)], true), Ok(()));
        assert_eq!(check(&[state("two:/data", FULL)], false), Ok(()));
        assert_eq!(check(&[], false), Ok(()));
    }

    #[test]
    fn a_new_mount_inside_a_running_one_covers_a_folder_of_it() {
        let running = [state("data:/app", FULL), state("logs:/app/logs", EMPTY)];
        let next = [
            state("data:/app", FULL),
            state("logs:/app/logs", EMPTY),
            state("new:/app/a/b", Contents::Missing),
        ];
        assert_eq!(covered_folders(&running, &next), [(&next[2], "/disk/default.data/a/b".into())]);
    }
}
