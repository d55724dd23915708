//! `logs --proxy` and `events`: merge the recent lines of all hosts by time, and follow new ones.

use cutover_protocol::access;
use cutover_protocol::agent::{AccessLog, Events, Method, Since, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::status::Event;
use cutover_spec::Selector;
use jiff::Timestamp;

use crate::agent_client::AgentClient;
use crate::{Error, HostFailure, OnHost, Partial, SshBackend};
use cutover_backend::not_deployed;

/// Fails unless one of the hosts has a service of the selector.
pub(super) async fn check_deployed<'a>(
    clients: impl Iterator<Item = &'a AgentClient>,
    selector: &Selector,
) -> Result<(), Error> {
    let ask = clients.map(|client| client.ask(Status { selector: selector.clone() }));
    let statuses = Partial::of(ask).await.whole()?;
    statuses.iter().flatten().next().ok_or_else(|| not_deployed(selector))?;
    Ok(())
}

pub struct Tail<T> {
    pub recent: Partial<OnHost<T>>,
    selector: Selector,
    /// Each host, with its own time up to which `recent` goes.
    sources: Vec<(AgentClient, Timestamp)>,
}

impl<T> Tail<T> {
    async fn open<M>(
        backend: &SshBackend,
        selector: &Selector,
        method: impl Fn() -> M,
        time: fn(&T) -> Timestamp,
    ) -> Result<Self, Error>
    where
        M: Method<Item = T, Reply = Timestamp>,
    {
        let Partial { answers: clients, mut failures } = backend.connect(Access::Look).await?;
        let read = async |client: AgentClient| {
            let mut lines = Vec::new();
            let until = client.stream(method(), |line| lines.push(line)).await?;
            Ok((client.tag(lines), (client, until)))
        };
        let read = Partial::of(clients.into_iter().map(read)).await;
        failures.extend(read.failures);
        let (lines, sources): (Vec<_>, _) = read.answers.into_iter().unzip();
        let mut answers: Vec<_> = lines.into_iter().flatten().collect();
        answers.sort_by_key(|line| time(&line.value));
        Ok(Self { recent: Partial { answers, failures }, selector: selector.clone(), sources })
    }

    /// Fails if there are no lines because the service is not deployed.
    async fn unless_not_deployed(self) -> Result<Self, Error> {
        if self.recent.answers.is_empty() && self.recent.failures.is_empty() {
            check_deployed(self.sources.iter().map(|(client, _)| client), &self.selector).await?;
        }
        Ok(self)
    }

    /// Hands on each new line, and the loss of each host, until no host is left.
    async fn follow_with<M: Method<Item = T>>(
        &self,
        method: impl Fn(Timestamp) -> M,
        each: impl Fn(Result<OnHost<T>, &HostFailure>),
    ) -> Error {
        let follow = async |(client, after): &(AgentClient, Timestamp)| {
            let ended = client
                .stream(method(*after), |value| {
                    each(Ok(OnHost { host: client.host().clone(), value }))
                })
                .await;
            ended.inspect_err(|failure| each(Err(failure)))
        };
        let failures = [
            self.recent.failures.clone(),
            Partial::of(self.sources.iter().map(follow)).await.failures,
        ]
        .concat();
        if failures.is_empty() { not_deployed(&self.selector).into() } else { failures.into() }
    }
}

impl Tail<access::AccessRecord> {
    pub async fn of_requests(
        backend: &SshBackend,
        selector: &Selector,
        tail: u32,
    ) -> Result<Self, Error> {
        let method = || AccessLog { selector: selector.clone(), tail, follow_after: None };
        Self::open(backend, selector, method, |line| line.time).await?.unless_not_deployed().await
    }

    pub async fn follow(
        &self,
        each: impl Fn(Result<OnHost<access::AccessRecord>, &HostFailure>),
    ) -> Error {
        let method = |after| AccessLog {
            selector: self.selector.clone(),
            tail: 0,
            follow_after: Some(after),
        };
        self.follow_with(method, each).await
    }
}

impl Tail<Event> {
    pub async fn of_events(
        backend: &SshBackend,
        selector: &Selector,
        since: Option<Since>,
        tail: u32,
    ) -> Result<Self, Error> {
        Self::open(
            backend,
            selector,
            || Events { selector: selector.clone(), since, tail, follow: false },
            |event| event.time,
        )
        .await
    }

    pub async fn follow(&self, each: impl Fn(Result<OnHost<Event>, &HostFailure>)) -> Error {
        let method = |after| Events {
            selector: self.selector.clone(),
            since: Some(Since::Time(after)),
            tail: u32::MAX,
            follow: true,
        };
        self.follow_with(method, each).await
    }
}
