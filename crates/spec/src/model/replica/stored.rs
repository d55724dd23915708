//! Converts a replica's spec to and from the layout in which hosts and clusters store it.
//!
//! The layout is a released format, and a spec's fingerprint is a hash of it. So a new field has a
//! default at which it is left out, and no field is changed or moved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::is_default::is_default;
use crate::{
    ContainerOptions, ContainerSpec, Environment, EphemeralMount, HealthSpec, ImageRef, Labels,
    Mount, NamedContainer, Networking, Port, Proxy, Pull, ReplicaField, ReplicaSpec, Resources,
    RestartPolicy, RunAs, RuntimeKind, Secret, StopSpec, WorkloadKind,
};

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct StoredSpec {
    runtime: RuntimeKind,
    image: Option<ImageRef>,
    command: Vec<String>,
    workdir: Option<PathBuf>,
    vars: BTreeMap<String, String>,
    secrets: BTreeMap<String, Secret>,
    #[serde(default, skip_serializing_if = "is_default")]
    secret_files: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    environment: Option<Environment>,
    #[serde(default, skip_serializing_if = "is_default")]
    has_bare_name: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    keeps_image_volumes: bool,
    mounts: Vec<Mount>,
    ports: Vec<Port>,
    resources: Resources,
    stop: StopSpec,
    health: HealthSpec,
    proxy: Option<Proxy>,
    min_ready: Duration,
    #[serde(rename = "duty")]
    kind: WorkloadKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pod: StoredPod,
    #[serde(default, skip_serializing_if = "is_default")]
    container: ContainerOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    networking: Networking,
    #[serde(default, skip_serializing_if = "is_default")]
    replica_vars: BTreeMap<String, ReplicaField>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct StoredPod {
    labels: Labels,
    entrypoint: Vec<String>,
    working_dir: Option<String>,
    run_as: Option<RunAs>,
    restart: RestartPolicy,
    #[serde(rename = "fixtures")]
    ephemeral_mounts: Vec<EphemeralMount>,
    init: Vec<StoredContainer>,
    sidecars: Vec<StoredContainer>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredContainer {
    name: String,
    pull: Pull,
    #[serde(default, skip_serializing_if = "is_default")]
    is_optional: bool,
    /// A replica that has only this container.
    template: ReplicaSpec,
}

impl From<ReplicaSpec> for StoredSpec {
    fn from(spec: ReplicaSpec) -> Self {
        let store = |NamedContainer { name, pull, is_essential, spec }| StoredContainer {
            name,
            pull,
            is_optional: !is_essential,
            template: ReplicaSpec::new(spec),
        };
        let app = spec.app;
        Self {
            runtime: spec.runtime,
            image: app.image,
            command: app.command,
            workdir: spec.workdir,
            vars: app.vars,
            replica_vars: app.replica_vars,
            secrets: spec.secrets,
            secret_files: spec.secret_files,
            environment: spec.environment,
            has_bare_name: spec.has_bare_name,
            networking: spec.networking,
            keeps_image_volumes: spec.keeps_image_volumes,
            mounts: app.mounts,
            ports: spec.ports,
            resources: app.resources,
            stop: spec.stop,
            health: app.health,
            proxy: spec.proxy,
            min_ready: spec.min_ready,
            kind: spec.kind,
            container: app.options,
            pod: StoredPod {
                labels: spec.labels,
                entrypoint: app.entrypoint,
                working_dir: app.working_dir,
                run_as: app.run_as,
                restart: spec.restart,
                ephemeral_mounts: app.ephemeral_mounts,
                init: spec.init.into_iter().map(store).collect(),
                sidecars: spec.sidecars.into_iter().map(store).collect(),
            },
        }
    }
}

impl From<StoredSpec> for ReplicaSpec {
    fn from(stored: StoredSpec) -> Self {
        let open = |StoredContainer { name, pull, is_optional, template }| NamedContainer {
            name,
            pull,
            is_essential: !is_optional,
            spec: template.app,
        };
        let pod = stored.pod;
        Self {
            kind: stored.kind,
            runtime: stored.runtime,
            app: ContainerSpec {
                image: stored.image,
                entrypoint: pod.entrypoint,
                command: stored.command,
                working_dir: pod.working_dir,
                run_as: pod.run_as,
                vars: stored.vars,
                replica_vars: stored.replica_vars,
                mounts: stored.mounts,
                ephemeral_mounts: pod.ephemeral_mounts,
                resources: stored.resources,
                health: stored.health,
                options: stored.container,
            },
            init: pod.init.into_iter().map(open).collect(),
            sidecars: pod.sidecars.into_iter().map(open).collect(),
            workdir: stored.workdir,
            secrets: stored.secrets,
            secret_files: stored.secret_files,
            environment: stored.environment,
            has_bare_name: stored.has_bare_name,
            networking: stored.networking,
            keeps_image_volumes: stored.keeps_image_volumes,
            labels: pod.labels,
            ports: stored.ports,
            proxy: stored.proxy,
            restart: pod.restart,
            stop: stored.stop,
            min_ready: stored.min_ready,
        }
    }
}
