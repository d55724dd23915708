//! Keeps a migration, an `exec` step of `before_deploy`, from running on two hosts at once.

use cutover_protocol::agent::Lock;
use cutover_protocol::bridge::Access;
use cutover_protocol::status::{Action, Intent};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Hook, Host, Service, Step, StepAction};
use futures_util::future::join_all;

use super::connections::{resolve, targets};
use super::lock_token::identify;
use crate::agent_client::AgentClient;
use crate::{Error, HostFailure, Partial, SshBackend};

pub fn is_migration(hook: Hook, step: &Step) -> bool {
    hook == Hook::BeforeDeploy && matches!(step.action, StepAction::Exec(_))
}

/// Connects to the file's hosts that the command leaves out, if the file has migrations. Fails where
/// the host that usually runs them does not answer.
pub async fn reach_other_hosts(
    file: &Service,
    lost: &[HostFailure],
    access: Access,
    backend: &SshBackend,
) -> Result<Vec<AgentClient>, Error> {
    let migrations: Vec<_> =
        file.strategy.steps.all().filter(|(hook, step)| is_migration(*hook, step)).collect();
    if migrations.is_empty() {
        return Ok(Vec::new());
    }
    let is_left_out = |host: &&Host| !backend.hosts().contains(host);
    let left_out = backend.with(targets(file, file.hosts.iter().filter(is_left_out)));
    let Partial { answers: clients, failures } = left_out.connect(access).await?;

    let is_usual = |host: &Host| {
        let mut usual =
            migrations.iter().filter_map(|(_, step)| step.delegates.first().or(file.hosts.first()));
        usual.any(|usual| resolve(file, usual) == host)
    };
    let is_unseen = |failed: &&HostFailure| is_usual(&failed.host) && !backend.assumes_gone;
    if let Some(HostFailure { host, failure }) = failures.iter().chain(lost).find(is_unseen) {
        let message =
            format!("{host} runs the migrations, and it is not known whether one runs now");
        let hint = "fix that host; if it is off, or runs none, add `--assume-gone`";
        return Err(Failure::new(Code::StepFailed, message)
            .details([failure.message.clone()])
            .hint(hint)
            .into());
    }
    Ok(clients)
}

/// Leases the file's hosts that the command leaves out, which fails while one of them migrates.
pub async fn lock_other_hosts(
    file: &Service,
    intent: &Intent,
    lost: &[HostFailure],
    backend: &SshBackend,
) -> Result<Vec<AgentClient>, Error> {
    if intent.action != Action::Deploy {
        return Ok(Vec::new());
    }
    let clients = reach_other_hosts(file, lost, Access::Change, backend).await?;
    let holder = format!("{} (deploy to other hosts)", intent.user);
    let lock = || Lock {
        service: file.name.clone(),
        holder: holder.clone(),
        wait: backend.wait_lock,
        resumes: None,
    };
    join_all(clients.iter().map(|client| identify(client, "deploy"))).await;
    Partial::of(clients.iter().map(|client| client.run(lock(), None))).await.whole()?;
    Ok(clients)
}
