//! The sockets that clients connect to.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use cutover_spec::Listen;
use cutover_wire::{Code, Failure};
use rustix::net::{AddressFamily, SocketType, sockopt};
use tokio::task::JoinHandle;

use crate::traffic::Workers;

/// After a failed accept, as when no file descriptor is left. Clients wait in the backlog.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

pub struct Listener {
    socket: Arc<tokio::net::TcpListener>,
    accepting: JoinHandle<()>,
}

impl Listener {
    pub fn start(listen: Listen, socket: TcpListener, workers: Arc<Workers>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = Arc::new(tokio::net::TcpListener::from_std(socket)?);
        Ok(Self { accepting: tokio::spawn(accept(socket.clone(), listen, workers)), socket })
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// When it returns, the socket is closed and each accepted connection is with a worker.
    pub async fn close(self) {
        self.accepting.abort();
        let _ = self.accepting.await;
    }
}

/// Has no `await` between accepting a connection and dealing it, so an abort loses none.
async fn accept(socket: Arc<tokio::net::TcpListener>, listen: Listen, workers: Arc<Workers>) {
    let mut failing = false;
    loop {
        match socket.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
            Ok((stream, peer)) => {
                failing = false;
                workers.deal(stream, peer, listen);
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("failed to accept on {listen}: {error}");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

pub fn bind(listen: Listen) -> Result<TcpListener, Failure> {
    let at = |address: IpAddr| bind_at(SocketAddr::new(address, listen.port), listen);
    let bound = match listen.address {
        Some(address) => at(address),
        None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse => Err(error),
            _ => at(Ipv4Addr::UNSPECIFIED.into()),
        }),
    };
    bound.map_err(|error| explain(listen, &error))
}

/// Without `SO_REUSEPORT`, which would quietly share a port that another program holds.
fn bind_at(address: SocketAddr, listen: Listen) -> io::Result<TcpListener> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Connections inherit it. It ends the silent streams of clients that have vanished.
    sockopt::set_socket_keepalive(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, listen.address.is_some())?;
    }
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

fn explain(listen: Listen, error: &io::Error) -> Failure {
    let port = listen.port;
    let (reason, hint) = match error.kind() {
        ErrorKind::AddrInUse => (
            "another program is using it",
            format!(
                "free the port (`ss -ltnp 'sport = :{port}'` shows who holds it), or choose \
                 another with `proxy.listen`"
            ),
        ),
        ErrorKind::PermissionDenied => (
            "this user may not open that port",
            format!(
                "choose a port from 1024 up with `proxy.listen`, or allow it with \
                 `sysctl net.ipv4.ip_unprivileged_port_start={port}`"
            ),
        ),
        ErrorKind::AddrNotAvailable => (
            "the host has no such address",
            "put one of the host's addresses (`ip address`), or only a port, in `proxy.listen`"
                .to_owned(),
        ),
        _ => return Failure::new(Code::Internal, format!("cannot listen on {listen}: {error}")),
    };
    Failure::new(Code::PortTaken, format!("cannot listen on {listen}: {reason}")).hint(hint)
}

/// Whether two different listeners would both claim some address.
pub fn overlap(a: Listen, b: Listen) -> bool {
    let share_address = match (a.address, b.address) {
        (Some(a), Some(b)) => {
            a.is_ipv4() == b.is_ipv4() && (a.is_unspecified() || b.is_unspecified())
        }
        _ => true,
    };
    a != b && a.port == b.port && share_address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_not_to_listen_has_its_own_message() {
        for (kind, reason) in [
            (ErrorKind::AddrInUse, "another program is using it"),
            (ErrorKind::PermissionDenied, "this user may not open that port"),
            (ErrorKind::AddrNotAvailable, "the host has no such address"),
        ] {
            let failure = explain(Listen::PUBLIC, &kind.into());
            assert_eq!(failure.message, format!("cannot listen on port 80: {reason}"));
            assert!(failure.hint.unwrap().contains("`proxy.listen`"));
        }
    }

    #[test]
    fn listeners_overlap_where_one_covers_the_other() {
        let at = |address: &str| Listen { address: address.parse().ok(), port: 80 };
        for (a, b, expected) in [
            ("all", "127.0.0.1", true),
            ("all", "::", true),
            ("0.0.0.0", "127.0.0.1", true),
            ("0.0.0.0", "::1", false),
            ("127.0.0.1", "127.0.0.2", false),
            ("all", "all", false),
        ] {
            assert_eq!((overlap(at(a), at(b)), overlap(at(b), at(a))), (expected, expected));
        }
    }
}
