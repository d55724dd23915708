//! Ends a command in a container that nobody waits for any more.
//!
//! The engine has no call for that, and the image may have no shell or `kill`. So a short-lived container
//! of cutover's own binary joins the other's PID namespace, and ends the processes with the command's mark.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::CreateContainerOptions;
use cutover_protocol::{Code, Failure};
use cutover_spec::ReplicaName;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::console::OneOff;
use super::engine::engine_error;
use super::{Docker, labels};
use crate::Control;
use crate::marked_processes::Mark;

/// Most commands end by themselves when their input does, and then need no container.
const SETTLE_TIME: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(30);

/// The marks that wait for their turn, by container. One turn takes all of a container's, so probes that
/// hang faster than containers start make no queue.
static WAITING: Mutex<BTreeMap<String, Vec<Mark>>> = Mutex::const_new(BTreeMap::new());
static TURNS: Semaphore = Semaphore::const_new(2);

/// Ends its command when it is dropped, unless that is known to have ended.
pub(super) struct ExecGuard {
    exec: Option<RunningExec>,
    has_ended: AtomicBool,
}

struct RunningExec {
    api: bollard::Docker,
    id: String,
    container: String,
    mark: Mark,
    helper_name: String,
    helper: ContainerCreateBody,
}

impl Docker {
    pub(super) fn guard_exec(&self, container: &ReplicaName, id: &str, mark: Mark) -> ExecGuard {
        let host = HostConfig {
            pid_mode: Some(format!("container:{container}")),
            network_mode: Some("none".to_owned()),
            cap_drop: Some(vec!["ALL".to_owned()]),
            // The last two let it read the variables of another user's process.
            cap_add: Some(["KILL", "SYS_PTRACE", "DAC_READ_SEARCH"].map(str::to_owned).into()),
            log_config: Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None }),
            ..HostConfig::default()
        };
        let exec = RunningExec {
            api: self.api.clone(),
            id: id.to_owned(),
            container: container.to_string(),
            mark,
            helper_name: self.home.marked(&format!("cutover-kill-{mark}")),
            helper: self.component_body(labels::ONE_OFF, vec!["kill-marked".to_owned()], host),
        };
        ExecGuard { exec: Some(exec), has_ended: AtomicBool::new(false) }
    }
}

impl ExecGuard {
    /// What a command that ended by itself has left in the background stays.
    pub(super) fn disarm(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }
}

impl Drop for ExecGuard {
    fn drop(&mut self) {
        if !*self.has_ended.get_mut()
            && let Some(exec) = self.exec.take()
        {
            tokio::spawn(exec.end());
        }
    }
}

impl RunningExec {
    async fn end(self) {
        sleep(SETTLE_TIME).await;
        // The engine forgets a command with its container.
        let Ok(exec) = self.api.inspect_exec(&self.id).await else { return };
        if exec.running != Some(true) {
            return;
        }
        WAITING.lock().await.entry(self.container.clone()).or_default().push(self.mark);
        let _turn = TURNS.acquire().await;
        let Some(marks) = WAITING.lock().await.remove(&self.container) else { return };
        let why = match timeout(TIMEOUT, self.run_helper(&marks)).await {
            Ok(Ok(())) => return,
            Ok(Err(failure)) => failure.message,
            Err(_) => format!("the engine did not answer within {TIMEOUT:?}"),
        };
        tracing::warn!("could not end a command in {}: {why}", self.container);
    }

    async fn run_helper(&self, marks: &[Mark]) -> Result<(), Failure> {
        let mut body = self.helper.clone();
        body.cmd.get_or_insert_default().extend(marks.iter().map(Mark::to_string));
        let name = &self.helper_name;
        let options = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let created = self.api.create_container(Some(options), body).await;
        let id = created.map_err(engine_error(format!("create {name}")))?.id;
        let helper = OneOff::new(self.api.clone(), id.clone(), None);
        self.api.start_container(&id, None).await.map_err(engine_error(format!("start {name}")))?;
        match helper.exit_code().await? {
            0 => Ok(()),
            _ => Err(Failure::new(Code::Engine, "a process has outlasted KILL")),
        }
    }
}
