//! The labels by which cutover knows what is its own.

use std::collections::HashMap;

use cutover_spec::{ReplicaName, Revision, ServiceName};
use cutover_state::StateDir;

use crate::{Launch, LaunchKind};

pub type Labels = HashMap<String, String>;

pub const GROUP: &str = "cutover.group";
const SERVICE: &str = "cutover.service";
const ROLE: &str = "cutover.role";
const REVISION: &str = "cutover.revision";
const REPLICA: &str = "cutover.replica";
pub const KIND: &str = "cutover.kind";
/// In place of a revision: which of an accessory's stored specs it runs.
const SPEC: &str = "cutover.spec";
/// The service that a volume, a volume holder, a part or an anchor was created for.
pub const OWNER: &str = "cutover.owner";
/// The environment that a container or a volume is of, if any.
pub const ENVIRONMENT: &str = "cutover.environment";
const INSTALLATION: &str = "cutover.installation";

pub const ACCESSORY: &str = "accessory";
const JOB: &str = "job";
/// The kind of a container that lives as long as one command's connection.
pub const ONE_OFF: &str = "one-off";
/// The kind of a replica's sidecar or `init` container.
pub const PART: &str = "part";
/// The kind of the container that holds the network of a replica with parts.
pub const ANCHOR: &str = "anchor";
/// The replica that a part or an anchor belongs to.
pub const PART_OF: &str = "cutover.part-of";
/// The kind of the container that keeps a service's volumes in use.
pub const VOLUME_HOLDER: &str = "volume-holder";
/// Marks a container whose anonymous volumes are scratch space, and are removed with it.
pub const HAS_SCRATCH: &str = "cutover.has-scratch";

/// The labels of anything of one kind that an installation creates.
pub fn of_kind(home: &StateDir, kind: &str) -> Labels {
    let mut labels = Labels::from([(KIND.to_owned(), kind.to_owned())]);
    labels.extend(home.mark().map(|mark| (INSTALLATION.to_owned(), mark)));
    labels
}

pub fn of_launch(home: &StateDir, launch: &Launch) -> Labels {
    let Launch { service, revision, index, .. } = launch;
    let kind = match launch.kind {
        LaunchKind::Job => JOB,
        LaunchKind::Replica if service.is_accessory() => ACCESSORY,
        LaunchKind::Replica => "service",
    };
    let mut own = vec![(GROUP, service.group.to_string()), (SERVICE, service.service.to_string())];
    match &service.role {
        Some(role) => own.extend([
            (ROLE, role.to_string()),
            (REVISION, revision.to_string()),
            (REPLICA, index.to_string()),
        ]),
        None => own.push((SPEC, revision.to_string())),
    }
    own.extend(launch.template.environment.as_ref().map(|it| (ENVIRONMENT, it.to_string())));
    (launch.template.labels.clone().into_iter())
        .chain(of_kind(home, kind))
        .chain(own.into_iter().map(|(key, value)| (key.to_owned(), value)))
        .collect()
}

/// Those of a part or an anchor. They lack the replica's own, so that no filter counts it twice.
pub fn of_part(home: &StateDir, kind: &str, Launch { name, service, .. }: &Launch) -> Labels {
    let own = [
        (GROUP, service.group.to_string()),
        (OWNER, service.to_string()),
        (PART_OF, name.to_string()),
    ];
    of_kind(home, kind).into_iter().chain(own.map(|(key, value)| (key.to_owned(), value))).collect()
}

/// The replica that changes when a container of this name and these labels does.
pub fn concerned(
    home: &StateDir,
    name: &str,
    labels: &Labels,
) -> Option<(ServiceName, ReplicaName)> {
    match labels.get(PART_OF).filter(|_| are_ours(home, labels)) {
        Some(replica) => Some((labels.get(OWNER)?.parse().ok()?, ReplicaName::observed(replica))),
        None => Some((service(home, labels)?.0, ReplicaName::observed(name))),
    }
}

/// A filter for whatever has a label, as `NAME` or `NAME=VALUE`.
pub fn filter(label: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".to_owned(), vec![label.to_owned()])])
}

pub fn is_anchor(labels: &Labels) -> bool {
    labels.get(KIND).is_some_and(|kind| kind == ANCHOR)
}

pub fn are_ours(home: &StateDir, labels: &Labels) -> bool {
    (labels.contains_key(KIND) || labels.contains_key(GROUP))
        && labels.get(INSTALLATION) == home.mark().as_ref()
}

/// The service of a replica, an accessory, a job or a stray.
pub fn service(home: &StateDir, labels: &Labels) -> Option<(ServiceName, LaunchKind)> {
    are_ours(home, labels).then_some(())?;
    let role = || labels.get(ROLE)?.parse().ok();
    let (role, kind) = match labels.get(KIND).map(String::as_str) {
        Some(ACCESSORY) => (None, LaunchKind::Replica),
        Some(JOB) => (Some(role()?), LaunchKind::Job),
        Some(ONE_OFF | PART | ANCHOR | VOLUME_HOLDER) => return None,
        _ => (Some(role()?), LaunchKind::Replica),
    };
    Some((
        ServiceName {
            group: labels.get(GROUP)?.parse().ok()?,
            service: labels.get(SERVICE)?.parse().ok()?,
            role,
        },
        kind,
    ))
}

/// The revision and index of a replica, where its name bears them out.
pub fn place(
    service: &ServiceName,
    name: &ReplicaName,
    labels: &Labels,
) -> Option<(Revision, u32)> {
    let (revision, index) = match service.is_accessory() {
        true => (labels.get(SPEC)?.parse().ok()?, 1),
        false => (labels.get(REVISION)?.parse().ok()?, labels.get(REPLICA)?.parse().ok()?),
    };
    let is_named_so =
        [1, 2].iter().any(|declared| service.replica(&revision, index, *declared) == *name);
    (is_named_so || labels.get(KIND).is_some_and(|kind| kind == JOB)).then_some((revision, index))
}
