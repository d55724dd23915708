//! Asks all hosts for their status, and soon gives up on one that another has found to be down.

use std::time::Duration;

use cutover_protocol::agent::Status;
use cutover_protocol::bridge::Access;
use cutover_protocol::problem::ProblemKind;
use cutover_protocol::status::ServiceStatus;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::ssh::Connector;
use crate::{Error, HostFailure, OnHost, Partial, SshBackend, Target};

/// A host may be cut off from its peers alone, so it still gets this long.
const GRACE: Duration = Duration::from_secs(3);

/// A host that is only slow is waited for as long as in `status`, so this finds no more failures than that.
pub async fn quick_status(
    backend: &SshBackend,
    selector: &Selector,
) -> Result<Partial<OnHost<ServiceStatus>>, Error> {
    let connector = Connector::new(Access::Look, &backend.hosts())?;
    let (down, _) = watch::channel(Vec::new());
    let asked = backend.targets.iter().map(|target| {
        let answer = ask(backend, &connector, target, selector, &down);
        unless_down(&target.host, down.subscribe(), GRACE, answer)
    });
    let Partial { answers, failures } = Partial::of(asked).await;
    Ok(Partial { answers: answers.into_iter().flatten().collect(), failures })
}

/// Adds to `down` the hosts that this one misses.
async fn ask(
    backend: &SshBackend,
    connector: &Connector,
    target: &Target,
    selector: &Selector,
    down: &watch::Sender<Vec<Host>>,
) -> Result<Vec<OnHost<ServiceStatus>>, HostFailure> {
    let Some(client) = backend.open(connector, target).await.transpose()? else {
        return Ok(Vec::new());
    };
    let statuses = client.ask(Status { selector: selector.clone() }).await?;
    for problem in statuses.iter().flat_map(|status| &status.problems) {
        if problem.kind == ProblemKind::HostDown {
            down.send_modify(|hosts| hosts.extend(problem.evidence.hosts.iter().cloned()));
        }
    }
    Ok(client.tag(statuses))
}

async fn unless_down<T>(
    host: &Host,
    mut down: watch::Receiver<Vec<Host>>,
    grace: Duration,
    answer: impl Future<Output = Result<T, HostFailure>>,
) -> Result<T, HostFailure> {
    let given_up = async {
        down.wait_for(|hosts| hosts.iter().any(|other| other.is(host))).await.ok();
        sleep(grace).await;
    };
    tokio::select! {
        answer = answer => answer,
        () = given_up => {
            let failure = Failure::new(Code::SshUnreachable, "the host does not answer over SSH");
            Err(HostFailure::new(host, failure))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn only_a_host_that_is_reported_down_is_given_up() {
        let [slow, dead, reported] =
            ["root@h1", "root@h2", "deploy@h2"].map(|name| name.parse::<Host>().unwrap());
        let (down, _) = watch::channel(vec![reported]);
        let (given_up, heard) = tokio::sync::oneshot::channel();
        let ask_dead = async {
            let never = pending::<Result<(), HostFailure>>();
            let answer = unless_down(&dead, down.subscribe(), Duration::ZERO, never).await;
            given_up.send(answer.unwrap_err().failure.code).unwrap();
        };
        let after_that = async { Ok(heard.await.unwrap()) };
        let ask_slow = unless_down(&slow, down.subscribe(), Duration::ZERO, after_that);
        let (answer, ()) = tokio::join!(ask_slow, ask_dead);
        assert_eq!(answer.unwrap(), Code::SshUnreachable);
    }
}
