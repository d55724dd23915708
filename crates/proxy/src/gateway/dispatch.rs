//! Accepts the connections to an internal name, and passes each socket to a proxy.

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

use crate::net::ControlChannel;
use crate::net::listen;

/// How long a client waits while no proxy takes it, as when one restarts.
const DISPATCH_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Further clients wait in the backlog.
const MAX_WAITING: usize = 256;

pub struct Listener {
    service: Arc<ArcSwap<ServiceName>>,
    accepting: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn start(socket: TcpListener, service: &ServiceName, dispatcher: Arc<Dispatcher>) -> Self {
        let service = Arc::new(ArcSwap::from_pointee(service.clone()));
        let accepting = tokio::spawn(accept(socket, service.clone(), dispatcher));
        Self { service, accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn set_service(&self, service: &ServiceName) {
        self.service.store(Arc::new(service.clone()));
    }

    /// When it returns, the socket is closed. Accepted connections are still dispatched.
    pub async fn close(self) {
        self.accepting.abort();
        let _ = self.accepting.await;
    }
}

async fn accept(
    socket: TcpListener,
    service: Arc<ArcSwap<ServiceName>>,
    dispatcher: Arc<Dispatcher>,
) {
    loop {
        let (client, _) = listen::accept(&socket).await;
        let Ok(permit) = dispatcher.permits.clone().acquire_owned().await else { return };
        match client.into_std() {
            Ok(client) => {
                tokio::spawn(dispatcher.clone().dispatch(client, service.load_full(), permit));
            }
            Err(error) => tracing::warn!("failed to take a connection: {error}"),
        }
    }
}

pub struct Dispatcher {
    dir: ProxyDir,
    /// The build that last took a connection. Trying it first avoids listing the directory.
    last_build: ArcSwapOption<String>,
    permits: Arc<Semaphore>,
}

impl Dispatcher {
    pub fn new(dir: ProxyDir) -> Self {
        Self {
            dir,
            last_build: ArcSwapOption::empty(),
            permits: Arc::new(Semaphore::new(MAX_WAITING)),
        }
    }

    async fn dispatch(
        self: Arc<Self>,
        client: TcpStream,
        service: Arc<ServiceName>,
        _permit: OwnedSemaphorePermit,
    ) {
        let request = Request::Serve(ServiceName::clone(&service));
        let rounds = async {
            let mut pause = FIRST_PAUSE;
            while !self.offer_to_all(&client, &request).await {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        if timeout(DISPATCH_TIMEOUT, rounds).await.is_err() {
            tracing::warn!("no proxy took a connection to {service}");
        }
    }

    async fn offer_to_all(&self, client: &TcpStream, request: &Request) -> bool {
        let last_build = self.last_build.load_full();
        if let Some(build) = &last_build
            && self.offer(build, client, request).await
        {
            return true;
        }
        for build in self.dir.builds() {
            if last_build.as_deref() != Some(&build) && self.offer(&build, client, request).await {
                self.last_build.store(Some(Arc::new(build)));
                return true;
            }
        }
        false
    }

    /// Returns `false` only if this proxy has certainly not taken the connection and never will.
    /// There is no timeout here, because a slow proxy may still accept it.
    async fn offer(&self, build: &str, client: &TcpStream, request: &Request) -> bool {
        let send = async {
            let mut channel = ControlChannel::new(socket::connect(&self.dir.socket(build)).await?);
            channel.attach(client.as_fd()).await?;
            channel.send(request).await.map(|()| channel)
        };
        let Ok(mut channel) = send.await else { return false };
        match channel.next::<Result<IgnoredAny, IgnoredAny>>().await {
            Ok(answer) => answer.is_some_and(|answer| answer.is_ok()),
            // An unreadable answer may have been an acceptance.
            Err(error) => error.kind() == io::ErrorKind::InvalidData,
        }
    }
}
