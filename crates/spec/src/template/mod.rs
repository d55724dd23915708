//! All that is needed to run one replica. Hosts store this, so its serialized form is a released
//! format: add fields with defaults, and change none.

mod mount;
mod port;
mod proxy;
mod secrets;
mod stop;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::mount::{Driver, Mount, MountSource};
pub use self::port::{Port, Protocol};
pub use self::proxy::{Listen, Proxy};
pub use self::stop::{Signal, StopSpec};
use crate::pod::is_default;
use crate::{
    CertificateSource, Environment, HealthSpec, ImageRef, Pod, Revision, Schedule, Secret,
    ServiceName, Tls,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplicaSpec {
    pub runtime: RuntimeKind,
    /// Present unless the runtime is `process`.
    pub image: Option<ImageRef>,
    /// Empty for the image's own command.
    pub command: Vec<String>,
    /// Where a process runs: the file's folder on `local`. Otherwise it runs in the user's home.
    pub workdir: Option<PathBuf>,
    /// No name is in both `vars` and `secrets`.
    pub vars: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, Secret>,
    /// The names of those `secrets` that are files, and no variables.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secret_files: BTreeSet<String>,
    /// The one that the service's group is named after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
    /// Its group also reaches it by its `service` alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_bare_name: bool,
    pub mounts: Vec<Mount>,
    pub ports: Vec<Port>,
    pub resources: Resources,
    pub stop: StopSpec,
    pub health: HealthSpec,
    pub proxy: Option<Proxy>,
    /// How long a new replica must stay ready to pass the gate.
    pub min_ready: Duration,
    pub duty: WorkloadKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: Pod,
}

/// Where and when a service runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkloadKind {
    /// Its replicas run on every host.
    Replicated,
    /// One copy runs in the whole fleet, and stops before its replacement starts.
    Singleton,
    /// A one-off copy runs on one host at these times.
    Scheduled(Schedule),
}

impl ReplicaSpec {
    /// One container of an image, with every default.
    pub fn of_image(image: Option<ImageRef>) -> Self {
        Self {
            runtime: RuntimeKind::Docker,
            image,
            command: Vec::new(),
            workdir: None,
            vars: BTreeMap::new(),
            secrets: BTreeMap::new(),
            secret_files: BTreeSet::new(),
            environment: None,
            has_bare_name: false,
            mounts: Vec::new(),
            ports: Vec::new(),
            resources: Resources::default(),
            stop: StopSpec::default(),
            health: HealthSpec::default(),
            proxy: None,
            min_ready: Duration::ZERO,
            duty: WorkloadKind::Replicated,
            pod: Pod::default(),
        }
    }

    /// How long a replica with no check must stay up to pass the gate.
    pub const MIN_UPTIME: Duration = Duration::from_secs(5);

    /// Where a container finds its secret files.
    pub const SECRETS_FOLDER: &str = "/run/secrets";
    /// The highest that [`Self::format`] gives.
    pub const FORMAT: u32 = 4;

    /// The lowest format that holds all of it. An agent of a lower one must not read it from its state.
    pub fn format(&self) -> u32 {
        let HealthSpec { refinements, restart_after, .. } = &self.health;
        if !is_default(&self.pod) || !is_default(refinements) || *restart_after == HealthSpec::NEVER
        {
            return 4;
        }
        if self.mounts.iter().any(|mount| mount.driver.is_some()) {
            return 3;
        }
        let is_plain = self.environment.is_none() && self.secret_files.is_empty();
        if is_plain && !self.has_bare_name { 1 } else { 2 }
    }

    /// The variables of a replica, but for those of [`Self::file_variables`].
    pub fn env(&self) -> impl Iterator<Item = (&str, &str)> {
        let vars = self.vars.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let secrets = self
            .secrets
            .iter()
            .filter(|(name, _)| Self::is_own_secret(name) && !self.secret_files.contains(*name));
        vars.chain(secrets.map(|(name, value)| (name.as_str(), value.expose())))
    }

    /// The name and the content of each secret file.
    pub fn files_of_secrets(&self) -> impl Iterator<Item = (&String, &Secret)> {
        self.secrets.iter().filter(|(name, _)| self.secret_files.contains(*name))
    }

    /// `NAME_FILE` for each secret file, where a replica finds those in `folder`.
    pub fn file_variables(&self, folder: &Path) -> impl Iterator<Item = (String, String)> {
        let path = |name| folder.join(name).to_string_lossy().into_owned();
        self.secret_files.iter().map(move |name| (format!("{name}_FILE"), path(name)))
    }

