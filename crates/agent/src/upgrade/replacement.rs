//! Decides whether an agent of another build may be replaced, and restores it after a failed upgrade.

use crate::bridge::calls::{START_TIMEOUT, connect, start};
use crate::bridge::connect::{Bridge, Location, send_hello};
use crate::rpc::leases::UPGRADE;
use cutover_protocol::agent::{AgentInfo, ProxyHandover};
use cutover_protocol::bridge::BridgeHello;
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::Bundle;
use cutover_state::StateDir;
use semver::Version;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// An older proxy would leave out what it does not know of a route, so no deploy may go on with it.
pub fn check_proxy(info: &AgentInfo) -> Result<(), Failure> {
    match &info.proxy {
        ProxyHandover::Current => {}
        ProxyHandover::Postponed => {
            send_hello(&BridgeHello::Progress(Progress::ProxyUpgradePostponed))
        }
        ProxyHandover::Failed(failure) => {
            let message = format!("{failure}; the old proxy goes on serving");
            let hint = "fix what stopped it, and run the command again".to_owned();
            return Err(Failure { message, hint: Some(hint), ..failure.clone() });
        }
    }
    Ok(())
}

/// Waits until the other command has started its agent, or has given up.
pub async fn await_other_upgrade(home: &StateDir) {
    send_hello(&BridgeHello::Progress(Progress::WaitingForLock { holder: UPGRADE.to_owned() }));
    let deadline = Instant::now() + START_TIMEOUT;
    while Instant::now() < deadline && connect(home).await.is_none_or(|(_, info)| info.is_retiring)
    {
        sleep(Duration::from_millis(50)).await;
    }
}

pub fn refuse_downgrade(home: &StateDir) -> Result<(), Failure> {
    let own = env!("CARGO_PKG_VERSION");
    let found = std::fs::read_to_string(home.version()).unwrap_or_default();
    match (Version::parse(found.trim()), Version::parse(own)) {
        (Ok(found), Ok(own)) if found > own => Err(Failure::new(
            Code::NewerVersion,
            format!("the host has cutover {found}, and this is {own}"),
        )
        .hint(format!("upgrade cutover to {found} or later"))),
        _ => Ok(()),
    }
}

impl Bridge {
    /// That of the running agent. A container is made from the build's image, and needs no folder.
    pub fn running_bundle(&self, build: String) -> Bundle {
        let folder = std::fs::read_link(self.processes().bundle_link());
        Bundle { folder: folder.unwrap_or_else(|_| self.bundle.folder.clone()), build }
    }

    /// Starts this build's agent again after an upgrade from it has failed, and adds the outcome.
    pub async fn restore(&self, location: &Location, failure: Failure) -> Failure {
        let started = async { start(&*self.installation(location).await?, location.home()).await };
        let outcome = match started.await {
            Ok((_, info)) if info.build == self.bundle.build => "was undone".to_owned(),
            Ok(_) => "another build has taken its place".to_owned(),
            Err(second) => format!("nothing heals until a deploy starts an agent ({second})"),
        };
        Failure { message: format!("the upgrade failed, and {outcome}: {failure}"), ..failure }
    }
}
