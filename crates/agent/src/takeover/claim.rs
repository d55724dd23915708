//! Finds the data and the containers that a member takes over, before anything is stopped.

use std::collections::BTreeSet;

use cutover_protocol::agent::Declared;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{ComposeContainer, ProgressSink};
use cutover_spec::{Host, Mount, MountSource, ReplicaSpec, ServiceName};

use crate::service::Service;
use crate::state::GroupRecord;
use crate::volumes::left_behind::is_anonymous;
use crate::volumes::project_folders::search_for;
use crate::volumes::redirects::{Redirects, mounts_at};

/// Refuses a member that would start without something that its old container wrote to.
pub fn check_nothing_is_left(
    member: &ServiceName,
    template: &ReplicaSpec,
    replaced: &[ComposeContainer],
) -> Result<(), Failure> {
    let is_kept = |theirs: &Mount| {
        let has_source = |own: &Mount| match (&own.source, &own.subpath) {
            (MountSource::Path(folder), Some(file)) => {
                theirs.source.name() == format!("{folder}/{file}")
            }
            (source, _) => *source == theirs.source,
        };
        // A volume with a driver has its files elsewhere, and the file may ask for scratch space.
        let is_elsewhere = |own: &Mount| own.driver.is_some() && own.target == theirs.target;
        template.app.mounts.iter().any(|own| has_source(own) || is_elsewhere(own))
            || template.app.ephemeral_mounts.iter().any(|own| own.target == theirs.target)
    };
    let Some(old) = replaced.iter().find(|container| container.is_of(member)) else {
        return Ok(());
    };
    let mut written = old.mounts.iter().filter(|mount| !mount.read_only && !mount.is_temporary());
    let Some(left) = written.find(|mount| !is_kept(mount)) else { return Ok(()) };
    let (source, target) = (left.source.name(), &left.target);
    let message =
        format!("{} has {source} at {target}, and {member} would start without it", old.name);
    Err(Failure::new(Code::Usage, message).hint(format!(
        "give it a volume at {target} that does not exist yet, or go on without that data with `--allow-empty`"
    )))
}

/// Refuses a deploy beside a Compose project that runs again on the data that was taken over.
pub async fn check_compose_is_stopped(
    service: &Service,
    template: &ReplicaSpec,
) -> Result<(), Failure> {
    let (name, deps) = (&service.name, &service.deps);
    let record = GroupRecord::read(deps, &name.group)?;
    let is_new = service.state().record.current().is_none();
    let Some(foreign) = deps.runtime.foreign() else { return Ok(()) };
    if record.switch.is_some() {
        let message = format!("a takeover of {} has failed, and could not be undone", name.group);
        let hint = "`cutover events` says why; finish it with `cutover deploy --take-over`";
        return Err(Failure::new(Code::Usage, message).hint(hint));
    }
    if !is_new || record.redirects == Redirects::default() {
        return Ok(());
    }
    let is_shared = |theirs: &Mount| {
        let mut ours = template.containers().flat_map(|container| &container.mounts);
        !theirs.read_only && !theirs.is_temporary() && ours.any(|own| own.source == theirs.source)
    };
    for container in foreign.compose_containers().await? {
        if container.is_running && container.is_of(name) && container.mounts.iter().any(is_shared) {
            let message = format!("the container {} runs with the data of {name}", container.name);
            let hint = "deploy with `--take-over`, or stop Compose's project first";
            return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
        }
    }
    Ok(())
}

fn holds_a_port(container: &ComposeContainer, template: &ReplicaSpec) -> bool {
    // The CLI has filled in the ports that depend on the host.
    let listeners = template.listeners(&Host::Local).into_iter().map(|(listen, _)| listen.port);
    let mut ports = listeners.chain(template.ports.iter().filter_map(|port| port.host));
    container.is_running && ports.any(|port| container.ports.contains(&port))
}

