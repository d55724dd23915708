//! Serves tunnels between hosts, to replicas, accessories and the agent.
//!
//! Their bytes pass unread. The host that the client connected to has already applied the rules and
//! written the forwarding headers, and a request is never relayed twice.

use std::time::{Duration, Instant};

use cutover_protocol::peers::{DENIED, GRANTED, TunnelRequest};
use cutover_spec::ServiceName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::select_upstream::CONNECT_TIMEOUT;
use crate::net::Tcp;
use crate::routing::{PeerPort, Routing, Service, TrackChoice};
use crate::tls::{self, Stream};
use crate::upstream::{InFlight, dial_peer};
use crate::worker::{ClientGuard, Worker};

/// Generous, since an accessory has no other host to fall back on.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns `None` for a peer without this fleet's certificate. That is not logged: anyone can try.
pub async fn accept(peer_port: &PeerPort, stream: TcpStream) -> Option<(Stream, TunnelRequest)> {
    cutover_net::set_keepalive(&stream).ok()?;
    let handshake =
        timeout(DIAL_TIMEOUT, cutover_net::accept_tunnel(&peer_port.tls, Tcp::new(stream)));
    let (stream, tunnel) = handshake.await.ok()?.ok()?;
    Some((tls::Tls(Box::new(stream)), tunnel))
}

pub async fn serve(
    worker: &Worker,
    peer_port: &PeerPort,
    peer: Stream,
    tunnel: TunnelRequest,
    guard: ClientGuard,
) {
    match tunnel {
        TunnelRequest::CheckReachable => splice(peer, Some(tokio::io::empty())).await,
        TunnelRequest::Agent => {
            splice(peer, cutover_state::socket::connect(&peer_port.agent_socket).await.ok()).await
        }
        TunnelRequest::Replica { service, is_preview } => {
            match connect_replica(worker, &service, is_preview).await {
                // `in_flight` makes a drain wait for the connection.
                Some((in_flight, app)) => {
                    _ = in_flight.abort_token().run_until_cancelled(splice(peer, Some(app))).await
                }
                None => splice(peer, None::<Tcp>).await,
            }
        }
        TunnelRequest::Port { service, port } => {
            let _counted = worker.routing.accessory_connections.clone();
            drop(guard);
            splice(peer, connect_accessory(&worker.routing, &service, port).await).await;
        }
    }
}

async fn splice(mut peer: Stream, local: Option<impl AsyncRead + AsyncWrite + Unpin>) {
    let answer = if local.is_some() { GRANTED } else { DENIED };
    let answered = peer.write_u8(answer).await.and(peer.flush().await);
    if let Some(mut local) = local
        && answered.is_ok()
    {
        let _ = copy_bidirectional(&mut peer, &mut local).await;
    }
}

async fn connect_replica(
    worker: &Worker,
    name: &ServiceName,
    is_preview: bool,
) -> Option<(InFlight, Tcp)> {
    let mut failed = Vec::new();
    loop {
        let in_flight = {
            let (table, now) = (worker.routing.table(), Instant::now());
            let service = table.internal(name)?;
            service.relay.as_ref().filter(|relay| !relay.is_unhealthy)?;
            let choice = if is_preview {
                TrackChoice::Preview(service.canary.clone()?)
            } else {
                TrackChoice::NoCanary
            };
            worker.pool.enter(service.choose(&choice, &failed, now)?, now)
        };
        let Some(in_flight) = in_flight else { continue };
        match timeout(CONNECT_TIMEOUT, Tcp::connect(in_flight.target().address)).await {
            Ok(Ok(app)) => return Some((in_flight, app)),
            _ => failed.push(in_flight.target().id),
        }
    }
}

async fn connect_accessory(routing: &Routing, name: &ServiceName, port: u16) -> Option<Tcp> {
    let address = *routing.table().internal(name)?.relay.as_ref()?.ports.get(&port)?;
    timeout(DIAL_TIMEOUT, Tcp::connect(address)).await.ok()?.ok()
}

/// Forwards a container's connection to the accessory's host. It drops `guard`, because a database
/// client may keep its connection for weeks, and a retirement must not close it.
pub async fn to_accessory(
    worker: &Worker,
    client: TcpStream,
    service: ServiceName,
    guard: ClientGuard,
) {
    let _counted = worker.routing.accessory_connections.clone();
    drop(guard);
    let host_of = |route: &Service| Some(route.peers(&TrackChoice::NoCanary).next()?.address);
    let address = worker.routing.table().internal(&service).and_then(host_of);
    let Some((address, local)) = address.zip(client.local_addr().ok()) else { return };
    let tunnel = TunnelRequest::Port { service, port: local.port() };
    match timeout(DIAL_TIMEOUT, dial_peer(&worker.routing, address, &tunnel)).await {
        Ok(Ok(mut peer)) => drop(copy_bidirectional(&mut Tcp::new(client), &mut peer).await),
        // A reset is the closest to the refused connection that it would get on that host.
        _ => drop(client.set_zero_linger()),
    }
}
