//! What changed between two templates, in the words of the file.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Duty, Template};

impl Template {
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
        } = self;
        let schedule = |duty: &Duty| match duty {
            Duty::Scheduled(schedule) => Some(schedule.clone()),
            Duty::Replicated | Duty::Singleton => None,
        };
        let keys = [
            ("runtime", *runtime != other.runtime),
            ("image", *image != other.image),
            ("command", *command != other.command),
            // No key sets it.
            ("the file's folder", *workdir != other.workdir),
            ("bare_name", *has_bare_name != other.has_bare_name),
            ("volumes", *mounts != other.mounts),
            ("ports", *ports != other.ports),
            ("resources", *resources != other.resources),
            ("stop", *stop != other.stop),
            ("healthcheck", *health != other.health),
            ("proxy", *proxy != other.proxy),
            ("rollout.min_ready", *min_ready != other.min_ready),
            ("singleton", (*duty == Duty::Singleton) != (other.duty == Duty::Singleton)),
            ("schedule", schedule(duty) != schedule(&other.duty)),
        ];
        let moved = secret_files.symmetric_difference(&other.secret_files);
        let changed_secrets: BTreeSet<_> = changed(secrets, &other.secrets).chain(moved).collect();
        let secret_key = |name: &String| {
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
