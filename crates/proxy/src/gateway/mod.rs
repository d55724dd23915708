//! Runs a group's gateway, which gives the group's services their internal names.
//!
//! The proxy is on the host's network, which a firewall may close to containers. A gateway is on
//! the group's network. It gives each name an address there, accepts the connections to it, and
//! passes each socket to the proxy. No traffic flows through it, so its restart breaks no
//! connection.

mod control;
mod dispatch;
mod dns;
mod interface;
mod name_table;
#[cfg(target_os = "linux")]
mod netlink;
mod state;

use std::net::Ipv4Addr;
use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use cutover_spec::Group;
use cutover_state::{ProxyDir, socket};

use crate::lock_file;
use crate::net::open_files;
pub use dns::DnsSettings;
use interface::Interface;
pub use name_table::MAX_NAMES;
use state::State;

/// Serves until a fatal error. `address` must be on an interface, in a network of `prefix` bits in
/// which nothing else uses the [`MAX_NAMES`] addresses after it.
pub async fn run(
    dir: ProxyDir,
    group: Group,
    address: Ipv4Addr,
    prefix: u8,
) -> Result<(), Failure> {
    let dns = DnsSettings::from_resolv_conf(&fs_err::read_to_string("/etc/resolv.conf")?);
    run_with(dir, group, address, prefix, dns).await
}

/// As [`run`], with other DNS settings than the machine's.
pub async fn run_with(
    dir: ProxyDir,
    group: Group,
    address: Ipv4Addr,
    prefix: u8,
    dns: DnsSettings,
) -> Result<(), Failure> {
    open_files::raise_limit();
    let folder = dir.gateway(group.as_str());
    cutover_state::private_dir(&folder)?;
    let Some(_running) = lock_file::try_lock(&folder.join("gateway.lock"))? else {
        let message = format!("the gateway of {group} is already running");
        return Err(Failure::new(Code::Internal, message));
    };
    let path = dir.gateway_socket(group.as_str());
    let _ = std::fs::remove_file(&path);

    let interface = Interface::find(address, prefix)?;
    let state = State::restore(dir, group.clone(), interface).await?;
    let server = dns::Server::bind(address, &group, state.zone.clone(), dns).await?;
    let socket = socket::listen(&path)?;
    tokio::select! {
        never = server.serve() => match never {},
        never = control::serve(socket, Arc::new(state.into())) => match never {},
    }
}
