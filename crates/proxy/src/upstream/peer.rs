//! Opens a tunnel through another host's proxy, over mutual TLS.

use std::io;
use std::net::SocketAddr;

use cutover_protocol::peers::TunnelRequest;
use tokio::net::TcpStream;

use crate::net::TcpConnection;
use crate::routing::Routing;
use crate::tls::Stream;

pub async fn dial_peer(
    routing: &Routing,
    address: SocketAddr,
    tunnel: &TunnelRequest,
) -> io::Result<Stream> {
    let peer_port = routing.peer_port.load_full().ok_or(io::ErrorKind::NotConnected)?;
    let stream = TcpStream::connect(address).await?;
    cutover_net::tune(&stream)?;
    Ok(Stream::Tls(Box::new(
        cutover_net::dial(&peer_port.tls, TcpConnection::new(stream), tunnel).await?,
    )))
}
