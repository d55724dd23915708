//! Binds TCP listeners, and accepts their connections.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType, sockopt};

use super::LogThrottle;

/// The pause after a failed accept, as when out of file descriptors. Clients wait in the backlog.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// Without `SO_REUSEPORT`, which would quietly share a port that another program holds.
pub fn bind(address: SocketAddr, both_families: bool) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Connections inherit it. It closes the idle streams of clients that have vanished.
    sockopt::set_socket_keepalive(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, !both_families)?;
    }
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

pub fn register(socket: TcpListener) -> io::Result<tokio::net::TcpListener> {
    socket.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(socket)
}

/// Retries after every error. Cancelling it loses no connection.
pub async fn accept(socket: &tokio::net::TcpListener) -> (tokio::net::TcpStream, SocketAddr) {
    // While file descriptors are short, every other accept fails.
    static THROTTLE: LogThrottle = LogThrottle::new();
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if THROTTLE.allow()
                    && let Ok(address) = socket.local_addr()
                {
                    tracing::warn!("failed to accept on {address}: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
