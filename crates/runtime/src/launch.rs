//! Defines [`Launch`]: all that a runtime needs to create one replica or job.

use std::collections::BTreeMap;

use cutover_protocol::status::Image;
use cutover_spec::{NamedContainer, ReplicaName, ReplicaSpec, Revision, ServiceName};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchKind {
    Replica,
    /// It runs once, and publishes no port.
    Job,
}

#[derive(Debug, Clone)]
pub struct Launch {
    pub name: ReplicaName,
    pub kind: LaunchKind,
    pub service: ServiceName,
    pub revision: Revision,
    pub index: u32,
    pub template: ReplicaSpec,
    pub image: Option<Image>,
    /// The images of its sidecars and init containers, by their names.
    pub container_images: BTreeMap<String, Image>,
}

impl Launch {
    /// One of its sidecars or `init` containers, as if it ran alone.
    pub(crate) fn of_container(&self, container: &NamedContainer) -> Self {
        Self {
            name: container.name_in(&self.name),
            kind: LaunchKind::Job,
            template: self.template.of_container(container),
            image: self.container_images.get(&container.name).cloned(),
            ..self.clone()
        }
    }

    /// Its own container, and then each other one with its name.
    pub(crate) fn containers(&self) -> Vec<(Option<String>, Self)> {
        let mut all = vec![(None, self.clone())];
        for container in self.template.extra_containers() {
            all.push((Some(container.name.clone()), self.of_container(container)));
        }
        all
    }
}
