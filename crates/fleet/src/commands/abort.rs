//! `abort`: ends the steps and tasks that run, or else a scheduled run, or else a hold.

use cutover_backend::{Aborted, not_deployed, single_service};
use cutover_protocol::agent::{AbortRuns, AbortedRun, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::status::{Action, Intent, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::Selector;

use super::hold;
use crate::agent_client::AgentClient;
use crate::connect::selected;
use crate::{Error, HostFailure, OnHost, Operator, Partial, SshBackend};

/// A host that does not answer keeps no run on another from being ended.
pub async fn abort(
    backend: &SshBackend,
    operator: &Operator,
    selector: &Selector,
    member: Option<&Selector>,
) -> Result<Aborted, Error> {
    let Partial { answers: clients, mut failures } = backend.connect(Access::Change).await?;
    if !selector.is_glob() {
        let services = selected(&clients, selector).await?;
        if services.len() > 1 {
            single_service(selector, services)?;
        }
    }
    let intent = operator.intent(Action::Abort);
    let mut ended = end_runs(&clients, selector, &intent, false).await;
    if ended.answers.is_empty()
        && ended.failures.is_empty()
        && let Some(member) = member.filter(|member| !member.is_glob())
    {
        ended = end_runs(&clients, member, &intent, true).await;
    }
    failures.extend(ended.failures);
    let aborted = Aborted::of_runs(ended.answers);
    match (aborted.ended.is_empty(), failures.is_empty()) {
        (false, true) => Ok(aborted),
        (false, false) => {
            let ended = aborted.ended_lines().join(", ");
            let message = format!("{ended}, which may be half done; other hosts may still run one");
            Err(Error::mixed(message, failures))
        }
        (true, false) => Err(failures.into()),
        (true, true) => end_hold(&clients, selector, member, backend, operator).await,
    }
}

async fn end_runs(
    clients: &[AgentClient],
    selector: &Selector,
    intent: &Intent,
    is_scheduled: bool,
) -> Partial<OnHost<AbortedRun>> {
    let has_run = |status: &ServiceStatus| {
        if is_scheduled {
            status.last_run.as_ref().is_some_and(|run| run.starts_with("running since"))
        } else {
            status.running_step.is_some()
        }
    };
    let end = async |client: &AgentClient| -> Result<Vec<OnHost<AbortedRun>>, HostFailure> {
        let call = AbortRuns { selector: selector.clone(), intent: intent.clone(), is_scheduled };
        match client.ask(call).await {
            // That an older agent cannot end a run matters only where it has one.
            Err(failed) if failed.failure.code == Code::NewerVersion => {
                let statuses = client.ask(Status { selector: selector.clone() }).await?;
                if statuses.iter().any(has_run) { Err(failed) } else { Ok(Vec::new()) }
            }
            ended => Ok(client.tag(ended?)),
        }
    };
    let Partial { answers, failures } = Partial::of(clients.iter().map(end)).await;
    Partial { answers: answers.concat(), failures }
}

async fn end_hold(
    clients: &[AgentClient],
    selector: &Selector,
    member: Option<&Selector>,
    backend: &SshBackend,
    operator: &Operator,
) -> Result<Aborted, Error> {
    if clients.is_empty() {
        return Err(not_deployed(selector).into());
    }
    if let Some(member) = member {
        let service = single_service(member, selected(clients, member).await?)?;
        return hold::discard(clients, service, backend, operator).await;
    }
    let asked = clients.iter().map(|client| client.ask(Status { selector: selector.clone() }));
    let statuses = Partial::of(asked).await.whole()?;
    let Some(held) = statuses.iter().flatten().find(|status| status.hold.is_some()) else {
        return Ok(Aborted::default());
    };
    let failure = Failure::new(Code::Usage, "this command needs one service to end a hold");
    Err(failure.hint(format!("name it: {} has a held revision", held.service)).into())
}
