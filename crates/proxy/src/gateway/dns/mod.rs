//! The DNS server of a group's containers.

mod frame;
mod resolver;
mod settings;
mod upstream;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use cutover_spec::Group;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::sockets;
use resolver::Resolver;
pub use settings::Dns;
use upstream::Transport;

const MAX_CONNECTIONS: usize = 256;
/// How long a connection has for each query and its answer.
const TURN_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DATAGRAM: usize = u16::MAX as usize;

pub type Names = ArcSwap<Zone>;

#[derive(Default)]
pub struct Zone {
    /// That of each listed name, which is in lower case and without its group.
    pub addresses: HashMap<String, Ipv4Addr>,
    /// A second name for the group.
    pub alias: Option<Group>,
    /// The names that are answered with no group too.
    pub bare: HashSet<String>,
}

pub struct Server {
    udp: Arc<UdpSocket>,
    tcp: TcpListener,
    resolver: Arc<Resolver>,
}

impl Server {
    pub async fn bind(
        address: Ipv4Addr,
        group: &Group,
        names: Arc<Names>,
        mut settings: Dns,
    ) -> io::Result<Self> {
        let address = SocketAddr::from((address, settings.port));
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("failed to serve DNS on {address}: {error}"))
        };
        // A query would go round and round.
        settings.upstreams.retain(|upstream| *upstream != address);
        Ok(Self {
            udp: Arc::new(UdpSocket::bind(address).await.map_err(explain)?),
            tcp: sockets::listen(address, false).and_then(sockets::register).map_err(explain)?,
            resolver: Arc::new(Resolver::new(group, names, settings)),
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
                sleep(sockets::ACCEPT_PAUSE).await;
                continue;
            };
            let query = buffer[..length].to_vec();
            let (socket, resolver) = (self.udp.clone(), self.resolver.clone());
            tokio::spawn(async move {
                if let Some(answer) = resolver.answer(&query, Transport::Udp).await {
                    let _ = socket.send_to(&answer, client).await;
                }
            });
            // Otherwise a flood is read faster than its tasks are run.
            tokio::task::yield_now().await;
        }
    }

    async fn serve_tcp(&self) -> Infallible {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let place = places.clone().acquire_owned().await;
            let (mut client, _) = sockets::accept(&self.tcp).await;
            let resolver = self.resolver.clone();
            tokio::spawn(async move {
                let _ = client.set_nodelay(true);
                while let Ok(Ok(())) = timeout(TURN_TIMEOUT, turn(&mut client, &resolver)).await {}
                drop(place);
            });
        }
    }
}

async fn turn(client: &mut TcpStream, resolver: &Resolver) -> io::Result<()> {
    let query = frame::read(client).await?;
    let answer = resolver.answer(&query, Transport::Tcp).await;
    frame::write(client, &answer.ok_or(io::ErrorKind::InvalidData)?).await
}
