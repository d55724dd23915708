//! Serves DNS to a group's containers, over UDP and TCP.

mod frame;
mod resolver;
mod settings;
mod upstream;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::zone::SharedZone;
use crate::net::listen;
use resolver::Resolver;
pub use settings::DnsSettings;
pub use upstream::Upstreams;
use upstream::{MAX_DATAGRAM, Transport};

const MAX_CONNECTIONS: usize = 256;
/// How long a connection has for each query and its answer.
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    udp: Arc<UdpSocket>,
    tcp: TcpListener,
    resolver: Arc<Resolver>,
}

impl Server {
    /// With no `upstreams`, it refuses all but the members' names.
    pub async fn bind(
        address: SocketAddr,
        zone: Arc<SharedZone>,
        upstreams: Option<Arc<Upstreams>>,
    ) -> io::Result<Self> {
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("failed to serve DNS on {address}: {error}"))
        };
        Ok(Self {
            udp: Arc::new(UdpSocket::bind(address).await.map_err(explain)?),
            tcp: listen::bind(address, false).and_then(listen::register).map_err(explain)?,
            resolver: Arc::new(Resolver::new(zone, upstreams)),
        })
    }

    pub async fn serve(self) -> Infallible {
        tokio::select! {
            never = self.serve_udp() => never,
            never = self.serve_tcp() => never,
        }
    }

    async fn serve_udp(&self) -> Infallible {
        let mut buffer = vec![0; MAX_DATAGRAM];
        loop {
            let Ok((length, client)) = self.udp.recv_from(&mut buffer).await else {
                sleep(listen::ACCEPT_PAUSE).await;
                continue;
            };
            let query = buffer[..length].to_vec();
            let (socket, resolver) = (self.udp.clone(), self.resolver.clone());
            tokio::spawn(async move {
                if let Some(answer) = resolver.answer(&query, client.ip(), Transport::Udp).await {
                    let _ = socket.send_to(&answer, client).await;
                }
            });
            // Otherwise a flood is read faster than its tasks are run.
            tokio::task::yield_now().await;
        }
    }

    async fn serve_tcp(&self) -> Infallible {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await;
            let (mut client, _) = listen::accept(&self.tcp).await;
            let resolver = self.resolver.clone();
            tokio::spawn(async move {
                let _ = client.set_nodelay(true);
                while let Ok(Ok(())) =
                    timeout(QUERY_TIMEOUT, answer_one(&mut client, &resolver)).await
                {
                }
                drop(permit);
            });
        }
    }
}

async fn answer_one(client: &mut TcpStream, resolver: &Resolver) -> io::Result<()> {
    let query = frame::read(client).await?;
    let answer = resolver.answer(&query, client.peer_addr()?.ip(), Transport::Tcp).await;
    frame::write(client, &answer.ok_or(io::ErrorKind::InvalidData)?).await
}
