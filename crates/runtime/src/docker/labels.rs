//! The labels by which cutover knows what is its own.

use std::collections::HashMap;

use cutover_home::Home;
use cutover_spec::{ReplicaName, Revision, ServiceName};

use crate::Launch;

pub type Labels = HashMap<String, String>;

pub const GROUP: &str = "cutover.group";
const SERVICE: &str = "cutover.service";
const ROLE: &str = "cutover.role";
const REVISION: &str = "cutover.revision";
const REPLICA: &str = "cutover.replica";
pub const KIND: &str = "cutover.kind";
const INSTALLATION: &str = "cutover.installation";

/// The labels of anything of one kind that an installation creates.
pub fn of_kind(home: &Home, kind: &str) -> Labels {
    let mut labels = Labels::from([(KIND.to_owned(), kind.to_owned())]);
    labels.extend(home.mark().map(|mark| (INSTALLATION.to_owned(), mark)));
    labels
}

pub fn of_replica(home: &Home, launch: &Launch) -> Labels {
    let mut labels = of_kind(home, "service");
    let own = [
        (GROUP, launch.service.group.to_string()),
        (SERVICE, launch.service.service.to_string()),
        (ROLE, launch.service.role.to_string()),
        (REVISION, launch.revision.to_string()),
        (REPLICA, launch.index.to_string()),
    ];
    labels.extend(own.map(|(key, value)| (key.to_owned(), value)));
    labels
}

/// A filter for whatever has a label, of any value.
pub fn filter(label: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([("label".to_owned(), vec![label.to_owned()])])
}

pub fn are_ours(home: &Home, labels: &Labels) -> bool {
    (labels.contains_key(KIND) || labels.contains_key(GROUP))
        && labels.get(INSTALLATION) == home.mark().as_ref()
}

pub fn service(home: &Home, labels: &Labels) -> Option<ServiceName> {
    are_ours(home, labels).then_some(())?;
    Some(ServiceName {
        group: labels.get(GROUP)?.parse().ok()?,
        service: labels.get(SERVICE)?.parse().ok()?,
        role: labels.get(ROLE)?.parse().ok()?,
    })
}

/// The revision and index of a replica, where its name bears them out.
pub fn place(
    service: &ServiceName,
    name: &ReplicaName,
    labels: &Labels,
) -> Option<(Revision, u32)> {
    let revision = labels.get(REVISION)?.parse().ok()?;
    let index = labels.get(REPLICA)?.parse().ok()?;
    [1, 2]
        .iter()
        .any(|declared| service.replica(&revision, index, *declared) == *name)
        .then_some((revision, index))
}
