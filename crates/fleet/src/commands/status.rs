//! `status`, `stats` and `history`. A host that fails hides none of the others.

use cutover_protocol::agent::{History, Stats, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::status::{ServiceStatus, Usage};
use cutover_spec::{Selector, Service};

use crate::agent_client::AgentClient;
use crate::release::drift::differences;
use crate::{Error, HistoryRecord, HostFailure, OnHost, Partial, SshBackend};

/// Asks every host that has an agent, and lists all that they answer.
async fn gather<T>(
    backend: &SshBackend,
    ask: impl AsyncFn(&AgentClient) -> Result<Vec<T>, HostFailure>,
) -> Result<Partial<OnHost<T>>, Error> {
    let Partial { answers: clients, mut failures } = backend.connect(Access::Look).await?;
    let replies =
        Partial::of(clients.iter().map(async |client| Ok(client.tag(ask(client).await?)))).await;
    failures.extend(replies.failures);
    Ok(Partial { answers: replies.answers.into_iter().flatten().collect(), failures })
}

/// Each of `accessories` is compared with what runs under its name.
pub async fn status(
    backend: &SshBackend,
    selector: &Selector,
    accessories: &[Service],
) -> Result<Partial<OnHost<ServiceStatus>>, Error> {
    gather(backend, async |client| {
        let mut statuses = client.ask(Status { selector: selector.clone() }).await?;
        for status in &mut statuses {
            if let Some(file) = accessories.iter().find(|file| file.name == status.service) {
                status.differences = differences(client, file, &file.template).await?;
            }
        }
        Ok(statuses)
    })
    .await
}

pub async fn stats(
    backend: &SshBackend,
    selector: &Selector,
) -> Result<Partial<OnHost<Usage>>, Error> {
    gather(backend, async |client| client.ask(Stats { selector: selector.clone() }).await).await
}

/// Oldest first.
pub async fn history(
    backend: &SshBackend,
    selector: &Selector,
) -> Result<Partial<HistoryRecord>, Error> {
    let Partial { answers, failures } =
        gather(backend, async |client| client.ask(History { selector: selector.clone() }).await)
            .await?;
    Ok(Partial { answers: HistoryRecord::merge(answers), failures })
}
