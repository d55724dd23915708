//! What changed between two templates, in the words of the file.

use std::collections::{BTreeMap, BTreeSet};

use crate::{HealthSpec, Pod, Probes, ReplicaSpec, WorkloadKind};

impl ReplicaSpec {
    /// The keys that differ. It gives names only, since any value may be a secret. A template does
    /// not know which secrets came from `env.file`, so those are under `env.secrets` too.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let Self {
            runtime,
            image,
            command,
            workdir,
            vars,
            secrets,
            secret_files,
            // It is part of the name.
            environment: _,
            has_bare_name,
            mounts,
            ports,
            resources,
            stop,
            health,
            proxy,
            min_ready,
            duty,
            pod,
        } = self;
        let Pod { labels, entrypoint, working_dir, run_as, restart, fixtures, init, sidecars } =
            pod;
        let watches =
            |it: &HealthSpec| (it.refinements.liveness.clone(), it.refinements.startup.clone());
        let readiness = |it: &HealthSpec| {
            let refinements = Probes { liveness: None, startup: None, ..it.refinements };
            HealthSpec { refinements, ..it.clone() }
        };
        let schedule = |duty: &WorkloadKind| match duty {
            WorkloadKind::Scheduled(schedule) => Some(schedule.clone()),
            WorkloadKind::Replicated | WorkloadKind::Singleton => None,
        };
        let keys = [
            ("runtime", *runtime != other.runtime),
            ("image", *image != other.image),
            ("command", *command != other.command),
            // No key sets it.
            ("the file's folder", *workdir != other.workdir),
            ("bare_name", *has_bare_name != other.has_bare_name),
            ("volumes", *mounts != other.mounts || *fixtures != other.pod.fixtures),
            ("ports", *ports != other.ports),
            ("resources", *resources != other.resources),
            ("stop", *stop != other.stop),
            ("healthcheck", readiness(health) != readiness(&other.health)),
            ("liveness", watches(health).0 != watches(&other.health).0),
            ("startup", watches(health).1 != watches(&other.health).1),
            ("labels", *labels != other.pod.labels),
            ("entrypoint", *entrypoint != other.pod.entrypoint),
            ("working_dir", *working_dir != other.pod.working_dir),
            ("run_as", *run_as != other.pod.run_as),
            ("restart", *restart != other.pod.restart),
            ("init", *init != other.pod.init),
            ("sidecars", *sidecars != other.pod.sidecars),
            ("proxy", *proxy != other.proxy),
            ("rollout.min_ready", *min_ready != other.min_ready),
            (
                "singleton",
                (*duty == WorkloadKind::Singleton) != (other.duty == WorkloadKind::Singleton),
            ),
            ("schedule", schedule(duty) != schedule(&other.duty)),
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
            .chain(changed(vars, &other.vars).map(|name| format!("env.vars.{name}")))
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
