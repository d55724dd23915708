//! Compares the stored files with memory at intervals, and writes again those that differ.

use std::path::PathBuf;
use std::time::Duration;

use cutover_plan::Condition;
use cutover_protocol::{Code, Failure};
use tokio::time::timeout;

use crate::agent::Agent;
use crate::locked;
use crate::service::Service;
use crate::state::Transition;
use crate::telemetry::events::EventKind;

const INTERVAL: Duration = Duration::from_secs(10);
/// So that `status` soon shows that a failure is over.
const INTERVAL_WHILE_FAILING: Duration = Duration::from_secs(1);

pub async fn check_files(agent: &Agent) {
    loop {
        // Without that folder the whole home has gone, and is made again first.
        let is_failing = agent.services.deps.home.runtime().exists() && check(agent).await;
        let pause = if is_failing { INTERVAL_WHILE_FAILING } else { INTERVAL };
        timeout(pause, agent.files_are_due.notified()).await.ok();
    }
}

/// Says whether anything fails.
async fn check(agent: &Agent) -> bool {
    let (deps, mirror) = (&agent.services.deps, agent.mirror.clone());
    let mut failures: Vec<(PathBuf, Failure)> = Vec::new();
    let mut outcomes = deps.disk.run(move || Ok(mirror.restore())).await.unwrap_or_else(|error| {
        failures.push((PathBuf::new(), error.into()));
        Vec::new()
    });
    outcomes.extend(deps.proxies.restore_files().await);
    for (path, outcome) in outcomes {
        match outcome {
            Ok(message) => deps.events.note(EventKind::Agent, None, message),
            Err(message) => failures.push((path, Failure::reported(Code::StateDamaged, message))),
        }
    }
    failures.extend(locked(&agent.home_failure).clone().map(|failure| (PathBuf::new(), failure)));

    let (records, mut is_failing) = (deps.home.services(), false);
    for service in agent.services.all() {
        let of_replicas = restore_replica_files(agent, &service).err();
        let record = &mut service.state().record;
        // Another service's record is no concern of this one.
        let found = (failures.iter())
            .find(|(path, _)| path.as_path() == record.path() || !path.starts_with(&records));
        record.set_repair_failure(found.map(|(_, failure)| failure.clone()).or(of_replicas));
        record.retry_write();
        is_failing |= record.disk_failure().is_some();
    }
    is_failing
}

/// An accessory is never replaced unasked, and sees its files from its next start.
fn restore_replica_files(agent: &Agent, service: &Service) -> Result<(), Failure> {
    let mut launches = Vec::new();
    let state = service.state();
    for replica in state.replicas.iter() {
        let planned = &replica.planned;
        let exists = planned.condition != Condition::Creating
            && !replica.is_busy
            && replica.history.start_failure.is_none();
        if exists && !state.replicas.is_leaving(&planned.name) {
            launches.extend(state.launch_of(replica));
        }
    }
    drop(state);
    for launch in launches {
        if agent.installation.restore_replica_files(&launch)? {
            let message = "its secrets or mounted files were removed, and are written again";
            service.events.note(EventKind::Agent, Some(&launch.name), message);
            if !launch.template.kind.is_accessory() {
                service.update_replica(&launch.name, Transition::ReplaceRequested);
            }
        }
    }
    Ok(())
}
