//! Lists and compares the secrets of revisions, for masking and for rollbacks.

use std::collections::{BTreeMap, BTreeSet};

use crate::{CertificateSource, Check, ReplicaSpec, Secret, Tls};

impl ReplicaSpec {
    /// Starts the key of a secret that is no variable or file, but stands in the app's commands.
    pub(crate) const IN_COMMAND: &str = "command/";

    /// Every value that must be masked.
    pub fn secret_values(&self) -> impl Iterator<Item = &Secret> {
        let key = match self.proxy.as_ref().and_then(|proxy| proxy.tls.as_ref()) {
            Some(Tls { source: CertificateSource::Own(own), .. }) => Some(&own.key),
            _ => None,
        };
        self.secrets
            .values()
            .chain(self.passwords().into_iter().flat_map(BTreeMap::values))
            .chain(key)
    }

    fn passwords(&self) -> Option<&BTreeMap<String, Secret>> {
        self.proxy.as_ref().map(|proxy| &proxy.rules.passwords)
    }

    /// Names the secrets that a rollback from `current` to this revision would change. One that only
    /// one of the two has counts too: it may have been revoked, or have become necessary.
    pub fn differing_secrets(&self, current: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.secrets.keys().chain(current.secrets.keys()).collect();
        let mut differing = Vec::new();
        for name in names {
            match (self.secrets.get(name), current.secrets.get(name)) {
                (old, now) if old == now => {}
                (None, _) => differing.push(format!("{name} (added since)")),
                (_, None) => differing.push(format!("{name} (removed since)")),
                _ => differing.push(name.clone()),
            }
        }
        if let (Some(old), Some(now)) = (self.passwords(), current.passwords())
            && old != now
        {
            differing.push("proxy.basic_auth".to_owned());
        }
        differing
    }

    /// Replaces its secrets with those of `other`. A secret that both have stays a file or a
    /// variable as it is here, and one that `other` lacks is kept.
    pub fn take_secrets_of(&mut self, other: &Self) {
        let is_new = |name: &&String| {
            !self.secrets.contains_key(*name) && !self.app.vars.contains_key(*name)
        };
        let files: Vec<_> = other.secret_files.iter().filter(is_new).cloned().collect();
        self.secret_files.extend(files);
        self.replace_in_commands(other);
        self.secrets.extend(other.secrets.clone());
        self.app.vars.retain(|name, _| !other.secrets.contains_key(name));
        for container in self.init.iter_mut().chain(&mut self.sidecars) {
            let prefix = container.secret_key("");
            let vars = &mut container.spec.vars;
            vars.retain(|name, _| !other.secrets.contains_key(&format!("{prefix}{name}")));
        }
        if let (Some(own), Some(others)) = (self.passwords_mut(), other.passwords())
            && !others.is_empty()
        {
            own.clone_from(others);
        }
    }

    fn replace_in_commands(&mut self, other: &Self) {
        let others = self.init.iter_mut().chain(&mut self.sidecars).map(|extra| &mut extra.spec);
        let words = others.chain([&mut self.app]).flat_map(|container| {
            let check = match &mut container.health.check {
                Some(Check::Command(words)) => words.as_mut_slice(),
                _ => &mut [],
            };
            container.entrypoint.iter_mut().chain(&mut container.command).chain(check)
        });
        for word in words {
            for (key, old) in
                self.secrets.iter().filter(|(key, _)| key.starts_with(Self::IN_COMMAND))
            {
                if let Some(new) = other.secrets.get(key) {
                    *word = word.replace(old.expose(), new.expose());
                }
            }
        }
    }
}