    /// Those of `proxy.basic_auth`, by user.
    pub fn passwords_mut(&mut self) -> Option<&mut BTreeMap<String, Secret>> {
        self.proxy.as_mut().map(|proxy| &mut proxy.rules.passwords)
    }

    /// Each name that leads to it, with its path.
    pub fn routes(&self) -> Vec<String> {
        let of =
            |it: &Proxy| Vec::from_iter(it.hosts.iter().map(|host| host.clone() + &it.rules.path));
        self.proxy.as_ref().map(of).unwrap_or_default()
    }

    /// The names of its volumes, as the file has them.
    pub fn volumes(&self) -> Vec<String> {
        let name = |mount: &Mount| match &mount.source {
            MountSource::Volume(name) | MountSource::External(name) | MountSource::Path(name) => {
                name.clone()
            }
        };
        self.mounts.iter().map(name).collect()
    }

    /// The `Host` of its checks: the route's name, which many apps insist on.
    pub fn checked_host(&self, service: &ServiceName) -> Option<String> {
        let hosts = &self.proxy.as_ref()?.hosts;
        if hosts.is_empty() {
            return Some(service.as_declared(self.environment.as_ref()).internal());
        }
        let named = hosts.iter().filter(|host| *host != "*");
        named.min_by_key(|host| host.starts_with('*')).map(|host| host.replace('*', "www"))
    }

    /// The same with no value of a secret.
    pub fn blanked(&self) -> Self {
        let mut template = self.clone();
        template.secrets.values_mut().for_each(|value| *value = Secret::new(""));
        let passwords = template.passwords_mut().into_iter().flat_map(|it| it.values_mut());
        passwords.for_each(|value| *value = Secret::new(""));
        template
    }

    /// A name for it that no secret has a part in.
    pub fn fingerprint(&self) -> Revision {
        let mut template = self.blanked();
        if let Some(Tls { source: CertificateSource::Own(own), .. }) =
            template.proxy.as_mut().and_then(|it| it.tls.as_mut())
        {
            own.key = Secret::new("");
        }
        Revision::of_content(&serde_json::to_vec(&template).unwrap_or_default())
    }

    /// A port of the host that a replica holds, so that no second one can run beside it.
    pub fn fixed_port(&self) -> Option<u16> {
        self.ports.iter().find_map(|port| port.host)
    }

    /// The TCP ports that it needs of a host, each with the key that chooses it.
    pub fn listeners(&self, host: &crate::Host) -> Vec<(Listen, &'static str)> {
        let mut all = Vec::new();
        if let Some(proxy) = &self.proxy {
            let listen = proxy.listen.unwrap_or(Listen::default_on(host));
            all.extend((!proxy.hosts.is_empty()).then_some((listen, "proxy.listen")));
            if let Some(tls) = &proxy.tls {
                let port = tls.port.unwrap_or(Tls::default_port_on(host));
                all.push((Listen { port, ..listen }, "proxy.tls.port"));
            }
            all.extend(proxy.handling.metrics.map(|it| (it, "proxy.metrics")));
        }
        for published in self.ports.iter().filter(|it| it.protocol == Protocol::Tcp) {
            let address = Some(published.address).filter(|it| !it.is_unspecified());
            all.extend(published.host.map(|port| (Listen { address, port }, "ports")));
        }
        all
    }

    /// Whether no second copy may run beside the first, so that the old one must stop first.
    pub fn runs_once(&self, service: &ServiceName) -> bool {
        service.is_accessory() || self.must_be_alone()
    }

    /// Whether nothing ties its replicas to their hosts.
    pub fn can_move(&self) -> bool {
        self.duty == WorkloadKind::Replicated
            && self.fixed_port().is_none()
            && self.with_containers().flat_map(|it| &it.mounts).all(Mount::is_portable)
    }

    /// The part of [`Self::runs_once`] that does not depend on the name.
    pub(crate) fn must_be_alone(&self) -> bool {
        self.duty == WorkloadKind::Singleton || self.fixed_port().is_some()
    }

    /// How long a new replica must stay ready to pass the gate, with or without a check.
    pub fn proving_time(&self) -> Duration {
        match self.health.check {
            Some(_) => self.min_ready,
            None => self.min_ready.max(Self::MIN_UPTIME),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    /// A container, on either [`Engine`](crate::Engine).
    Docker,
    Process,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Thousandths of a core.
    pub millicpus: Option<u32>,
    pub memory_bytes: Option<u64>,
}
