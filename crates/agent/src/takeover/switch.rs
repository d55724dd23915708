//! Stops Compose's containers before the first member starts, and starts them again unless all go live.
//!
//! The two sets have the same data, so they never run at once. The switch is on disk before anything
//! stops, and Compose's containers lose their restart policy, so that holds through a power cut too.

use std::collections::BTreeMap;
use std::time::Duration;

use cutover_protocol::agent::{Delete, LeaseSubject};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::{ComposeContainer, ForeignContainers, ProgressSink};
use cutover_spec::{Group, ServiceName};
use cutover_state::store;
use futures_util::future::{join_all, try_join_all};

use crate::agent::Agent;
use crate::rollout::abort::end_lease;
use crate::rollout::prepare::next_generation;
use crate::service::{self, Controller, Service, Services};
use crate::state::{GroupRecord, Switch};
use crate::telemetry::events::EventKind;

/// A step has a time limit of its own, and this is the longest that a file can give it.
const LONGEST_STEP: Duration = Duration::from_secs(24 * 3600);

/// The takeovers that commands have prepared, and not yet finished.
#[derive(Default)]
pub struct Takeovers {
    /// It is held while a member claims its data, and while containers stop or start.
    pub(super) switches: tokio::sync::Mutex<BTreeMap<Group, Switch>>,
}

fn running_names(containers: &[ComposeContainer]) -> Vec<String> {
    let running = containers.iter().filter(|container| container.is_running);
    running.map(|container| container.name.clone()).collect()
}

/// All members are prepared before any starts, so the first replica, step or task stops the whole project.
pub async fn stop_compose(service: &Service, report: ProgressSink<'_>) -> Result<(), Failure> {
    let (name, deps) = (&service.name, &service.deps);
    let switches = deps.takeovers.switches.lock().await;
    let (Some(switch), Some(foreign)) = (switches.get(&name.group), deps.runtime.foreign()) else {
        return Ok(());
    };
    let record = GroupRecord::read(deps, &name.group)?;
    check_has_all_data(service, &record)?;
    let mut running = foreign.compose_containers().await?;
    running.retain(|container| container.is_in(&name.group) && container.is_running);
    if let Some(other) = running.iter().find(|container| !switch.has(container)) {
        return Err(other.not_replaced());
    }
    if switch.containers.is_empty() || (running.is_empty() && record.switch.is_some()) {
        return Ok(());
    }
    // An earlier switch that could not be undone has the containers as they first were.
    let Switch { members, containers } = switch.clone();
    let add = move |record: &mut GroupRecord| {
        let stored = record.switch.get_or_insert_default();
        stored.members.extend(members);
        stored.add_containers(&containers);
    };
    GroupRecord::change(deps, &name.group, add).await?;
    if !running.is_empty() {
        let containers = running_names(&running);
        let message = format!("takeover: stopping {}", containers.join(", "));
        service.events.note(EventKind::Change, None, message);
        report(Progress::ComposeStopping { containers });
    }
    disable_all(foreign, switch).await
}

async fn disable_all(foreign: &dyn ForeignContainers, switch: &Switch) -> Result<(), Failure> {
    for wave in switch.stop_order() {
        try_join_all(wave.into_iter().map(|container| foreign.disable(container))).await?;
    }
    Ok(())
}

/// A member that is new to the project may have been prepared before the one whose folder it shares.
fn check_has_all_data(service: &Service, record: &GroupRecord) -> Result<(), Failure> {
    let pending = service.state().rollout.pending().map(|own| own.release.template.clone());
    let Some(prepared) = pending else { return Ok(()) };
    let mut adopted = prepared.clone();
    record.redirects.apply(&service.name, &mut adopted);
    if adopted == prepared {
        return Ok(());
    }
    let message = format!("{} shares data that was found after it was prepared", service.name);
    Err(Failure::new(Code::VolumeMismatch, message).hint("run the command again"))
}

