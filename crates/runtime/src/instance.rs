//! Defines what a runtime observes of a replica: its state, its exit and its address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use cutover_spec::{MemberNames, ReplicaName, Revision, ServiceName};
use jiff::Timestamp;

use crate::LaunchKind;

/// A container or process that carries a service's labels.
#[derive(Debug, Clone, PartialEq)]
pub struct Instance {
    pub name: ReplicaName,
    pub kind: LaunchKind,
    pub service: ServiceName,
    /// None for an unmanaged container, whose name and labels are not those of a replica.
    pub revision: Option<Revision>,
    pub index: u32,
    /// It goes by its essential containers alone.
    pub state: InstanceState,
    pub optional_sidecars: Vec<OptionalSidecar>,
}

/// A sidecar with `essential: false`.
#[derive(Debug, Clone, PartialEq)]
pub struct OptionalSidecar {
    pub container: ReplicaName,
    /// The start of its latest run. None where its container has been removed.
    pub started: Option<Timestamp>,
    /// None while it runs.
    pub exit: Option<Exit>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum InstanceState {
    /// `started` tells one run from the next.
    Running {
        started: Timestamp,
        address: Option<Address>,
    },
    Exited(Exit),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: Option<i32>,
    pub out_of_memory: bool,
    /// The index of the sidecar that exited, where the replica's own container did not.
    pub sidecar: Option<usize>,
    /// Others of its containers still run.
    pub has_running_containers: bool,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.sidecar.is_some() { "has a sidecar that exited" } else { "exited" })?;
        if let Some(code) = self.code {
            write!(f, " with code {code}")?;
        }
        if self.out_of_memory { f.write_str(" (out of memory)") } else { Ok(()) }
    }
}

/// One for each network of a container. The last is repeated to fill the array.
pub type Addresses = [IpAddr; MemberNames::MAX_NETWORKS];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// A container has all the ports of an address.
    Container(Addresses),
    /// A container on the host's network has all the ports of loopback.
    Host,
    /// A process has one port of loopback.
    Loopback(u16),
    /// The host cannot reach a rootless container's address, so the engine forwards ports of loopback
    /// to those of the proxy and the checks.
    Forwarded { own: Addresses, ports: [Forward; Forward::MAX] },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Forward {
    pub container: u16,
    pub host: u16,
}

impl Forward {
    /// The most that one replica may have.
    pub const MAX: usize = 8;
}

impl Address {
    /// Where the port that the file names is found.
    pub fn socket(self, port: u16) -> SocketAddr {
        match self {
            Self::Container(address) => (address[0], port).into(),
            Self::Host => (Ipv4Addr::LOCALHOST, port).into(),
            Self::Loopback(port) => (Ipv4Addr::LOCALHOST, port).into(),
            Self::Forwarded { own, ports } => {
                match ports.iter().find(|forward| forward.container == port) {
                    Some(forward) => (Ipv4Addr::LOCALHOST, forward.host).into(),
                    None => (own[0], port).into(),
                }
            }
        }
    }

    /// Whether a connection to `socket` leads to this replica.
    pub fn has(self, socket: SocketAddr) -> bool {
        match self {
            Self::Forwarded { ports, .. } => {
                ports.iter().any(|forward| self.socket(forward.container) == socket)
            }
            _ => self.socket(socket.port()) == socket,
        }
    }

    /// Where the other containers of its group reach it, on each of its networks.
    pub fn in_group(self) -> Vec<IpAddr> {
        let (Self::Container(own) | Self::Forwarded { own, .. }) = self else { return Vec::new() };
        let mut own = own.to_vec();
        own.dedup();
        own
    }

    pub fn forwards(&self) -> &[Forward] {
        if let Self::Forwarded { ports, .. } = self { ports } else { &[] }
    }
}