/// Stores where Compose has the member's data, and gives the containers that the member replaces: those
/// of its name, and those of the project that hold its ports, such as a proxy that it no longer needs.
pub async fn claim(
    service: &Service,
    declared: &Declared,
    home: Option<&str>,
) -> Result<Vec<ComposeContainer>, Failure> {
    let (name, deps, template) = (&service.name, &service.deps, &declared.template);
    let Some(foreign) = deps.runtime.foreign() else { return Ok(Vec::new()) };
    let mut switches = deps.takeovers.switches.lock().await;
    let (stored, mut found) = (Redirects::stored(service)?, Redirects::default());
    let is_new = service.state().record.current().is_none();
    let mounts: Vec<_> = template.containers().flat_map(|it| &it.mounts).cloned().collect();
    for (bare, source) in foreign.compose_data(name, &mounts).await? {
        // An earlier attempt may have found the data elsewhere than it is now.
        if let Some(source) = source
            && (is_new || !stored.volumes.contains_key(&bare))
        {
            found.volumes.insert(bare, source);
        }
    }
    let mut containers = if is_new { foreign.compose_containers().await? } else { Vec::new() };
    let mut adopted = template.clone();
    found.apply(name, &mut adopted);
    stored.apply(name, &mut adopted);
    if is_new && has_own_volumes(&adopted) && !containers.iter().any(|it| it.is_in(&name.group)) {
        let search = search_for(service, declared, home);
        if !foreign.has_leftovers(&search.project).await?
            && !foreign.find_project(&search).await?.has_folder
        {
            return Err(no_such_project(&search.project, &containers));
        }
    }
    containers.retain(|container| {
        container.is_of(name) || (container.is_in(&name.group) && holds_a_port(container, template))
    });
    if let Some(first) = containers.iter().find(|container| container.is_of(name)) {
        let mut anonymous = first.mounts.clone();
        anonymous.retain(|mount| is_anonymous(mount) && !mounts_at(template, &mount.target));
        if !anonymous.is_empty() {
            found.anonymous.insert(name.clone(), anonymous);
        }
    }
    if is_new {
        let switch = switches.entry(name.group.clone()).or_default();
        switch.members.insert(name.clone());
        switch.add_containers(&containers);
    }
    found.store(service).await?;
    Ok(containers)
}

/// Names what a new member mounts in place of the volumes of its file.
pub fn report_mounts(
    service: &Service,
    of_file: &ReplicaSpec,
    adopted: &ReplicaSpec,
    report: ProgressSink<'_>,
) {
    if service.state().record.current().is_some() {
        return;
    }
    for mount in adopted.app.mounts.iter().filter(|mount| !of_file.app.mounts.contains(mount)) {
        let (name, path) = (mount.source.on_host(&service.name.group), mount.target.clone());
        report(Progress::MountTakenOver { name, path });
    }
}

fn has_own_volumes(template: &ReplicaSpec) -> bool {
    let is_own =
        |mount: &Mount| matches!(mount.source, MountSource::Volume(_)) && mount.driver.is_none();
    template.app.mounts.iter().any(is_own)
}

/// A project is named after its folder, which may differ on the server. The member would start empty.
fn no_such_project(name: &str, all: &[ComposeContainer]) -> Failure {
    let projects: BTreeSet<_> = all.iter().map(|container| container.project.as_str()).collect();
    let hint = if projects.is_empty() {
        "create its containers with `docker compose create`; to start empty, deploy without `--take-over`".to_owned()
    } else {
        let names = Vec::from_iter(projects).join(", ");
        format!("set `name` in the Compose file, or `group` in group.yml, to one of: {names}")
    };
    let message = format!("no Compose project named {name} was found on the host");
    Failure::new(Code::Usage, message).hint(hint)
}

/// Names the way out where a port is held by the project that the group is named after.
pub async fn hint_at_takeover(
    service: &Service,
    template: &ReplicaSpec,
    failure: Failure,
) -> Failure {
    let (Code::PortTaken, Some(foreign)) = (failure.code, service.deps.runtime.foreign()) else {
        return failure;
    };
    let containers = foreign.compose_containers().await.unwrap_or_default();
    let holds =
        |own: &&ComposeContainer| own.is_in(&service.name.group) && holds_a_port(own, template);
    match containers.iter().find(holds) {
        Some(ComposeContainer { name, project, .. }) => failure.hint(format!(
            "{name} has it; to replace Compose's project {project} and keep its data, deploy with `--take-over`"
        )),
        None => failure,
    }
}
