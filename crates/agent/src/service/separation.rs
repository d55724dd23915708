//! Keeping the environments of a group apart on one host.

use std::path::Path;
use std::sync::Arc;

use cutover_plan::revision::RevisionStatus;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Environment, Group, Mount, MountSource, ReplicaSpec, ServiceName};

use super::Service;

/// Such as `the group shop with -e staging`.
fn owner(group: &Group, environment: Option<&Environment>) -> String {
    let flag = environment.map_or("with no -e".to_owned(), |it| format!("with -e {it}"));
    format!("the group {} {flag}", group.as_declared(environment))
}

/// A group that is called `shop-staging` has the names of `shop` in `staging`. The first keeps them.
pub fn check_claim(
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

impl Service {
    /// Those that run, or are about to.
    pub(super) fn live_templates(&self) -> Vec<ReplicaSpec> {
        let picture = self.look();
        let in_use = picture.revisions_in_use();
        (picture.ledger.releases.iter())
            .filter(|it| it.standing == RevisionStatus::Current || in_use.contains(&it.revision))
            .chain(picture.attempt.as_ref().map(|attempt| &attempt.release))
            .map(|release| release.template.clone())
            .collect()
    }

    /// Fails if it is in `group`, and of another environment.
    pub fn check_claim(
        &self,
        group: &Group,
        claimant: Option<&Environment>,
    ) -> Result<(), Failure> {
        let templates = if self.name.group == *group { self.live_templates() } else { Vec::new() };
        templates.iter().try_for_each(|template| {
            check_claim(group, claimant, &self.name.to_string(), template.environment.as_ref())
        })
    }

    /// It goes by what is stored and not by what runs, so a stopped database keeps its port too.
    pub(super) fn check_separation(
        &self,
        own: &ReplicaSpec,
        all: &[Arc<Self>],
    ) -> Result<(), Failure> {
        let environment = own.environment.as_ref();
        let declared = self.name.group.as_declared(environment);
        for service in all.iter().filter(|it| it.name.group.as_str().starts_with(declared.as_str()))
        {
            service.check_claim(&self.name.group, environment)?;
            for other in service.live_templates() {
                let is_sibling = other.environment != own.environment
                    && service.name.group.as_declared(other.environment.as_ref()) == declared;
                if is_sibling {
                    check_mounts(&self.name, own, &service.name, &other)?;
                    check_ports(own, &service.name, &other)?;
                }
            }
        }
        Ok(())
    }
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
        let overlaps = |it: &&Mount| overlap((mount, &name.group), (it, &sibling.group));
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
        |port: &&cutover_spec::Port| other.ports.iter().any(|it| it.collides_with(port));
    match own.ports.iter().find(is_theirs).and_then(|port| port.host) {
        Some(port) => {
            let message = format!("host port {port} belongs to {sibling}, of another environment");
            Err(Failure::new(Code::PortTaken, message)
                .hint("give each environment its own under `ports`, or write `ports: null` in the overlay"))
        }
        None => Ok(()),
    }
}
