//! Foresees and ends a deploy that takes over a Compose project.

use std::time::Duration;

use cutover_backend::group::GroupReport;
use cutover_protocol::agent::FinishTakeover;
use cutover_protocol::bridge::Access;
use cutover_protocol::{Code, Failure};
use cutover_runtime::docker::TakeoverPlan;
use cutover_spec::{GroupFile, Host};

use crate::agent_client::AgentClient;
use crate::ssh::Connector;
use crate::{Error, HostFailure, Partial, SshBackend};

const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

impl SshBackend {
    /// What a takeover would do on the app's one host. It needs no agent there, and changes nothing.
    pub async fn plan_takeover(
        &self,
        app: &GroupFile,
        allows_empty: bool,
    ) -> Result<Option<(Host, TakeoverPlan)>, Error> {
        let Some(target) = self.targets.first() else { return Ok(None) };
        let (connector, host) = (Connector::new(Access::Look, &self.hosts())?, &target.host);
        let on_host = |failure: Failure| HostFailure::new(host, failure);
        let (script, mut lines) = (TakeoverPlan::script(target.engine), Vec::new());
        let ran =
            connector.run(target, &script, ENGINE_TIMEOUT, |line| lines.push(line.to_owned()));
        if !ran.await.map_err(on_host)? {
            let failure = Failure::new(Code::Engine, "the engine does not list its containers");
            return Err(on_host(failure.hint("`cutover doctor` says what is in the way")).into());
        }
        let members: Vec<_> = app.services().map(|own| (&own.name, &own.template)).collect();
        let plan = TakeoverPlan::new(&members, host, &lines, allows_empty).map_err(on_host)?;
        Ok(Some((host.clone(), plan)))
    }

    /// Waits until Compose runs again where a member has not gone live. An agent that is not reached
    /// does the same once its connection has ended.
    pub(crate) async fn finish_takeover(&self, clients: &[AgentClient], report: &mut GroupReport) {
        if !self.takes_over {
            return;
        }
        let calls = clients.iter().map(|client| client.run(FinishTakeover {}, None));
        let Partial { answers: undone, failures } = Partial::of(calls).await;
        if undone.contains(&true) {
            report.rolled_back.append(&mut report.applied);
            let failure = Failure::new(Code::Internal, "a host has undone the takeover");
            report.error.get_or_insert(failure.into());
        }
        if !failures.is_empty() {
            report.error.get_or_insert_default().hosts.extend(failures);
        }
    }
}
