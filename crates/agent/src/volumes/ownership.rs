//! Refuses a member that would write to another's volume, or take the place of the one that has the data.

use cutover_protocol::{Code, Failure};
use cutover_runtime::MountState;
use cutover_spec::{MountSource, ReplicaSpec, ServiceName};

/// Outside a group, only the roles of one `service` may write to a volume that they merely name alike.
/// `others` are the members of the host, with what they run or are about to.
pub fn check_owners(
    service: &ServiceName,
    template: &ReplicaSpec,
    states: &[MountState],
    others: &[(ServiceName, ReplicaSpec)],
) -> Result<(), Failure> {
    if service.group.as_declared(template.environment.as_ref()).is_named() {
        return Ok(());
    }
    for MountState { mount, name, owner, .. } in states {
        if mount.read_only || !matches!(mount.source, MountSource::Volume(_)) {
            continue;
        }
        let mut users = Vec::new();
        for (other, template) in others.iter().filter(|(other, _)| other.group == service.group) {
            let mounts = template.containers().flat_map(|container| &container.mounts);
            let same = mounts.filter(|theirs| theirs.source == mount.source);
            users.extend(same.map(|theirs| (other, theirs.read_only)));
        }
        // A reader that came first has created the volume, but the data is not its own.
        let only_reads = |owner: &ServiceName| {
            users.contains(&(owner, true)) && !users.contains(&(owner, false))
        };
        let writer =
            users.iter().find(|(user, read_only)| !read_only && user.service != service.service);
        let owner =
            owner.as_ref().filter(|owner| !only_reads(owner)).or(writer.map(|(user, _)| *user));
        if let Some(owner) = owner.filter(|owner| owner.service != service.service) {
            let (own, target) = (&service.service, &mount.target);
            let message = format!("the volume {name} belongs to {owner}, another service");
            return Err(Failure::new(Code::VolumeMismatch, message).hint(format!(
                "for a volume of its own, choose another name, as in `{own}-data:{target}`; to share \
                 this one, write `{{name: {name}, path: {target}, external: true}}`"
            )));
        }
    }
    Ok(())
}

/// An accessory and a service of one name are two members to a host. The one that takes the other's place
/// would start with no data, or write to it beside the other. A StatefulSet does that when its count passes 1.
pub fn check_successor(
    service: &ServiceName,
    template: &ReplicaSpec,
    others: &[(ServiceName, ReplicaSpec)],
) -> Result<(), Failure> {
    let replaces = |(other, spec): &&(ServiceName, ReplicaSpec)| {
        let kinds = [&template.kind, &spec.kind];
        let has_stateful = kinds.iter().any(|kind| kind.is_stateful());
        // A lone workload of manifests is in the default group, unless it is stateful.
        let mut groups = [other.group.as_str(), service.group.as_str()];
        groups.sort_unstable();
        let is_same_app = (other.group == service.group
            && (has_stateful || other.group.is_named()))
            || (has_stateful && groups == ["default", "k8s"]);
        is_same_app
            && other.service == service.service
            && kinds[0].is_accessory() != kinds[1].is_accessory()
    };
    let Some((other, spec)) = others.iter().find(replaces) else { return Ok(()) };
    let keep = if spec.kind.is_stateful() {
        "keep it stateful, which a StatefulSet says with the annotation `cutover.kind: stateful`"
    } else if spec.kind.is_accessory() {
        "keep it an accessory"
    } else {
        "keep it a service"
    };
    let message = format!("{service} would take the place of {other}, which has the data");
    Err(Failure::new(Code::Usage, message)
        .hint(format!("{keep}; or delete {other}, and copy its volumes to the new names")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::fixtures::{FULL, name, state};

    #[test]
    fn outside_a_group_a_volume_is_written_by_one_service() {
        let with = |mount| {
            ReplicaSpec::new(cutover_spec::ContainerSpec {
                mounts: vec![state(mount, FULL).mount],
                ..Default::default()
            })
        };
        for (owner, other, is_allowed) in [
            (Some("default.blog.web"), None, false),
            (Some("default.wiki.worker"), None, true),
            (Some("default.wiki.web"), Some("data:/data"), true),
            (Some("default.blog.web"), Some("data:/data:ro"), true),
            (None, Some("data:/data"), false),
            (None, None, true),
        ] {
            let states = [MountState { owner: owner.map(name), ..state("data:/data", FULL) }];
            let others = Vec::from_iter(other.map(|mount| (name("default.blog.web"), with(mount))));
            let check = |member| check_owners(&name(member), &with("data:/data"), &states, &others);
            assert_eq!(check("default.wiki.web").is_ok(), is_allowed, "{owner:?}, {other:?}");
            assert_eq!(check("shop.wiki.web"), Ok(()));
        }
    }
}
