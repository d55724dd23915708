//! Observes and restarts optional sidecars. Their replica stays in the route meanwhile.

use std::sync::Arc;

use cutover_plan::Moment;
use cutover_runtime::{Instance, InstanceState, Launch};
use cutover_spec::ReplicaName;

use crate::service::{Controller, Service};
use crate::state::{ServiceState, SidecarChange, TrackedReplica, Transition};
use crate::telemetry::events::EventKind;

/// Those of a replica that does not run are started with it.
pub fn observe(service: &Service, state: &mut ServiceState, instance: &Instance) {
    if !matches!(instance.state, InstanceState::Running { .. }) {
        return;
    }
    for seen in &instance.optional_sidecars {
        let Some(replica) = state.replicas.get(&instance.name) else { return };
        let Some(policy) = state.release_of(replica).map(|own| own.template.restart) else {
            return;
        };
        if let Some(exit) = seen.exit
            && replica.history.sidecars.is_new_exit(seen)
        {
            let message = format!("this sidecar {exit}; its replica runs on");
            service.events.note(EventKind::Exited, Some(&seen.container), message);
        }
        let change = SidecarChange::Seen(seen, policy);
        state
            .replicas
            .apply(&instance.name, Transition::Sidecar(&seen.container, change, service.now()));
    }
}

/// Starts those whose back-off has passed, and gives the time at which the next one's will have.
pub fn restart_due(controller: &Arc<Controller>, state: &mut ServiceState) -> Option<Moment> {
    let (service, mut due, mut later) = (&controller.service, Vec::new(), Vec::new());
    let now = service.now();
    for replica in state.replicas.iter().filter(|replica| replica.keeps_running()) {
        let Some(release) = state.release_of(replica) else { continue };
        for (container, sidecar) in replica.history.sidecars.iter() {
            match sidecar.restart_at() {
                Some(at) if at <= now => {
                    let (name, index) = (replica.planned.name.clone(), replica.planned.index);
                    let launch = release.launch(&state.name, name, index);
                    due.push((launch, container.clone(), sidecar.run.is_some()));
                }
                at => later.extend(at),
            }
        }
    }
    for (launch, container, exists) in due {
        service.events.note(EventKind::Restarted, Some(&container), "this sidecar was not running");
        let starting = Transition::Sidecar(&container, SidecarChange::Starting, now);
        state.replicas.apply(&launch.name, starting);
        tokio::spawn(restart(controller.clone(), launch, container, exists));
    }
    later.into_iter().min()
}

async fn restart(
    controller: Arc<Controller>,
    launch: Launch,
    container: ReplicaName,
    exists: bool,
) {
    let (service, replica) = (&controller.service, &launch.name);
    let runtime = &service.deps.runtime;
    let is_wanted =
        || service.state().replicas.get(replica).is_some_and(TrackedReplica::keeps_running);
    let start = async {
        if !is_wanted() {
            return Ok(false);
        }
        if exists {
            runtime.start(&container).await?;
        } else {
            // This creates only the containers that the replica lacks.
            runtime.create(&launch).await?;
        }
        Ok(true)
    };
    let why = match controller.mounts.start(&launch, start).await {
        Ok(true) => None,
        Ok(false) => Some("its replica was not running".to_owned()),
        Err(failure) => {
            let message = service.state().redactor().apply(failure.message);
            service.events.note(EventKind::Exited, Some(&container), &message);
            Some(message)
        }
    };
    // A stop of the replica may have come to this container before its start did.
    if why.is_none() && !is_wanted() {
        runtime.interrupt(&container, launch.template.stop).await.ok();
    }
    let ended = Transition::Sidecar(&container, SidecarChange::StartEnded(why), service.now());
    service.update_replica(replica, ended);
    service.inspect([replica.clone()]);
}
