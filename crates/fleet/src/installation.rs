//! One installation of cutover on a host, and how to reach it.

use std::collections::BTreeSet;

use cutover_spec::{Engine, Host, RuntimeKind, Service, Ssh};

/// One installation of cutover, and the way to it.
#[derive(Debug, Clone)]
pub struct Target {
    pub host: Host,
    pub ssh: Ssh,
    pub runtime: RuntimeKind,
    pub engine: Option<Engine>,
    /// The lowest that its services listen on.
    pub lowest_port: Option<u16>,
}

impl Target {
    /// The installation on a host that the file's settings lead to.
    pub(crate) fn on(host: Host, file: &Service) -> Self {
        let (ssh, runtime) = (file.ssh.clone(), file.template.runtime);
        Self { host, ssh, runtime, engine: file.engine, lowest_port: None }
    }

    /// The targets of all these services, each once.
    pub fn of<'a>(services: impl IntoIterator<Item = &'a Service>) -> Vec<Self> {
        let mut targets: Vec<Self> = Vec::new();
        for service in services {
            let known: BTreeSet<_> = targets
                .iter()
                .filter(|target| target.serves(service))
                .map(|it| it.host.clone())
                .collect();
            let new = service.hosts.iter().filter(|host| !known.contains(host));
            targets.extend(new.map(|host| Self::on(host.clone(), service)));
            for target in targets.iter_mut().filter(|target| target.serves(service)) {
                let ports = service.template.listeners(&target.host).into_iter();
                target.lowest_port = ports.map(|it| it.0.port).chain(target.lowest_port).min();
                target.engine = target.engine.or(service.engine);
            }
        }
        targets
    }

    pub fn serves(&self, service: &Service) -> bool {
        self.runtime == service.template.runtime && service.hosts.contains(&self.host)
    }
}