/// Ends the takeover that this member is in, if any, and says whether it was undone. The caller holds
/// the leases of all its members.
pub async fn finish(
    services: &Services,
    member: &ServiceName,
    report: ProgressSink<'_>,
) -> Result<bool, Failure> {
    let mut switches = services.deps.takeovers.switches.lock().await;
    if !switches.get(&member.group).is_some_and(|switch| switch.members.contains(member)) {
        return Ok(false);
    }
    // It is forgotten last, since this call ends with its connection, which then makes it again.
    let finished = finish_switch(services, &member.group, report).await;
    switches.remove(&member.group);
    if let Err(failure) = &finished {
        note_failure(services, failure);
    }
    finished
}

async fn finish_switch(
    services: &Services,
    group: &Group,
    report: ProgressSink<'_>,
) -> Result<bool, Failure> {
    let deps = &services.deps;
    let record = GroupRecord::read(deps, group)?;
    let end = |record: &mut GroupRecord| record.switch = None;
    let (Some(switch), Some(foreign)) = (record.switch, deps.runtime.foreign()) else {
        return Ok(false);
    };
    let members: Vec<_> = switch.members.iter().map(|name| services.controller(name)).collect();
    join_all(members.iter().map(|member| member.service.transaction_ended())).await;
    let containers = running_names(&switch.containers);
    if members.iter().all(|member| member.service.state().record.current().is_some()) {
        GroupRecord::change(deps, group, end).await?;
        report(Progress::ComposeReplaced { containers });
        return Ok(false);
    }
    for member in &members {
        end_lease(&member.service);
        member.hooks.cancel_step().await;
        member.hooks.admit(None, LONGEST_STEP, report).await?;
    }
    try_join_all(members.iter().map(|member| remove(member, services))).await?;
    // The engine goes on with a stop whose call has ended, and would undo a start.
    disable_all(foreign, &switch).await.ok();
    let mut failures = Vec::new();
    for wave in switch.stop_order().into_iter().rev() {
        let restored = join_all(wave.into_iter().map(|container| foreign.restore(container))).await;
        failures.extend(restored.into_iter().filter_map(Result::err));
    }
    if let Some(failure) = failures.into_iter().next() {
        return Err(failure.hint("start the project with `docker compose up -d --force-recreate`"));
    }
    GroupRecord::change(deps, group, end).await?;
    let message = format!("takeover of {group} undone: started {}", containers.join(", "));
    deps.events.note(EventKind::Change, None, message);
    report(Progress::ComposeRestored { containers });
    Ok(true)
}

fn note_failure(services: &Services, failure: &Failure) {
    let message = format!("a takeover could not be ended: {failure}");
    services.deps.events.note(EventKind::Change, None, message);
}

/// Returns once nothing of the member runs or listens. Its data stays.
async fn remove(member: &Controller, services: &Services) -> Result<(), Failure> {
    let (generation, _) = next_generation(&member.service)?;
    service::delete(member, &Delete { generation, volumes: false }, services, &|_| ()).await
}

/// Ends the takeovers that were under way when the last agent ended.
pub async fn finish_interrupted(agent: &Agent) {
    let deps = &agent.services.deps;
    let finish = async |group: Group| {
        let Some(switch) = GroupRecord::read(deps, &group)?.switch else { return Ok(false) };
        let mut leases = Vec::new();
        for name in &switch.members {
            let (subject, service) =
                (LeaseSubject::Service(name.clone()), agent.services.get(name));
            let holder = "the end of an interrupted takeover";
            let lease =
                agent.leases.acquire(&subject, Some(service), holder, Duration::ZERO, &|_| ());
            leases.push(lease.await?);
        }
        let _guard = deps.takeovers.switches.lock().await;
        finish_switch(&agent.services, &group, &|_| ()).await
    };
    let stored = store::list(&deps.home.groups()).unwrap_or_default();
    for result in
        join_all(stored.iter().filter_map(|(name, _)| name.parse().ok()).map(finish)).await
    {
        if let Err(failure) = result {
            note_failure(&agent.services, &failure);
        }
    }
}
