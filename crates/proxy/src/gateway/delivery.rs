//! Accepts the connections to a name, and passes each to one proxy.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use cutover_protocol::proxy::Request;
use cutover_spec::ServiceName;
use cutover_state::{ProxyDir, socket};
use serde::de::IgnoredAny;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::link::Link;
use crate::sockets;

/// How long a client waits while no proxy takes it, as when one restarts.
const PATIENCE: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Further clients wait in the backlog.
const MAX_WAITING: usize = 256;

pub struct Listener {
    service: Arc<ArcSwap<ServiceName>>,
    accepting: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn start(socket: TcpListener, service: &ServiceName, courier: Arc<Courier>) -> Self {
        let service = Arc::new(ArcSwap::from_pointee(service.clone()));
        let accepting = tokio::spawn(accept(socket, service.clone(), courier));
        Self { service, accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn lead_to(&self, service: &ServiceName) {
        self.service.store(Arc::new(service.clone()));
    }

    /// When it returns, the socket is closed. Deliveries that have begun go on.
    pub async fn close(self) {
        self.accepting.abort();
        let _ = self.accepting.await;
    }
}

async fn accept(socket: TcpListener, service: Arc<ArcSwap<ServiceName>>, courier: Arc<Courier>) {
    loop {
        let (client, _) = sockets::accept(&socket).await;
        let Ok(place) = courier.places.clone().acquire_owned().await else { return };
        match client.into_std() {
            Ok(client) => {
                tokio::spawn(courier.clone().deliver(client, service.load_full(), place));
            }
            Err(error) => tracing::warn!("failed to take a connection: {error}"),
        }
    }
}

pub struct Courier {
    home: ProxyDir,
    /// The build that took a connection last, which spares a listing of the home.
    usual: ArcSwapOption<String>,
    places: Arc<Semaphore>,
}

impl Courier {
    pub fn new(home: ProxyDir) -> Self {
        Self { home, usual: ArcSwapOption::empty(), places: Arc::new(Semaphore::new(MAX_WAITING)) }
    }

    async fn deliver(
        self: Arc<Self>,
        client: TcpStream,
        service: Arc<ServiceName>,
        _place: OwnedSemaphorePermit,
    ) {
        let request = Request::Serve(ServiceName::clone(&service));
        let rounds = async {
            let mut pause = FIRST_PAUSE;
            while !self.offer_to_all(&client, &request).await {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        if timeout(PATIENCE, rounds).await.is_err() {
            tracing::warn!("no proxy took a connection to {service}");
        }
    }

    async fn offer_to_all(&self, client: &TcpStream, request: &Request) -> bool {
        let usual = self.usual.load_full();
        if let Some(build) = &usual
            && self.offer(build, client, request).await
        {
            return true;
        }
        for build in self.home.builds() {
            if usual.as_deref() != Some(&build) && self.offer(&build, client, request).await {
                self.usual.store(Some(Arc::new(build)));
                return true;
            }
        }
        false
    }

    /// `false` only where it is certain that this proxy has not touched the connection and never
    /// will. So it has no time-out of its own: a silent proxy may yet say yes.
    async fn offer(&self, build: &str, client: &TcpStream, request: &Request) -> bool {
        let send = async {
            let mut link = Link::new(socket::connect(&self.home.socket(build)).await?);
            link.attach(client.as_fd()).await?;
            link.send(request).await.map(|()| link)
        };
        let Ok(mut link) = send.await else { return false };
        match link.next::<Result<IgnoredAny, IgnoredAny>>().await {
            Ok(answer) => answer.is_some_and(|answer| answer.is_ok()),
            // An unreadable answer may have been a yes.
            Err(error) => error.kind() == io::ErrorKind::InvalidData,
        }
    }
}
