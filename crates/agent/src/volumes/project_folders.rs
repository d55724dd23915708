//! Looks on the host for the folders of relative mounts whose volumes are about to be created.

use std::path::Path;

use cutover_protocol::agent::Declared;
use cutover_protocol::{Code, Failure};
use cutover_runtime::project_search::{FoundData, ProjectSearch};
use cutover_runtime::{ComposeContainer, ForeignContainers, Launch, LaunchKind};
use cutover_spec::{Mount, MountSource, ProjectPath};

use super::existing_data::Command;
use super::redirects::{Redirects, live_sources};
use crate::service::Service;

#[derive(Default)]
pub struct Folders {
    /// Those that a takeover goes on with.
    pub of_compose: Redirects,
    /// Those of the paths with `~/`.
    pub in_home: Redirects,
}

/// The search for the project that a member stands for, with no paths yet.
pub fn search_for(service: &Service, declared: &Declared, home: Option<&str>) -> ProjectSearch {
    let (name, environment) = (&service.name, &declared.template.environment);
    let project =
        if name.group.is_named() { name.group.as_str() } else { name.service.as_str() }.to_owned();
    // The data beside the file is not an environment's.
    let folder = declared.data.project_folder.clone().filter(|_| environment.is_none());
    ProjectSearch {
        project,
        known_folders: Vec::from_iter(folder),
        searches: true,
        home: home.map(str::to_owned),
        paths: Vec::new(),
    }
}

/// Refuses a volume that would start without a folder's data, unless the command says what to do.
pub(super) async fn find(
    service: &Service,
    declared: &Declared,
    command: &Command<'_>,
) -> Result<Folders, Failure> {
    let mut folders = Folders::default();
    let Some(foreign) = service.deps.runtime.foreign() else { return Ok(folders) };
    let new = new_volumes(service, declared, command, foreign).await?;
    if new.is_empty() {
        return Ok(folders);
    }
    if command.takes_over || !command.allows_empty {
        let containers = foreign.compose_containers().await?;
        folders.of_compose =
            of_compose(service, declared, command, foreign, &containers, &new).await?;
    }
    for (mount, project) in &new {
        let Some(rest) = project.in_home() else { continue };
        let Some(home) = command.home else {
            let message = format!("the login has no home folder on the host, for {}", project.path);
            return Err(Failure::new(Code::Usage, message).hint("write its absolute path"));
        };
        let bare = mount.source.name();
        if folders.of_compose.volumes.contains_key(bare) {
            continue;
        }
        let path = Path::new(home).join(rest).display().to_string();
        folders.in_home.volumes.insert(bare.to_owned(), MountSource::Path(path));
    }
    Ok(folders)
}

/// A mount of each volume of a path that is new to the host, and that no container of Compose accounts for.
/// A path with `~/` is left out only where Compose's container has another folder, which is then refused.
async fn new_volumes(
    service: &Service,
    declared: &Declared,
    command: &Command<'_>,
    foreign: &dyn ForeignContainers,
) -> Result<Vec<(Mount, ProjectPath)>, Failure> {
    let containers = declared.template.containers();
    let mut mounts: Vec<_> = containers.flat_map(|it| &it.mounts).cloned().collect();
    mounts.retain(|mount| mount.project.is_some());
    // A job's volume does not exist before its first run, and one that has gone is refused as lost.
    let current = service.state().record.current().cloned();
    if let Some(current) = current {
        mounts.retain(|mount| current.mounts().all(|old| old.source != mount.source));
    }
    let mut missing = foreign.compose_data(&service.name, &mounts).await?;
    mounts.sort_by_key(|mount| mount.read_only);
    mounts.retain(|mount| match missing.remove(mount.source.name()) {
        Some(Some(theirs)) => {
            mount.project.as_ref().and_then(ProjectPath::in_home).is_some_and(|rest| {
                let is_same = |home: &str| Path::new(home).join(rest) == Path::new(theirs.name());
                command.allows_empty || command.home.is_some_and(is_same)
            })
        }
        other => other.is_some(),
    });
    Ok(mounts.into_iter().filter_map(|mount| Some((mount.clone(), mount.project?))).collect())
}

