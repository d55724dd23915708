//! Keeps the environments of a group from sharing names, data or ports on one host.

use std::path::Path;
use std::sync::Arc;

use cutover_protocol::agent::NameClaim;
use cutover_protocol::{Code, Failure};
use cutover_runtime::Runtime;
use cutover_spec::{Environment, Group, Mount, MountSource, ReplicaSpec, ServiceName};

use crate::service::Service;

/// Such as `the group shop with -e staging`.
fn owner(group: &Group, environment: Option<&Environment>) -> String {
    let flag = environment.map_or("with no -e".to_owned(), |name| format!("with -e {name}"));
    format!("the group {} {flag}", group.as_declared(environment))
}

/// A group that is called `shop-staging` has the names of `shop` in `staging`. The first keeps them.
fn check_claim(
    group: &Group,
    claimant: Option<&Environment>,
    thing: &str,
    holder: Option<&Environment>,
) -> Result<(), Failure> {
    if holder == claimant {
        return Ok(());
    }
    let (holder, claimant) = (owner(group, holder), owner(group, claimant));
    let message = format!("{thing} belongs to {holder}, and {claimant} would take its names");
    Err(Failure::new(Code::NameTaken, message).hint(format!(
        "rename the group or the environment, or first remove the services and volumes of {holder}"
    )))
}

/// The specs that a service runs, or is about to.
pub fn live_templates(service: &Service) -> Vec<ReplicaSpec> {
    let state = service.state();
    let pending = state.rollout.pending().map(|pending| &pending.release);
    state.live_releases().chain(pending).map(|release| release.template.clone()).collect()
}

/// Fails where a service or a volume of the group is of another environment. Volumes count too, since
/// they outlive their services.
pub async fn check_name(
    members: &[Arc<Service>],
    runtime: &dyn Runtime,
    NameClaim { group, environment }: &NameClaim,
) -> Result<(), Failure> {
    for member in members {
        for ReplicaSpec { environment: holder, .. } in live_templates(member) {
            check_claim(group, environment.as_ref(), &member.name.to_string(), holder.as_ref())?;
        }
    }
    let Some(storage) = runtime.storage() else { return Ok(()) };
    for (volume, holder) in storage.group_volumes(group).await? {
        check_claim(group, environment.as_ref(), &format!("the volume {volume}"), holder.as_ref())?;
    }
    Ok(())
}

/// Fails where a spec would share a name, data or a port with another environment. It goes by what is
/// stored and not by what runs, so a stopped database keeps its port too.
pub fn check(name: &ServiceName, own: &ReplicaSpec, all: &[Arc<Service>]) -> Result<(), Failure> {
    let environment = own.environment.as_ref();
    let declared = name.group.as_declared(environment);
    for service in
        all.iter().filter(|service| service.name.group.as_str().starts_with(declared.as_str()))
    {
        for other in live_templates(service) {
            let theirs = other.environment.as_ref();
            if service.name.group == name.group {
                check_claim(&name.group, environment, &service.name.to_string(), theirs)?;
            }
            if theirs != environment && service.name.group.as_declared(theirs) == declared {
                check_mounts(name, own, &service.name, &other)?;
                check_ports(own, &service.name, &other)?;
            }
        }
    }
    Ok(())
}

/// A volume is the same by its name alone, and a path by its parts. One path inside another counts
/// only where both are written, or a monitor that reads `/` would collide with everything.
fn overlap((a, a_group): (&Mount, &Group), (b, b_group): (&Mount, &Group)) -> bool {
    match (&a.source, &b.source) {
        _ if a.read_only && b.read_only => false,
        (MountSource::Path(one), MountSource::Path(other)) => {
            let (one, other) = (Path::new(one), Path::new(other));
            let is_nested = one.starts_with(other) || other.starts_with(one);
            one == other || (is_nested && !a.read_only && !b.read_only)
        }
        (one, other) => one.on_host(a_group) == other.on_host(b_group),
    }
}

fn check_mounts(
    name: &ServiceName,
    own: &ReplicaSpec,
    sibling: &ServiceName,
    other: &ReplicaSpec,
) -> Result<(), Failure> {
    for mount in &own.app.mounts {
        let overlaps = |theirs: &&Mount| overlap((mount, &name.group), (theirs, &sibling.group));
        if let Some(theirs) = other.app.mounts.iter().find(overlaps) {
            let message = format!(
                "{} would share data with another environment: {sibling} mounts {}",
                mount.source.on_host(&name.group),
                theirs.source.on_host(&sibling.group)
            );
            return Err(Failure::new(Code::VolumeMismatch, message).hint(
                "give each environment its own under `volumes`, or make it read-only in both",
            ));
        }
    }
    Ok(())
}

fn check_ports(
    own: &ReplicaSpec,
    sibling: &ServiceName,
    other: &ReplicaSpec,
) -> Result<(), Failure> {
    let is_theirs =
        |port: &&cutover_spec::Port| other.ports.iter().any(|theirs| theirs.collides_with(port));
    match own.ports.iter().find(is_theirs).and_then(|port| port.host) {
        Some(port) => {
            let message = format!("host port {port} belongs to {sibling}, of another environment");
            Err(Failure::new(Code::PortTaken, message)
                .hint("give each environment its own under `ports`, or write `ports: null` in the overlay"))
        }
        None => Ok(()),
    }
}
