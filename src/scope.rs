//! What a command works on: the file, the hosts and the services.

use std::path::Path;
use std::time::Duration;

use cutover_fleet::Reach;
use cutover_spec::{Host, ImageRef, Loaded, Purpose, RuntimeKind, Selector, Service};
use cutover_wire::{Code, Failure};

use crate::arguments::{Options, Selection};
use crate::output::{Failed, Output, listed};

const DEFAULT_FILE: &str = "deploy.yml";

impl Options {
    pub fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    pub fn load(&self, purpose: Purpose, image: Option<ImageRef>) -> Result<Loaded, Failed> {
        Ok(cutover_spec::load(
            self.path(),
            &cutover_spec::Options { image, hosts: self.hosts.clone(), purpose },
        )?)
    }

    pub fn reach(
        &self,
        file: Option<&Service>,
        wait_lock: Duration,
        output: &Output,
    ) -> Result<Reach, Failed> {
        let hosts = file.map(|service| &service.hosts).or(self.hosts.as_ref());
        Ok(Reach {
            hosts: narrow(hosts.map_or(&[], Vec::as_slice), &self.limit)?,
            ssh: file.map(|service| service.ssh.clone()).unwrap_or_default(),
            runtime: file.map_or(RuntimeKind::Docker, |service| service.template.runtime),
            wait_lock,
            sink: output.sink(),
        })
    }
}

/// For a command on what is deployed already. With `--hosts` it needs no file.
pub struct Scope {
    pub file: Option<Service>,
    pub reach: Reach,
}

impl Scope {
    pub fn new(options: &Options, wait_lock: Duration, output: &Output) -> Result<Self, Failed> {
        let has_file = options.hosts.is_none() || options.file.is_some() || options.path().exists();
        let file = has_file
            .then(|| options.load(Purpose::Address, None))
            .transpose()?
            .map(|loaded| loaded.service);
        Ok(Self { reach: options.reach(file.as_ref(), wait_lock, output)?, file })
    }

    fn named(&self, selection: Selection) -> Option<Selector> {
        selection
            .selector
            .or_else(|| self.file.as_ref().map(|service| Selector::from(&service.name)))
    }

    /// The services to look at: without a file or a selector, all.
    pub fn to_look_at(&self, selection: Selection) -> Selector {
        self.named(selection).unwrap_or_else(|| Selector::new("*"))
    }

    /// The services to change, which are never guessed.
    pub fn to_change(&self, selection: Selection) -> Result<Selector, Failure> {
        self.named(selection).ok_or_else(|| {
            Failure::new(Code::Usage, "no service is named")
                .hint("give a selector, such as `hello`, or a file with `-f`")
        })
    }
}

fn narrow(hosts: &[Host], limit: &[String]) -> Result<Vec<Host>, Failure> {
    let means =
        |word: &String, host: &Host| word.trim() == host.name() || word.trim() == host.to_string();
    if let Some(unknown) = limit.iter().find(|word| !hosts.iter().any(|host| means(word, host))) {
        return Err(Failure::new(
            Code::Usage,
            format!("--limit names `{unknown}`, which is not one of the hosts"),
        )
        .hint(format!("the hosts are {}", listed(hosts))));
    }
    Ok(hosts
        .iter()
        .filter(|host| limit.is_empty() || limit.iter().any(|word| means(word, host)))
        .cloned()
        .collect())
}
