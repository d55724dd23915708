//! The hosts of one command, connected.

use std::collections::BTreeSet;
use std::time::Duration;

use cutover_spec::{Host, RuntimeKind, Selector, ServiceName, Ssh};
use cutover_wire::agent::Status;
use cutover_wire::bridge::{Access, Errand};
use cutover_wire::{Code, Failure};
use futures_util::future::join_all;
use serde::Serialize;

use crate::connect::Connector;
use crate::error::listed;
use crate::link::Link;
use crate::{Error, Event, HostFailure, Sink};

/// Which hosts a command works on, and how.
#[derive(Clone)]
pub struct Reach {
    pub hosts: Vec<Host>,
    pub ssh: Ssh,
    pub runtime: RuntimeKind,
    /// How long to wait for another holder of a lock.
    pub wait_lock: Duration,
    pub sink: Sink,
}

#[derive(Debug, Clone, Serialize)]
pub struct OnHost<T> {
    pub host: Host,
    #[serde(flatten)]
    pub value: T,
}

/// What the hosts that answered said, and why the others did not.
#[derive(Debug)]
pub struct Partial<T> {
    pub answers: Vec<T>,
    pub failures: Vec<HostFailure>,
}

impl<T> FromIterator<Result<T, HostFailure>> for Partial<T> {
    fn from_iter<I: IntoIterator<Item = Result<T, HostFailure>>>(results: I) -> Self {
        let mut partial = Self { answers: Vec::new(), failures: Vec::new() };
        for result in results {
            match result {
                Ok(answer) => partial.answers.push(answer),
                Err(failure) => partial.failures.push(failure),
            }
        }
        partial
    }
}

impl<T> Partial<T> {
    /// Runs all to their end, side by side.
    pub(crate) async fn of(
        calls: impl IntoIterator<Item = impl Future<Output = Result<T, HostFailure>>>,
    ) -> Self {
        join_all(calls).await.into_iter().collect()
    }

    pub(crate) fn whole(self) -> Result<Vec<T>, Error> {
        if self.failures.is_empty() { Ok(self.answers) } else { Err(self.failures.into()) }
    }
}

impl Reach {
    /// Connects to all hosts. A host where nothing is installed has no link, and no failure.
    pub(crate) async fn connect(&self, access: Access) -> Result<Partial<Link>, Error> {
        let connector = Connector::new(
            self.ssh.clone(),
            Errand { access, runtime: self.runtime },
            &self.hosts,
        )?;
        let open = |host: &Host| {
            let (host, connector) = (host.clone(), &connector);
            async move {
                match connector
                    .open(&host, |progress| (self.sink)(Event::Host(host.clone(), progress)))
                    .await
                {
                    Ok(connection) => {
                        connection.map(|it| Ok(Link::new(host, it, self.sink.clone())))
                    }
                    Err(failure) => Some(Err(HostFailure::new(&host, failure))),
                }
            }
        };
        Ok(join_all(self.hosts.iter().map(open)).await.into_iter().flatten().collect())
    }

    /// Connects to all hosts, and finds the one service that a selector means. It must be on each.
    pub(crate) async fn connect_to_service(
        &self,
        selector: &Selector,
    ) -> Result<(Vec<Link>, ServiceName), Error> {
        let links = self.connect(Access::Change).await?.whole()?;
        let service = match selector.to_string().parse() {
            Ok(name) => name,
            Err(_) => the_only(selector, selected(&links, selector).await?)?,
        };
        let bare = self.hosts.iter().filter(|host| links.iter().all(|link| link.host != **host));
        let failures: Vec<_> =
            bare.map(|host| HostFailure::new(host, not_deployed(&service))).collect();
        if failures.is_empty() { Ok((links, service)) } else { Err(failures.into()) }
    }
}

pub(crate) fn not_deployed(service: impl std::fmt::Display) -> Failure {
    Failure::new(Code::NotDeployed, format!("{service} is not deployed"))
        .hint("run `cutover deploy` first, or name the hosts that have it with `--limit`")
}

/// The services that a selector means on any of the hosts.
pub(crate) async fn selected(
    links: &[Link],
    selector: &Selector,
) -> Result<BTreeSet<ServiceName>, Error> {
    let statuses =
        Partial::of(links.iter().map(|link| link.ask(Status { selector: selector.clone() }))).await;
    Ok(statuses.whole()?.into_iter().flatten().map(|status| status.service).collect())
}

fn the_only(
    selector: &Selector,
    mut services: BTreeSet<ServiceName>,
) -> Result<ServiceName, Failure> {
    if services.len() > 1 {
        return Err(Failure::new(
            Code::Usage,
            format!("`{selector}` matches {}", listed(&services)),
        )
        .hint("name one of them"));
    }
    services.pop_first().ok_or_else(|| not_deployed(format!("`{selector}`")))
}
