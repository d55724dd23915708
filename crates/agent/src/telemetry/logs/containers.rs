//! Lists the containers of a service whose output is collected.

use cutover_logs::Source;
use cutover_plan::Moment;
use cutover_spec::{Check, ReplicaName, ReplicaSpec};
use jiff::Timestamp;

use crate::state::{ServiceState, Trigger};

#[derive(Clone, PartialEq)]
pub struct Container {
    pub source: Source,
    /// The replica or job that it is removed with.
    pub owner: ReplicaName,
    pub probed_paths: Vec<String>,
    /// Changes whenever it may have been started.
    pub start: (Option<Timestamp>, Option<Moment>),
    pub may_run: bool,
}

/// A sidecar may pass a probe on to the app, or the other way round, so all share one list.
fn probed_paths(template: &ReplicaSpec) -> Vec<String> {
    let mut paths = Vec::new();
    for check in template.containers().flat_map(|container| container.health.checks()) {
        if let Check::Http { path, .. } = check
            && !paths.contains(path)
        {
            paths.push(path.clone());
        }
    }
    paths
}

/// Leaves out those of a revision that is not stored, whose secrets could not be masked.
pub fn of(state: &ServiceState) -> Vec<Container> {
    let mut all = Vec::new();
    for replica in state.replicas.iter() {
        let Some(release) = state.release_of(replica) else { continue };
        let (planned, history) = (&replica.planned, &replica.history);
        let runs = history.run.is_some() && !planned.has_exited();
        let container = |name: ReplicaName, may_run: bool| Container {
            source: Source { name, revision: release.revision.clone(), index: Some(planned.index) },
            owner: planned.name.clone(),
            probed_paths: probed_paths(&release.template),
            start: (history.run, history.launched),
            may_run,
        };
        all.push(container(planned.name.clone(), runs));
        for sidecar in &release.template.sidecars {
            let mut own = container(sidecar.name_in(&planned.name), runs);
            // An optional one starts again while its replica runs on.
            if let Some(optional) = history.sidecars.get(&own.source.name) {
                own.start.0 = optional.run;
            }
            all.push(own);
        }
        for init in &release.template.init {
            all.push(container(init.name_in(&planned.name), replica.is_busy));
        }
    }
    // What `cutover run` prints and what a step registers is data, and may be a secret. A deploy's
    // steps are left out too, since only the CLI has all the secrets that their output is masked with.
    let runs = [state.record.jobs.last_of_task(), state.record.jobs.last(Trigger::Schedule)];
    for run in runs.into_iter().flatten().filter(|run| !run.is_registered) {
        let (name, revision) = (run.container(&state.name), run.release.revision.clone());
        all.push(Container {
            owner: name.clone(),
            source: Source { name, revision, index: None },
            probed_paths: Vec::new(),
            start: (Some(run.started), None),
            may_run: run.is_running(),
        });
    }
    all
}
