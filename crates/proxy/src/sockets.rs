//! Listening for TCP connections, in the proxy and in a gateway.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketType, sockopt};

/// After a failed accept, as when no file descriptor is left. Clients wait in the backlog.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Between two lines of the log about one fault that clients can cause.
pub const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// Without `SO_REUSEPORT`, which would quietly share a port that another program holds.
pub fn listen(address: SocketAddr, both_families: bool) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Connections inherit it. It ends the silent streams of clients that have vanished.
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

/// Outlasts every error. Cancelling it loses no connection.
pub async fn accept(socket: &tokio::net::TcpListener) -> (tokio::net::TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if may_complain()
                    && let Ok(address) = socket.local_addr()
                {
                    tracing::warn!("failed to accept on {address}: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// While file descriptors are short, every other accept fails.
fn may_complain() -> bool {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    let is_due = last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
