//! Forwards queries to the upstream DNS servers, unchanged.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use domain::base::Message;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::frame;

/// For all servers together. Docker's resolver, which asks the gateway, waits 4 s.
const TIMEOUT: Duration = Duration::from_millis(3500);
pub const MAX_DATAGRAM: usize = u16::MAX as usize;
const MAX_IN_FLIGHT: usize = 256;

#[derive(Clone, Copy)]
pub enum Transport {
    Udp,
    Tcp,
}

pub struct Upstreams {
    /// What the engine gave the gateway. They lead to the servers that the host had at that time.
    from_engine: Vec<SocketAddr>,
    host_at_start: OnceLock<Vec<SocketAddr>>,
    servers: ArcSwap<Vec<SocketAddr>>,
    in_flight: Semaphore,
}

impl Upstreams {
    pub fn new(from_engine: Vec<SocketAddr>) -> Self {
        Self {
            servers: ArcSwap::from_pointee(from_engine.clone()),
            from_engine,
            host_at_start: OnceLock::new(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        }
    }

    /// Asks the host's servers directly, and first, while they differ from those at the start. Until
    /// then the engine's way is better, since it also leads to servers that only the host reaches.
    pub fn follow_host(&self, host: Vec<SocketAddr>) {
        let has_changed = *self.host_at_start.get_or_init(|| host.clone()) != host;
        let mut servers = if has_changed { host } else { Vec::new() };
        for server in &self.from_engine {
            if !servers.contains(server) {
                servers.push(*server);
            }
        }
        self.servers.store(Arc::new(servers));
    }

    /// `None` if no server answers, or at once if too many queries wait already.
    pub async fn ask(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let _permit = self.in_flight.try_acquire().ok()?;
        let servers = self.servers.load_full();
        for server in servers.iter() {
            let exchange = async {
                match transport {
                    Transport::Udp => ask_by_udp(*server, query).await,
                    Transport::Tcp => ask_by_tcp(*server, query).await,
                }
            };
            if let Ok(Ok(answer)) = timeout(TIMEOUT / servers.len() as u32, exchange).await {
                return Some(answer);
            }
        }
        None
    }
}

/// A socket for each query keeps apart those with the same ID, and makes an answer hard to forge.
async fn ask_by_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = Vec::with_capacity(MAX_DATAGRAM);
    while !answers(&answer, query) {
        answer.clear();
        socket.recv_buf(&mut answer).await?;
    }
    Ok(answer)
}

async fn ask_by_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    frame::write(&mut stream, query).await?;
    let answer = frame::read(&mut stream).await?;
    if answers(&answer, query) { Ok(answer) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Compares only the headers, since a server may leave the question out of an error.
fn answers(answer: &[u8], query: &[u8]) -> bool {
    let header = |bytes| Message::from_slice(bytes).ok().map(Message::header);
    header(answer)
        .zip(header(query))
        .is_some_and(|(answer, query)| answer.qr() && answer.id() == query.id())
}
