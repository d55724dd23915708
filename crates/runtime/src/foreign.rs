//! Defines [`ForeignContainers`], the trait that finds, stops and starts what another tool has made.

use std::collections::BTreeMap;

use async_trait::async_trait;
use cutover_protocol::{Code, Failure};
use cutover_spec::{ContainerSpec, Group, Host, Mount, MountSource, ReplicaSpec, ServiceName};
use serde::{Deserialize, Serialize};

use crate::Launch;
use crate::project_search::{FoundProject, ProjectSearch};

#[async_trait]
pub trait ForeignContainers: Send + Sync {
    /// Refuses a new volume in place of Compose's, and an accessory beside another writer of its data.
    /// The containers in `replaced` will have stopped by then.
    async fn check_data(
        &self,
        launch: &Launch,
        replaced: &[ComposeContainer],
        allows_empty: bool,
    ) -> Result<(), Failure>;

    /// The containers of all Compose projects, less those of `compose run`.
    async fn compose_containers(&self) -> Result<Vec<ComposeContainer>, Failure>;

    /// The volumes of these mounts that do not exist, by their bare names. Each comes with what Compose's
    /// containers and volumes say that it has in its place.
    async fn compose_data(
        &self,
        service: &ServiceName,
        mounts: &[Mount],
    ) -> Result<BTreeMap<String, Option<MountSource>>, Failure>;

    /// Whether the engine has a volume, a network or an image that Compose has made for this project.
    async fn has_leftovers(&self, project: &str) -> Result<bool, Failure>;

    async fn find_project(&self, search: &ProjectSearch) -> Result<FoundProject, Failure>;

    /// Stops a container as its own settings say, and keeps the engine from starting it again.
    async fn disable(&self, container: &ComposeContainer) -> Result<(), Failure>;

    /// Gives a container its restart policy back. If it ran, this starts it and waits for its check.
    async fn restore(&self, container: &ComposeContainer) -> Result<(), Failure>;
}

/// A container as it was found. Hosts store this, so add fields only with defaults.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ComposeContainer {
    pub name: String,
    pub project: String,
    pub service: String,
    /// Its project's folder on the host.
    #[serde(default)]
    pub folder: Option<String>,
    /// Services of its project.
    pub depends_on: Vec<String>,
    pub is_running: bool,
    /// In the engine's words.
    pub restart_policy: serde_json::Value,
    /// The ports that it holds on the host.
    pub ports: Vec<u16>,
    /// Its volumes by their whole names, and its paths of the host.
    pub mounts: Vec<Mount>,
}

impl ComposeContainer {
    pub fn is_in(&self, group: &Group) -> bool {
        is_same_name(&self.project, group.as_str())
    }

    /// Whether this member does its work.
    pub fn is_of(&self, member: &ServiceName) -> bool {
        self.is_in(&member.group) && is_same_name(&self.service, member.service.as_str())
    }

    /// Whether this member or one of its sidecars does its work.
    pub fn is_part_of(&self, member: &ServiceName, template: &ReplicaSpec) -> bool {
        compose_services(member, template).iter().any(|(name, _)| self.is_of(name))
    }

    pub fn holds_a_port_of(&self, template: &ReplicaSpec, host: &Host) -> bool {
        let listeners = template.listeners(host).into_iter().map(|(listen, _)| listen.port);
        let mut ports = listeners.chain(template.ports.iter().filter_map(|port| port.host));
        self.is_running && ports.any(|port| self.ports.contains(&port))
    }

    /// A member also replaces what holds its ports in the project, such as a proxy that it no longer needs.
    pub fn is_replaced_by(
        &self,
        member: &ServiceName,
        template: &ReplicaSpec,
        host: &Host,
    ) -> bool {
        self.is_part_of(member, template)
            || (self.is_in(&member.group) && self.holds_a_port_of(template, host))
    }

    /// Refuses a container of `member` that would start without something that this one wrote to.
    pub fn check_data_is_kept(
        &self,
        member: &ServiceName,
        successor: &ContainerSpec,
    ) -> Result<(), Failure> {
        let is_kept = |theirs: &Mount| {
            // A volume with a driver has its files elsewhere, and the file may ask for scratch space.
            let is_elsewhere = |own: &Mount| own.driver.is_some() && own.target == theirs.target;
            successor.mounts.iter().any(|own| has_source(own, theirs) || is_elsewhere(own))
                || successor.ephemeral_mounts.iter().any(|own| own.target == theirs.target)
        };
        let mut written =
            self.mounts.iter().filter(|mount| !mount.read_only && !mount.is_temporary());
        let Some(left) = written.find(|mount| !is_kept(mount)) else { return Ok(()) };
        let (source, target) = (left.source.name(), &left.target);
        let message =
            format!("{} has {source} at {target}, and {member} would start without it", self.name);
        Err(Failure::new(Code::Usage, message).hint(format!(
            "give it a volume at {target} that does not exist yet, or go on without that data with `--allow-empty`"
        )))
    }

    /// The refusal of a takeover in which it runs, and no member replaces it.
    pub fn not_replaced(&self) -> Failure {
        let message = format!(
            "Compose also runs {}, which this deploy does not replace on this host, and which would lose the others",
            self.name
        );
        let hint = "deploy the whole app, with its profiles, or stop that container first";
        Failure::new(Code::Usage, message).hint(hint)
    }
}

/// Whether a mount of ours has the data of one of Compose's.
pub(crate) fn has_source(own: &Mount, theirs: &Mount) -> bool {
    match (&own.source, &own.subpath) {
        (MountSource::Path(folder), Some(file)) => {
            theirs.source.name() == format!("{folder}/{file}")
        }
        (source, _) => *source == theirs.source,
    }
}

/// The engine names such a volume with 64 hexadecimal digits.
pub fn is_anonymous(mount: &Mount) -> bool {
    let MountSource::External(name) = &mount.source else { return false };
    name.len() == 64 && name.chars().all(|digit| digit.is_ascii_hexdigit())
}

/// A member's own container and then its sidecars, each under the name that it would have as a member.
/// Compose has a service for each.
pub fn compose_services<'a>(
    member: &ServiceName,
    template: &'a ReplicaSpec,
) -> Vec<(ServiceName, &'a ContainerSpec)> {
    let mut all = vec![(member.clone(), &template.app)];
    for sidecar in &template.sidecars {
        // No sidecar may be named `app`, so the translation has renamed it.
        let name = if sidecar.name == "app-sidecar" { "app" } else { sidecar.name.as_str() };
        if let Ok(service) = name.parse() {
            all.push((ServiceName { service, ..member.clone() }, &sidecar.spec));
        }
    }
    all
}

/// Compose allows dots and runs of separators in a name, which an import has to respell.
pub(crate) fn is_same_name(theirs: &str, ours: &str) -> bool {
    let words = |name: &str| {
        let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect::<Vec<_>>()
    };
    words(theirs) == words(ours)
}
