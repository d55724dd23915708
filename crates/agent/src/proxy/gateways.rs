//! Keeps a gateway running for each named group that has a service here.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_protocol::gateway::{GatewayEntry, Request};
use cutover_protocol::{Code, Failure, lines};
use cutover_runtime::Installation;
use cutover_spec::{Group, ServiceName};
use cutover_state::{ProxyDir, socket};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::locked;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The task that starts a group's gateway again whenever it ends.
type Supervisor = Arc<tokio::sync::Mutex<Option<AbortOnDropHandle<()>>>>;

pub struct Gateways {
    home: ProxyDir,
    installation: Arc<dyn Installation>,
    supervisors: Mutex<BTreeMap<Group, Supervisor>>,
}

fn down(group: &Group) -> Failure {
    Failure::new(Code::ProxyDown, format!("the gateway of the group {group} does not answer"))
        .hint(format!("`docker logs` or `podman logs` of cutover-gateway-{group} says why"))
}

impl Gateways {
    pub fn new(home: ProxyDir, installation: Arc<dyn Installation>) -> Self {
        Self { home, installation, supervisors: Mutex::default() }
    }

    /// Tells the gateway a service's names and ports. The gateway comes with the group's first listing,
    /// and goes with its last.
    pub async fn list(
        self: &Arc<Self>,
        service: &ServiceName,
        mut listing: Option<GatewayEntry>,
    ) -> Result<(), Failure> {
        let group = &service.group;
        let supervisor = locked(&self.supervisors).entry(group.clone()).or_default().clone();
        let mut supervisor = supervisor.lock().await;
        let folder = self.home.gateway(group.as_str());
        if listing.is_none() && !folder.exists() {
            return Ok(());
        }
        if self.installation.names_accessories()
            && let Some(listing) = &mut listing
        {
            listing.address = None;
        }
        self.ensure(group).await?;
        let request = Request::Set { service: service.clone(), listing };
        let listed = timeout(TIMEOUT, self.call(group, &request))
            .await
            .ok()
            .flatten()
            .ok_or_else(|| down(group))??;
        if listed > 0 {
            supervisor.get_or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(self.clone().supervise(group.clone())))
            });
            return Ok(());
        }
        *supervisor = None;
        self.installation.remove_gateway(group).await?;
        Ok(fs_err::remove_dir_all(folder)?)
    }

    async fn call(&self, group: &Group, request: &Request) -> Option<Result<usize, Failure>> {
        let mut stream = socket::connect(&self.home.gateway_socket(group.as_str())).await.ok()?;
        lines::send(&mut stream, request).await.ok()?;
        lines::Reader::new(stream).next().await.ok()?
    }

    async fn ensure(&self, group: &Group) -> Result<(), Failure> {
        let path = self.home.gateway_socket(group.as_str());
        let mut deadline = None;
        while socket::connect(&path).await.is_err() {
            match deadline {
                None => {
                    self.installation.start_gateway(group).await?;
                    deadline = Some(Instant::now() + TIMEOUT);
                }
                Some(deadline) if Instant::now() > deadline => return Err(down(group)),
                Some(_) => sleep(Duration::from_millis(10)).await,
            }
        }
        Ok(())
    }

    async fn supervise(self: Arc<Self>, group: Group) {
        loop {
            self.call(&group, &Request::Watch).await;
            sleep(Duration::from_millis(300)).await;
            if let Err(failure) = self.ensure(&group).await {
                tracing::warn!("{failure}");
            }
        }
    }
}
