//! Lists the keys in which two specs differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ContainerSpec, HealthSpec, Probes, ReplicaSpec, WorkloadKind};

impl ReplicaSpec {
    /// Lists the keys that differ, and no values, since any value may be a secret. A spec does not
    /// know which secrets came from `env.file`, so those are listed under `env.secrets` too.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let Self {
            kind,
            runtime,
            app,
            init,
            sidecars,
            workdir,
            secrets,
            secret_files,
            // It is part of the name.
            environment: _,
            has_bare_name,
            networking,
            labels,
            keeps_image_volumes,
            ports,
            proxy,
            restart,
            stop,
            min_ready,
        } = self;
        let ContainerSpec {
            image,
            entrypoint,
            command,
            working_dir,
            run_as,
            vars,
            replica_vars,
            mounts,
            ephemeral_mounts,
            resources,
            health,
            options,
        } = app;
        let watches =
            |health: &HealthSpec| (health.probes.liveness.clone(), health.probes.startup.clone());
        let readiness = |health: &HealthSpec| {
            let probes = Probes { liveness: None, startup: None, ..health.probes };
            HealthSpec { probes, ..health.clone() }
        };
        let schedule = |kind: &WorkloadKind| match kind {
            WorkloadKind::Scheduled(schedule) => Some(schedule.clone()),
            _ => None,
        };
        let (names, other_names) = (&networking.names, &other.networking.names);
        let keys = [
            ("runtime", *runtime != other.runtime),
            ("image", *image != other.app.image),
            ("command", *command != other.app.command),
            // No key sets it.
            ("the file's folder", *workdir != other.workdir),
            (
                "bare_name",
                (*has_bare_name, names.hides_bare_name)
                    != (other.has_bare_name, other_names.hides_bare_name),
            ),
            ("aliases", names.aliases != other_names.aliases),
            ("networks", names.networks != other_names.networks),
            ("internal_networks", names.internal_networks != other_names.internal_networks),
            ("expose", networking.mappings != other.networking.mappings),
            ("proxy.tcp", networking.tcp_ports != other.networking.tcp_ports),
            ("proxy.drain_timeout", networking.drain_timeout != other.networking.drain_timeout),
            (
                "volumes",
                *mounts != other.app.mounts || *ephemeral_mounts != other.app.ephemeral_mounts,
            ),
            ("image_volumes", *keeps_image_volumes != other.keeps_image_volumes),
            ("ports", *ports != other.ports),
            ("resources", *resources != other.app.resources),
            ("container", *options != other.app.options),
            ("stop", *stop != other.stop),
            ("healthcheck", readiness(health) != readiness(&other.app.health)),
            ("liveness", watches(health).0 != watches(&other.app.health).0),
            ("startup", watches(health).1 != watches(&other.app.health).1),
            ("labels", *labels != other.labels),
            ("entrypoint", *entrypoint != other.app.entrypoint),
            ("working_dir", *working_dir != other.app.working_dir),
            ("run_as", *run_as != other.app.run_as),
            ("restart", *restart != other.restart),
            ("init", *init != other.init),
            ("sidecars", *sidecars != other.sidecars),
            ("proxy", *proxy != other.proxy),
            ("rollout.min_ready", *min_ready != other.min_ready),
            (
                "singleton",
                (*kind == WorkloadKind::Singleton) != (other.kind == WorkloadKind::Singleton),
            ),
            ("schedule", schedule(kind) != schedule(&other.kind)),
            ("kind", (kind.is_stateful() || other.kind.is_stateful()) && *kind != other.kind),
            ("env.replica", *replica_vars != other.app.replica_vars),
            ("task", kind.task() != other.kind.task()),
        ];
        let moved = secret_files.symmetric_difference(&other.secret_files);
        let changed_secrets: BTreeSet<_> = changed(secrets, &other.secrets).chain(moved).collect();
        let secret_key = |name: &String| {
            if !Self::is_own_secret(name) {
                return format!("the secret {name}");
            }
            let is_file = secret_files.contains(name) || other.secret_files.contains(name);
            format!("env.{}.{name}", if is_file { "secret_files" } else { "secrets" })
        };
        (keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key.to_owned()))
            .chain(changed(vars, &other.app.vars).map(|name| format!("env.vars.{name}")))
            .chain(changed_secrets.into_iter().map(secret_key))
            .collect()
    }
}

fn changed<'a, T: PartialEq>(
    a: &'a BTreeMap<String, T>,
    b: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = &'a String> {
    let names: BTreeSet<_> = a.keys().chain(b.keys()).collect();
    names.into_iter().filter(|name| a.get(*name) != b.get(*name))
}
