//! Going on without a host that its cluster knows to be down. It fetches the change when it returns.

use cutover_protocol::Code;
use cutover_protocol::agent::GetOverview;
use cutover_protocol::bridge::Access;
use cutover_protocol::pool::Failover;
use cutover_spec::Host;

use crate::agent_client::AgentClient;
use crate::{Error, HostFailure, Partial, SshBackend};

/// By the word of hosts that etcd still answers.
pub fn down<'a>(seen: impl Iterator<Item = &'a Option<Failover>>) -> Vec<Host> {
    let current = seen.flatten().filter(|failover| failover.frozen.is_none());
    current.flat_map(|failover| failover.down.clone()).collect()
}

impl SshBackend {
    /// Takes the hosts that are down out of the command, and their failures out of `connected`.
    /// `may_miss` says whether all that the command would change on a host is spread or a daemon.
    pub(crate) async fn excusing(
        &self,
        connected: &mut Partial<AgentClient>,
        may_miss: impl Fn(&Host) -> bool,
    ) -> Self {
        let is_silent =
            |it: &HostFailure| it.failure.code == Code::SshUnreachable && may_miss(&it.host);
        let mut backend = self.clone();
        if connected.failures.iter().any(is_silent) {
            let surveys =
                Partial::of(connected.answers.iter().map(|client| client.ask(GetOverview {})))
                    .await;
            let down = down(surveys.answers.iter().map(|it| &it.failover));
            let is_down = |it: &mut HostFailure| is_silent(it) && down.contains(&it.host.machine());
            backend.absent.extend(connected.failures.extract_if(.., is_down).map(|it| it.host));
            backend.targets.retain(|target| !backend.absent.contains(&target.host));
        }
        backend
    }

    /// Connects to all hosts that are not excused, and gives the command without the others.
    pub(crate) async fn connect_excusing(
        &self,
        access: Access,
        may_miss: impl Fn(&Host) -> bool,
    ) -> Result<(Self, Vec<AgentClient>), Error> {
        let mut connected = self.connect(access).await?;
        Ok((self.excusing(&mut connected, may_miss).await, connected.whole()?))
    }
}
