//! Works out what a command acts on: the backend (SSH hosts or Kubernetes) and the services.

use std::time::Duration;

use cutover_backend::Backend;
use cutover_fleet::{SshBackend, Target};
use cutover_kubernetes::{Cluster, only_on_hosts};
use cutover_protocol::agent::NameClaim;
use cutover_protocol::{Code, Failure};
use cutover_spec::{File, Host, Purpose, RuntimeKind, Selector, Service, Ssh};

use crate::arguments::{Options, Selection};
use crate::load;
use crate::output::{CommandError, Output, listed};

/// How a command treats others.
#[derive(Clone, Copy, Default)]
pub struct BackendOptions {
    pub wait_lock: Duration,
    /// A host that does not answer is taken to run nothing.
    pub assumes_gone: bool,
    /// A member may start with empty volumes where it had data.
    pub allows_empty: bool,
}

impl From<Duration> for BackendOptions {
    fn from(wait_lock: Duration) -> Self {
        Self { wait_lock, ..Self::default() }
    }
}

impl Options {
    /// Where these services run. No command but this asks which kind of place that is.
    pub fn backend<'a>(
        &self,
        services: impl IntoIterator<Item = &'a Service>,
        BackendOptions { wait_lock, assumes_gone, allows_empty }: BackendOptions,
        output: &Output,
    ) -> Result<Box<dyn Backend>, Failure> {
        let services: Vec<_> = services.into_iter().collect();
        match services.first().and_then(|it| it.kubernetes.clone()) {
            Some(_) if !self.limit.is_empty() => Err(only_on_hosts("`--limit`")),
            Some(cluster) => {
                Ok(Box::new(Cluster::new(cluster, wait_lock, allows_empty, output.sink())))
            }
            None => {
                let backend = self.ssh_backend(services, wait_lock, output)?;
                Ok(Box::new(SshBackend { assumes_gone, allows_empty, ..backend }))
            }
        }
    }

    /// The hosts of these services, or where there are none, those of `--hosts`.
    pub fn ssh_backend<'a>(
        &self,
        services: impl IntoIterator<Item = &'a Service>,
        wait_lock: Duration,
        output: &Output,
    ) -> Result<SshBackend, Failure> {
        let services: Vec<_> = services.into_iter().collect();
        if services.iter().any(|it| it.kubernetes.is_some()) {
            return Err(only_on_hosts(&format!("`cutover {}`", output.command)));
        }
        let mut targets = Target::of(services.iter().copied());
        if targets.is_empty() {
            let bare = |host: &Host| Target {
                host: host.clone(),
                ssh: Ssh::default(),
                runtime: RuntimeKind::Docker,
                engine: None,
                lowest_port: None,
            };
            targets.extend(self.hosts.iter().flatten().map(bare));
        }
        let means = |word: &String, target: &Target| {
            // Members of a group may each have an inventory of their own.
            let own = services.iter().filter(|it| target.serves(it)).map(|it| &it.ssh);
            own.chain([&target.ssh]).any(|ssh| ssh.is_called(&target.host, word.trim()))
        };
        if let Some(unknown) =
            self.limit.iter().find(|word| !targets.iter().any(|target| means(word, target)))
        {
            return Err(Failure::new(
                Code::Usage,
                format!("--limit names `{unknown}`, which matches none of the hosts"),
            )
            .hint(format!("the hosts are {}", listed(targets.iter().map(|target| &target.host)))));
        }
        let (targets, left_out): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| {
            self.limit.is_empty() || self.limit.iter().any(|word| means(word, target))
        });
        let claim = |service: &&Service| NameClaim {
            group: service.name.group.clone(),
            environment: service.template.environment.clone(),
        };
        Ok(SshBackend {
            targets,
            claim: services.first().map(claim),
            assumes_gone: false,
            allows_empty: false,
            left_out: left_out.into_iter().map(|target| target.host).collect(),
            absent: Vec::new(),
            overrides_hosts: self.hosts.is_some(),
            wait_lock,
            sink: output.sink(),
        })
    }
}

/// For a command on what is deployed already. With `--hosts` and no `-e` it needs no file.
pub struct Scope<T = Box<dyn Backend>> {
    file: Option<File>,
    pub backend: T,
}

impl Scope {
    pub fn new(
        options: &Options,
        backend_options: impl Into<BackendOptions>,
        output: &Output,
    ) -> Result<Self, CommandError> {
        Self::with(options, |services| options.backend(services, backend_options.into(), output))
    }
}

impl Scope<SshBackend> {
    /// For a command that no cluster has.
    pub fn of_hosts(
        options: &Options,
        wait_lock: Duration,
        output: &Output,
    ) -> Result<Self, CommandError> {
        Self::with(options, |services| options.ssh_backend(services, wait_lock, output))
    }
}

impl<T> Scope<T> {
    fn with(
        options: &Options,
        backend: impl FnOnce(Vec<&Service>) -> Result<T, Failure>,
    ) -> Result<Self, CommandError> {
        let has_file = options.hosts.is_none()
            || options.environment.is_some()
            || options.file.is_some()
            || options.path().exists();
        let file = has_file.then(|| options.load(Purpose::Address, None)).transpose()?;
        let mut services: Vec<_> = file.iter().flat_map(load::services).collect();
        if let Some(member) = &options.member {
            services.retain(|it| it.name == *member);
            if services.is_empty() {
                let message = format!("{} no longer describes {member}", options.path().display());
                return Err(Failure::new(Code::Usage, message).into());
            }
        }
        Ok(Self { backend: backend(services)?, file })
    }

    /// All that the file describes.
    pub fn services(&self) -> Vec<&Service> {
        self.file.iter().flat_map(load::services).collect()
    }

    /// That of the one service which the selector means, if the file describes it.
    pub fn file_of(&self, selector: &Selector) -> Option<&Service> {
        let mut meant = self.services().into_iter().filter(|it| selector.matches(&it.name));
        meant.next().filter(|_| meant.next().is_none())
    }

    /// None unless the file is one service's.
    pub fn service(&self) -> Option<&Service> {
        match &self.file {
            Some(File::Service(loaded)) => Some(&loaded.service),
            _ => None,
        }
    }

    /// With `-e`, no selector reaches beyond the environment.
    fn selector(&self, selection: Selection) -> Option<Selector> {
        let first = self.services().first().copied();
        Some(match first.and_then(|it| Some((&it.name.group, it.template.environment.as_ref()?))) {
            Some((group, environment)) => selection.selector?.confined(group, environment),
            None => selection.selector?,
        })
    }

    /// The services to look at: without a file or a selector, all.
    pub fn selector_to_read(&self, selection: Selection) -> Selector {
        self.selector(selection).unwrap_or_else(|| match &self.file {
            Some(File::Service(loaded)) => Selector::from(&loaded.service.name),
            Some(File::Group(loaded)) => Selector::of_group(&loaded.group.name),
            None => Selector::new("*"),
        })
    }

    /// The services to change, which are never guessed.
    pub fn selector_to_change(&self, selection: Selection) -> Result<Selector, Failure> {
        let within_group = |selector: Selector| match self.services().first() {
            Some(service) => selector.within(&service.name.group),
            None => selector,
        };
        self.selector(selection)
            .map(within_group)
            .or_else(|| self.service().map(|service| Selector::from(&service.name)))
            .ok_or_else(|| {
                Failure::new(Code::Usage, "no service is named")
                    .hint("give a selector, such as `hello`, or a service's file with `-f`")
            })
    }
}
