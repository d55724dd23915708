//! Opens the console of an `exec`, a `run`, a backup or a restore.

use cutover_protocol::agent::OpenConsole;
use cutover_protocol::console::{Chunk, Data, Job};
use cutover_protocol::{Code, Failure};
use cutover_runtime::{Console, ExecRequest, VolumeWork};
use cutover_spec::ReplicaName;
use futures_util::{StreamExt, TryStreamExt};

use crate::jobs::AttachedRun;
use crate::service::Controller;
use crate::state::ServiceState;
use crate::volumes::backup::volume_request;

pub fn not_running(state: &ServiceState) -> Failure {
    Failure::new(Code::NoReplica, format!("no replica of {} runs", state.name))
        .hint("`cutover status` says why; `cutover run` needs none")
}

/// The current revision's replica of an index, or else its best one that runs.
pub fn replica_at(state: &ServiceState, index: Option<u32>) -> Result<ReplicaName, Failure> {
    let own = state.replicas.of_revision(&state.deployed()?.revision);
    let mut own: Vec<_> = own.map(|replica| &replica.planned).collect();
    own.sort_by_key(|replica| (!replica.is_ready(), replica.index));
    let found = own
        .iter()
        .find(|replica| index.map_or(!replica.has_exited(), |index| replica.index == index));
    match (found, index) {
        (Some(replica), _) => Ok(replica.name.clone()),
        (None, Some(index)) if !own.is_empty() => {
            let indexes: Vec<_> = own.iter().map(|replica| replica.index.to_string()).collect();
            let message = format!("{} has no replica {index}", state.name);
            Err(Failure::new(Code::NoReplica, message)
                .hint(format!("it has {}", indexes.join(", "))))
        }
        (None, _) => Err(not_running(state)),
    }
}

/// A `run` comes with the job that it is.
pub async fn open(
    controller: &Controller,
    call: OpenConsole,
) -> Result<(Console, Option<AttachedRun<'_>>), Failure> {
    let Controller { service, mounts, jobs, .. } = controller;
    let open = |request| service.deps.runtime.open(request, call.terminal);
    let inside = |index, command| {
        replica_at(&service.state(), index).map(|replica| ExecRequest::Inside { replica, command })
    };
    let (mut console, run) = match call.job {
        Job::Exec { index, command } => (open(inside(index, command)?).await?, None),
        Job::Restore { command } => (open(inside(None, command)?).await?, None),
        Job::Archive => {
            (open(volume_request(service, mounts, VolumeWork::Pack).await?).await?, None)
        }
        Job::Unpack => {
            (open(volume_request(service, mounts, VolumeWork::Unpack).await?).await?, None)
        }
        Job::Run { command } => {
            let release = service.state().deployed()?.clone();
            if release.is_accessory() {
                let message = format!("a second copy of {} would share its data", service.name);
                return Err(Failure::new(Code::Usage, message).hint("use `cutover exec`"));
            }
            let (console, run) = jobs.open(release, command, call.terminal).await?;
            (console, Some(run))
        }
    };
    if call.masks_errors {
        let redactor = service.state().redactor();
        let mask = move |chunk| match chunk {
            Chunk::Error(data) => Chunk::Error(Data(
                redactor.apply(String::from_utf8_lossy(&data.0).into_owned()).into(),
            )),
            other => other,
        };
        console.output = console.output.map_ok(mask).boxed();
    }
    Ok((console, run))
}
