//! A group's gateway: the names of the group's members, and the way from them to the proxy.
//!
//! The proxy is on the host's network, where a firewall may keep containers from it. A gateway is on
//! the group's network. It gives each name an address there, accepts the connections to it, and
//! passes each socket to the proxy. It carries no byte of them, so its end breaks none.
//!
//! - `directory` decides each name's address and each port's service, and `state` carries that out.
//! - `dns` answers the names, and `delivery` passes the connections on.

mod calls;
mod delivery;
mod directory;
mod dns;
mod interface;
#[cfg(target_os = "linux")]
mod netlink;
mod state;

use std::fs::{File, TryLockError};
use std::net::Ipv4Addr;
use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use cutover_spec::Group;
use cutover_state::{ProxyDir, socket};

pub use directory::MAX_NAMES;
pub use dns::Dns;
use interface::Interface;
use state::State;

/// Serves until a fatal error. `address` must be on an interface, in a network of `prefix` bits in
/// which nothing else uses the [`MAX_NAMES`] addresses after it.
pub async fn run(
    home: ProxyDir,
    group: Group,
    address: Ipv4Addr,
    prefix: u8,
) -> Result<(), Failure> {
    let dns = Dns::from_resolv_conf(&fs_err::read_to_string("/etc/resolv.conf")?);
    run_with(home, group, address, prefix, dns).await
}

/// As [`run`], with other DNS settings than the machine's.
pub async fn run_with(
    home: ProxyDir,
    group: Group,
    address: Ipv4Addr,
    prefix: u8,
    dns: Dns,
) -> Result<(), Failure> {
    crate::descriptors::raise_limit();
    let _running = lock(&home, &group)?;
    let path = home.gateway_socket(group.as_str());
    let _ = std::fs::remove_file(&path);

    let interface = Interface::find(address, prefix)?;
    let state = State::restore(home, group.clone(), interface).await?;
    let server = dns::Server::bind(address, &group, state.names(), dns).await?;
    let socket = socket::listen(&path)?;
    tokio::select! {
        never = server.serve() => match never {},
        never = calls::serve(socket, Arc::new(state.into())) => match never {},
    }
}

/// Locked while the file is open.
fn lock(home: &ProxyDir, group: &Group) -> Result<File, Failure> {
    let folder = home.gateway(group.as_str());
    cutover_state::private_dir(&folder)?;
    let file = crate::control::open_lock(&folder.join("gateway.lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(Failure::new(Code::Internal, format!("the gateway of {group} is already running")))
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
