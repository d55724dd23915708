//! Chooses a free loopback port for a replica.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::Ipv4Addr;

use cutover_protocol::{Code, Failure};
use tokio::net::TcpSocket;

/// Below the range from which the kernel picks ports for outgoing connections.
const PORTS: std::ops::Range<u16> = 20000..32000;
/// How many claims are kept. The process of an older one has long since bound its port.
const MAX_CLAIMS: usize = 128;

/// Until its process binds it, a port looks free to the other installations on this machine. The
/// claims keep them from choosing it too, and routing their requests to that process.
#[derive(Default)]
pub struct Ports {
    claims: VecDeque<(u16, Claim)>,
}

impl Ports {
    /// A port that nothing listens on or has claimed, and that is not `taken`.
    pub fn choose(&mut self, taken: &HashSet<u16>) -> Result<u16, Failure> {
        let (port, claim) = (std::iter::repeat_with(|| fastrand::u16(PORTS)).take(1000))
            .filter(|port| self.claims.iter().all(|(claimed, _)| claimed != port))
            .filter(|port| !taken.contains(port) && is_free(*port))
            .find_map(|port| Some((port, claim(port).ok()?)))
            .ok_or_else(|| Failure::new(Code::PortTaken, "no port is free for a replica"))?;
        self.claims.truncate(MAX_CLAIMS - 1);
        self.claims.push_front((port, claim));
        Ok(port)
    }
}

pub fn is_free(port: u16) -> bool {
    probe(port).is_ok()
}

/// It never listens. A child that another thread spawns holds it until its `exec`, and a listener
/// would keep the port taken for that long.
fn probe(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(socket)
}

type Claim = Option<std::os::unix::net::UnixDatagram>;

/// An abstract socket's name is shared by exactly those who share the ports, and ends with its holder.
#[cfg(target_os = "linux")]
fn claim(port: u16) -> io::Result<Claim> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};
    let name = SocketAddr::from_abstract_name(format!("cutover.port.{port}"))?;
    UnixDatagram::bind_addr(&name).map(Some)
}

#[cfg(not(target_os = "linux"))]
fn claim(_: u16) -> io::Result<Claim> {
    Ok(None)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_listener_takes_a_port_and_a_probe_that_lives_on_does_not() {
        let inherited = probe(0).unwrap();
        let address = inherited.local_addr().unwrap();
        assert!(is_free(address.port()));
        let _listener = std::net::TcpListener::bind(address).unwrap();
        assert!(!is_free(address.port()));
    }

    #[test]
    fn installations_on_one_machine_never_choose_the_same_port() {
        let mut installations: [Ports; 5] = Default::default();
        let mut chosen = HashSet::new();
        for _ in 0..100 {
            for ports in &mut installations {
                assert!(chosen.insert(ports.choose(&HashSet::new()).unwrap()));
            }
        }
    }
}
