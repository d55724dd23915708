//! The sockets that clients connect to.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use cutover_spec::Listen;
use tokio::task::JoinHandle;

use crate::routing::Entrance;
use crate::sockets;
use crate::traffic::Workers;

pub struct Listener {
    socket: Arc<tokio::net::TcpListener>,
    accepting: JoinHandle<()>,
}

impl Listener {
    pub fn start(listen: Listen, socket: TcpListener, workers: Arc<Workers>) -> io::Result<Self> {
        let socket = Arc::new(sockets::register(socket)?);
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
    loop {
        let (stream, peer) = sockets::accept(&socket).await;
        match stream.into_std() {
            Ok(stream) => workers.seat().fill(stream, peer, Entrance::Public(listen)),
            Err(error) => tracing::warn!("failed to take a connection on {listen}: {error}"),
        }
    }
}

/// `key` is the setting that chose the port.
pub fn bind(listen: Listen, key: &str) -> Result<TcpListener, Failure> {
    let at = |address: IpAddr| {
        sockets::listen(SocketAddr::new(address, listen.port), listen.address.is_none())
    };
    let bound = match listen.address {
        Some(address) => at(address),
        None => at(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse => Err(error),
            _ => at(Ipv4Addr::UNSPECIFIED.into()),
        }),
    };
    bound.map_err(|error| explain(listen, key, &error))
}

fn explain(listen: Listen, key: &str, error: &io::Error) -> Failure {
    let port = listen.port;
    let (reason, hint) = match error.kind() {
        ErrorKind::AddrInUse => (
            "another program is using it",
            format!(
                "free the port (`ss -ltnp 'sport = :{port}'` shows who holds it), or choose \
                 another with `{key}`"
            ),
        ),
        ErrorKind::PermissionDenied => (
            "this user may not open that port",
            format!(
                "choose a port from 1024 up with `{key}`, or allow it with \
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

pub fn shared_with_peers(listen: Listen) -> Failure {
    Failure::new(Code::PortTaken, format!("{listen} cannot be for both clients and other hosts"))
        .hint("choose another with `peers.port` or `proxy.listen`")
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
            let failure = explain(Listen::PUBLIC, "proxy.listen", &kind.into());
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
