//! The commands that change nothing. A host that fails hides none of the others.

use std::cell::Cell;
use std::collections::BTreeSet;

use cutover_spec::{Host, Selector, Service, ServiceName};
use cutover_wire::agent::{self, Follow, History, Method, Status};
use cutover_wire::bridge::Access;
use cutover_wire::report::{Entry, LogLine, ServiceStatus};
use jiff::Timestamp;
use serde::Serialize;

use crate::link::Link;
use crate::{Error, Event, HostFailure, OnHost, Partial, Reach};

/// Asks every host that has an agent, and lists all that they answer.
async fn gather<M, T>(reach: &Reach, method: impl Fn() -> M) -> Result<Partial<OnHost<T>>, Error>
where
    M: Method<Item = (), Reply = Vec<T>>,
{
    let Partial { answers: links, mut failures } = reach.connect(Access::Look).await?;
    let replies = Partial::of(links.iter().map(|link| async {
        Ok(link
            .ask(method())
            .await?
            .into_iter()
            .map(|value| OnHost { host: link.host.clone(), value }))
    }));
    let replies = replies.await;
    failures.extend(replies.failures);
    Ok(Partial { answers: replies.answers.into_iter().flatten().collect(), failures })
}

pub async fn status(
    reach: &Reach,
    selector: &Selector,
) -> Result<Partial<OnHost<ServiceStatus>>, Error> {
    gather(reach, || Status { selector: selector.clone() }).await
}

/// The hosts that the service was deployed to, and that its file no longer lists.
pub fn left_behind<'a>(
    service: &Service,
    statuses: impl Iterator<Item = &'a ServiceStatus>,
) -> Option<Event> {
    let place = |host: &Host| match host {
        Host::Remote { name, port, .. } => {
            Some((name.clone(), port.or(service.ssh.port).unwrap_or(22)))
        }
        Host::Local => None,
    };
    let listed: BTreeSet<_> = service.hosts.iter().map(place).collect();
    let deployed_to = statuses
        .filter(|status| status.service == service.name)
        .flat_map(|status| &status.deployed_to);
    let hosts: BTreeSet<_> =
        deployed_to.filter(|host| !listed.contains(&place(host))).cloned().collect();
    (!hosts.is_empty()).then(|| Event::LeftBehind {
        service: service.name.clone(),
        hosts: hosts.into_iter().collect(),
    })
}

/// One command, with the hosts on which it ended the same way.
#[derive(Debug, Clone, Serialize)]
pub struct Record {
    pub service: ServiceName,
    #[serde(flatten)]
    pub entry: Entry,
    pub hosts: Vec<Host>,
}

/// Oldest first.
pub async fn history(reach: &Reach, selector: &Selector) -> Result<Partial<Record>, Error> {
    let Partial { mut answers, failures } =
        gather(reach, || History { selector: selector.clone() }).await?;
    answers.sort_by_key(|it| it.value.1.intent.time);
    let mut records: Vec<Record> = Vec::new();
    for OnHost { host, value: (service, entry) } in answers {
        let mut same_command =
            records.iter_mut().rev().take_while(|record| record.entry.intent == entry.intent);
        match same_command
            .find(|record| record.service == service && record.entry.outcome == entry.outcome)
        {
            Some(record) => record.hosts.push(host),
            None => records.push(Record { service, entry, hosts: vec![host] }),
        }
    }
    Ok(Partial { answers: records, failures })
}

/// The recent lines of all replicas, and the connections on which more can follow.
pub struct Logs {
    /// Merged by time.
    pub recent: Partial<OnHost<LogLine>>,
    /// Whether the selector means any service on any host.
    pub has_services: bool,
    selector: Selector,
    sources: Vec<(Link, Timestamp)>,
}

impl Logs {
    pub async fn open(reach: &Reach, selector: &Selector, tail: u32) -> Result<Self, Error> {
        let Partial { answers: links, mut failures } = reach.connect(Access::Look).await?;
        let has_services = &Cell::new(false);
        let read = |link: Link| async move {
            let mut lines = Vec::new();
            let keep = |value| lines.push(OnHost { host: link.host.clone(), value });
            let until = link.stream(agent::Logs { selector: selector.clone(), tail }, keep).await?;
            if !lines.is_empty()
                || !link.ask(Status { selector: selector.clone() }).await?.is_empty()
            {
                has_services.set(true);
            }
            Ok((lines, (link, until)))
        };
        let read = Partial::of(links.into_iter().map(read)).await;
        failures.extend(read.failures);
        let (lines, sources): (Vec<_>, _) = read.answers.into_iter().unzip();
        let mut answers: Vec<_> = lines.into_iter().flatten().collect();
        answers.sort_by_key(|line| line.value.time);
        Ok(Self {
            recent: Partial { answers, failures },
            has_services: has_services.get(),
            selector: selector.clone(),
            sources,
        })
    }

    /// Hands on each new line, and the loss of each host, until no host is left.
    pub async fn follow(
        &self,
        each: impl Fn(Result<OnHost<LogLine>, &HostFailure>),
    ) -> Vec<HostFailure> {
        let follow = async |(link, after): &(Link, Timestamp)| {
            let call = Follow { selector: self.selector.clone(), after: *after };
            let ended = link
                .stream(call, |value| each(Ok(OnHost { host: link.host.clone(), value })))
                .await;
            ended.inspect_err(|failure| each(Err(failure)))
        };
        Partial::of(self.sources.iter().map(follow)).await.failures
    }
}
