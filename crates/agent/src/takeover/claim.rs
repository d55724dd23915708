//! Finds the data and the containers that a member takes over, before anything is stopped.

use std::collections::BTreeSet;

use cutover_protocol::agent::Declared;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{ComposeContainer, ProgressSink, compose_services, is_anonymous};
use cutover_spec::{Host, Mount, MountSource, ReplicaSpec, ServiceName};

use crate::service::Service;
use crate::state::GroupRecord;
use crate::volumes::project_folders::search_for;
use crate::volumes::redirects::{Redirects, mounts_at};

/// Refuses a member that would start without something that its old containers wrote to.
pub fn check_nothing_is_left(
    member: &ServiceName,
    template: &ReplicaSpec,
    replaced: &[ComposeContainer],
) -> Result<(), Failure> {
    for (name, successor) in compose_services(member, template) {
        if let Some(old) = replaced.iter().find(|container| container.is_of(&name)) {
            old.check_data_is_kept(member, successor)?;
        }
    }
    Ok(())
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
        if container.is_running
            && container.is_part_of(name, template)
            && container.mounts.iter().any(is_shared)
        {
            let message = format!("the container {} runs with the data of {name}", container.name);
            let hint = "deploy with `--take-over`, or stop Compose's project first";
            return Err(Failure::new(Code::VolumeMismatch, message).hint(hint));
        }
    }
    Ok(())
}

/// Stores where Compose has the member's data, and gives the containers that the member replaces.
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
    let mut parts = compose_services(name, template);
    parts.extend(template.init.iter().map(|init| (name.clone(), &init.spec)));
    for (part, container) in parts {
        for (bare, source) in foreign.compose_data(&part, &container.mounts).await? {
            // An earlier attempt may have found the data elsewhere than it is now.
            if let Some(source) = source
                && (is_new || !stored.volumes.contains_key(&bare))
            {
                found.volumes.entry(bare).or_insert(source);
            }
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
    // The CLI has filled in the ports that depend on the host.
    containers.retain(|container| container.is_replaced_by(name, template, &Host::Local));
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
    let is_of_file = |mount: &Mount| of_file.containers().any(|own| own.mounts.contains(mount));
    let mounts = adopted.containers().flat_map(|container| &container.mounts);
    for mount in mounts.filter(|mount| !is_of_file(mount)) {
        let (name, path) = (mount.source.on_host(&service.name.group), mount.target.clone());
        report(Progress::MountTakenOver { name, path });
    }
}

fn has_own_volumes(template: &ReplicaSpec) -> bool {
    let is_own =
        |mount: &Mount| matches!(mount.source, MountSource::Volume(_)) && mount.driver.is_none();
    template.containers().flat_map(|container| &container.mounts).any(is_own)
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
    let holds = |own: &&ComposeContainer| {
        own.is_in(&service.name.group) && own.holds_a_port_of(template, &Host::Local)
    };
    match containers.iter().find(holds) {
        Some(ComposeContainer { name, project, .. }) => failure.hint(format!(
            "{name} has it; to replace Compose's project {project} and keep its data, deploy with `--take-over`"
        )),
        None => failure,
    }
}
