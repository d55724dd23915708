//! Runs the gateway of one network of a group, which gives the members their internal names.
//!
//! The proxy is on the host's network, which a firewall may close to containers. A gateway is on
//! the group's network. It gives each name an address there, accepts the connections to it, and
//! passes each socket to the proxy.
//!
//! Only the ports that speak HTTP are known. For all others, routing rules keep the kernel from
//! answering, and the gateway reads the first packet from the wire: `tcp` then accepts or refuses
//! the connection as a replica does, and `udp` starts to relay that port.

mod capture;
mod control;
mod dispatch;
mod dns;
mod interface;
mod listener;
mod name_table;
mod netlink;
mod packet;
mod state;
mod tcp;
mod udp;
mod zone;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use cutover_protocol::gateway::MEMBERS_ONLY_OFFSET;
use cutover_protocol::{Code, Failure};
use cutover_spec::Network;
use cutover_state::{ProxyDir, socket};
use tokio::sync::Mutex;

use crate::lock_file;
use crate::net::open_files;
use dispatch::Dispatcher;
pub use dns::DnsSettings;
use interface::Interface;
pub use name_table::MAX_NAMES;
use state::State;

/// Serves until a fatal error. `address` must be on an interface, in a network of `prefix` bits in
/// which nothing else uses the [`MEMBERS_ONLY_OFFSET`] addresses after it.
pub async fn run(
    dir: ProxyDir,
    network: Network,
    address: Ipv4Addr,
    prefix: u8,
) -> Result<(), Failure> {
    let dns = DnsSettings::from_resolv_conf(&fs_err::read_to_string("/etc/resolv.conf")?);
    run_with(dir, network, address, prefix, dns).await
}

/// As [`run`], with other DNS settings than the machine's.
pub async fn run_with(
    dir: ProxyDir,
    network: Network,
    address: Ipv4Addr,
    prefix: u8,
    mut dns: DnsSettings,
) -> Result<(), Failure> {
    open_files::raise_limit();
    let folder = dir.gateway(&network.to_string());
    cutover_state::private_dir(&folder)?;
    let Some(_running) = lock_file::try_lock(&folder.join("gateway.lock"))? else {
        let message = format!("the gateway of {network} is already running");
        return Err(Failure::new(Code::Internal, message));
    };
    let path = dir.gateway_socket(&network.to_string());
    let _ = std::fs::remove_file(&path);

    let interface = Arc::new(Interface::find(address, prefix)?);
    let captures = interface.intercept()?;
    let dispatcher = Arc::new(Dispatcher::new(dir, interface.subnet));
    let state = State::restore(&folder, network, interface.clone(), dispatcher.clone()).await?;
    let zone = state.zone.clone();
    let own = SocketAddr::from((address, dns.port));
    // Forwarding to itself would loop forever.
    dns.upstreams.retain(|upstream| *upstream != own);
    let upstreams = Arc::new(dns::Upstreams::new(dns.upstreams));
    let server = dns::Server::bind(own, zone.clone(), Some(upstreams.clone())).await?;
    interface.add(MEMBERS_ONLY_OFFSET)?;
    let second = SocketAddr::from((interface.address_of(MEMBERS_ONLY_OFFSET), dns.port));
    let members_only = dns::Server::bind(second, zone.clone(), None).await?;
    let socket = socket::listen(&path)?;
    let state = Arc::new(Mutex::new(state));
    let other_ports = async {
        let Some((syns, datagrams)) = captures else { return std::future::pending().await };
        tokio::select! {
            never = tcp::serve(syns, state.clone(), zone.clone(), dispatcher) => never,
            never = udp::serve(datagrams, interface, zone.clone()) => never,
        }
    };
    tokio::select! {
        never = server.serve() => match never {},
        never = members_only.serve() => match never {},
        never = other_ports => match never {},
        never = control::serve(socket, state.clone(), upstreams) => match never {},
    }
}
