//! Connections between hosts. Their bytes pass unread: the host that the client came to has done all
//! that there is to do to a request, so it keeps the client's address, and is never passed on again.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use cutover_protocol::peers::{DENIED, GRANTED, TunnelRequest};
use cutover_spec::ServiceName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::pool::Flight;
use super::search::CONNECT_TIMEOUT;
use super::workers::{Presence, Worker};
use crate::routing::{Peering, Placement, Routing};
use crate::tcp::Tcp;
use crate::tls::Stream;

/// For TCP, TLS and the answer to the wish.
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// With no other host to turn to.
const SOLE_DIAL_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn dial(
    routing: &Routing,
    address: SocketAddr,
    wish: &TunnelRequest,
) -> io::Result<Stream> {
    let peering = routing.peering.load_full().ok_or(io::ErrorKind::NotConnected)?;
    let stream = TcpStream::connect(address).await?;
    cutover_net::tune(&stream)?;
    Ok(Stream::Tls(Box::new(cutover_net::dial(&peering.tls, Tcp::new(stream), wish).await?)))
}

/// None for anything without a certificate of the fleet. Any stranger can cause that, so it is not
/// logged.
pub async fn hear(peering: &Peering, stream: TcpStream) -> Option<(Stream, TunnelRequest)> {
    cutover_net::tune(&stream).ok()?;
    let heard = timeout(SOLE_DIAL_TIMEOUT, cutover_net::hear(&peering.tls, Tcp::new(stream)));
    let (stream, wish) = heard.await.ok()?.ok()?;
    Some((Stream::Tls(Box::new(stream)), wish))
}

pub async fn grant(
    worker: &Worker,
    peering: &Peering,
    peer: Stream,
    wish: TunnelRequest,
    presence: Presence,
) {
    match wish {
        TunnelRequest::Knock => join(peer, Some(tokio::io::empty())).await,
        TunnelRequest::Agent => {
            join(peer, cutover_state::socket::connect(&peering.parlour).await.ok()).await
        }
        TunnelRequest::Replica { service, is_preview } => {
            match replica(worker, &service, is_preview).await {
                // The flight makes a drain wait for the connection.
                Some((flight, app)) => {
                    _ = flight.cut().run_until_cancelled(join(peer, Some(app))).await
                }
                None => join(peer, None::<Tcp>).await,
            }
        }
        TunnelRequest::Port { service, port } => {
            let _carried = worker.routing.carried.clone();
            drop(presence);
            join(peer, accessory(&worker.routing, &service, port).await).await;
        }
    }
}

async fn join(mut peer: Stream, own: Option<impl AsyncRead + AsyncWrite + Unpin>) {
    let answer = if own.is_some() { GRANTED } else { DENIED };
    let answered = peer.write_u8(answer).await.and(peer.flush().await);
    if let Some(mut own) = own.filter(|_| answered.is_ok()) {
        let _ = copy_bidirectional(&mut peer, &mut own).await;
    }
}

async fn replica(worker: &Worker, name: &ServiceName, is_preview: bool) -> Option<(Flight, Tcp)> {
    let mut failed = Vec::new();
    loop {
        let flight = {
            let (table, now) = (worker.routing.table(), Instant::now());
            let service = table.internal(name)?;
            service.relay.as_ref().filter(|relay| !relay.is_sick)?;
            let placement = match is_preview {
                true => Placement::Preview(service.trial.clone()?),
                false => Placement::Plain,
            };
            worker.pool.enter(service.choose(&placement, &failed, now)?, now)
        };
        let Some(flight) = flight else { continue };
        match timeout(CONNECT_TIMEOUT, Tcp::connect(flight.target().address)).await {
            Ok(Ok(app)) => return Some((flight, app)),
            _ => failed.push(flight.target().id),
        }
    }
}

async fn accessory(routing: &Routing, name: &ServiceName, port: u16) -> Option<Tcp> {
    let address = *routing.table().internal(name)?.relay.as_ref()?.ports.get(&port)?;
    timeout(SOLE_DIAL_TIMEOUT, Tcp::connect(address)).await.ok()?.ok()
}

/// Leads a container's connection to the accessory's host. It holds no `presence`: a database's client
/// may keep its connection for weeks, and no retirement is to end it.
pub async fn carry(worker: &Worker, client: TcpStream, service: ServiceName, presence: Presence) {
    let _carried = worker.routing.carried.clone();
    drop(presence);
    let address = {
        let table = worker.routing.table();
        table.internal(&service).and_then(|it| Some(it.peers(&Placement::Plain).next()?.address))
    };
    let Some((address, own)) = address.zip(client.local_addr().ok()) else { return };
    let wish = TunnelRequest::Port { service, port: own.port() };
    match timeout(SOLE_DIAL_TIMEOUT, dial(&worker.routing, address, &wish)).await {
        Ok(Ok(mut peer)) => drop(copy_bidirectional(&mut Tcp::new(client), &mut peer).await),
        // A reset is the nearest to the refusal that it would get on that host.
        _ => drop(client.set_zero_linger()),
    }
}