async fn of_compose(
    service: &Service,
    declared: &Declared,
    command: &Command<'_>,
    foreign: &dyn ForeignContainers,
    containers: &[ComposeContainer],
    new: &[(Mount, ProjectPath)],
) -> Result<Redirects, Failure> {
    let own: Vec<_> = containers.iter().filter(|it| it.is_in(&service.name.group)).collect();
    let mut search = search_for(service, declared, command.home);
    search.searches = own.iter().all(|container| container.folder.is_none());
    search.known_folders.extend(own.iter().filter_map(|container| container.folder.clone()));
    search.paths = new.iter().map(|(_, project)| project.path.clone()).collect();
    let mut found = foreign.find_project(&search).await.map_err(|failure| Failure {
        message: format!("the host cannot be searched for the project's data: {failure}"),
        ..failure.or_hint("if it has none, add `--allow-empty`")
    })?;
    let has_run = !own.is_empty() || foreign.has_leftovers(&search.project).await?;
    let is_first = service.state().record.current().is_none();

    let mut redirects = Redirects::default();
    for (mount, project) in new {
        let is_in_home = project.path.starts_with('~');
        let mut places = Vec::new();
        for place in found.data.remove(&project.path).unwrap_or_default() {
            // Another login's folder may have the same name by chance.
            if (!is_in_home || has_run || found.has_folder)
                && is_data_for(service, declared, command, mount, &place).await?
            {
                places.push(place);
            }
        }
        let is_written = !is_in_home && !mount.read_only;
        let is_unfound = is_written && is_first && has_run && own.is_empty() && !found.has_folder;
        let bare = mount.source.name();
        let failure = match &places[..] {
            [] if is_unfound => unfound(&search.project, project),
            [] => continue,
            // Projects may share a folder of a home, as they may any other of the host.
            [place] => match other_writer(service, containers, &place.path).filter(|_| !is_in_home)
            {
                Some(other) => of_other_project(project, &place.path, other),
                None if command.takes_over => {
                    redirects.volumes.insert(bare.to_owned(), source_of(mount, place));
                    continue;
                }
                None => left_behind(project, place),
            },
            _ => ambiguous(project, &places),
        };
        if !command.allows_empty {
            return Err(failure);
        }
    }
    Ok(redirects)
}

/// A single file is a path within the folder that holds it.
fn source_of(mount: &Mount, place: &FoundData) -> MountSource {
    let path = Path::new(&place.path);
    let folder = path.parent().filter(|_| place.is_file && mount.subpath.is_some());
    MountSource::Path(folder.unwrap_or(path).display().to_string())
}

/// A container of another Compose project that writes to this path.
fn other_writer<'a>(
    service: &Service,
    containers: &'a [ComposeContainer],
    path: &str,
) -> Option<&'a ComposeContainer> {
    let writes =
        |mount: &Mount| !mount.read_only && Path::new(mount.source.name()) == Path::new(path);
    containers.iter().find(|it| !it.is_in(&service.name.group) && it.mounts.iter().any(writes))
}

/// It is not where another group has it, or where it holds only files that git tracks and that are sent too.
async fn is_data_for(
    service: &Service,
    declared: &Declared,
    command: &Command<'_>,
    mount: &Mount,
    place: &FoundData,
) -> Result<bool, Failure> {
    let (name, source) = (&service.name, source_of(mount, place));
    let is_of_other_group = (command.neighbours.iter())
        .any(|other| other.name.group != name.group && live_sources(other).contains(&source));
    if is_of_other_group {
        return Ok(false);
    }
    let is_tracked =
        mount.project.as_ref().is_some_and(|it| declared.data.tracked_paths.contains(&it.path));
    let (Some(storage), true) = (service.deps.runtime.storage(), is_tracked) else {
        return Ok(true);
    };
    let launch = Launch {
        name: name.replica(&declared.revision, 1, 1),
        kind: LaunchKind::Job,
        service: name.clone(),
        revision: declared.revision.clone(),
        index: 1,
        template: declared.template.clone(),
        image: None,
        container_images: Default::default(),
    };
    // What cannot be read may be data.
    Ok(storage.has_unsent_files(&launch, &Mount { source, ..mount.clone() }).await.unwrap_or(true))
}

fn refusal(message: String, how_to_keep: &str) -> Failure {
    Failure::new(Code::VolumeMismatch, message).hint(format!(
        "to go on with that data, {how_to_keep}; to start without it, add `--allow-empty`"
    ))
}

fn left_behind(project: &ProjectPath, place: &FoundData) -> Failure {
    let message =
        format!("{} would get a new volume, but the host has data in {}", project.path, place.path);
    refusal(message, "deploy with `--take-over`")
}

fn unfound(name: &str, project: &ProjectPath) -> Failure {
    let message = format!(
        "Compose has run the project {name} on this host, and its folder with {} was not found",
        project.path
    );
    refusal(message, "run `docker compose create` in that folder, and deploy with `--take-over`")
}

fn ambiguous(project: &ProjectPath, places: &[FoundData]) -> Failure {
    let message = format!("the host has several folders with data for {}", project.path);
    refusal(message, "write the absolute path of the right one under `volumes`")
        .details(places.iter().map(|place| place.path.clone()))
}

fn of_other_project(project: &ProjectPath, path: &str, other: &ComposeContainer) -> Failure {
    let name = &other.project;
    let message = format!(
        "the host has {} in {path}, which Compose's project {name} writes to",
        project.path
    );
    let how = format!(
        "share it by its absolute path; or, only if this app is to replace all of {name}, give it that \
         `name` or `group` and deploy with `--take-over`"
    );
    refusal(message, &how)
}
