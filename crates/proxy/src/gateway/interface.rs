//! Adds the gateway's addresses to its network interface, and decides which ports the kernel answers.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use cutover_protocol::gateway::MEMBERS_ONLY_OFFSET;
use cutover_protocol::{Code, Failure};
use cutover_spec::Protocol;
use ipnet::{IpAdd, Ipv4Net};

use super::capture::Capture;
use super::netlink::{Rule, add_address};
use super::packet::{TCP, UDP};

/// The priorities of the routing rules. The kernel's own, which delivers all packets, starts at 0.
const OWN_ADDRESS: u32 = 10;
const OPEN_PORTS: u32 = 20;
const OTHER_PORTS: u32 = 30;
const THE_REST: u32 = 40;
/// No rule can name port 65535, so the kernel always answers there.
const LAST_PORT: u16 = u16::MAX - 1;

pub struct Interface {
    /// Its address is the gateway's own.
    pub subnet: Ipv4Net,
    /// Its index and name. None for loopback, which has every address of its network already, and
    /// whose rules are the whole machine's.
    device: Option<(u32, String)>,
}

impl Interface {
    pub fn find(address: Ipv4Addr, prefix: u8) -> Result<Self, Failure> {
        let last = address.saturating_add(u32::from(MEMBERS_ONLY_OFFSET));
        let subnet = Ipv4Net::new(address, prefix).ok().filter(|subnet| last < subnet.broadcast());
        let Some(subnet) = subnet else {
            let message =
                format!("{address}/{prefix} has no room for {MEMBERS_ONLY_OFFSET} more addresses");
            return Err(Failure::new(Code::Internal, message));
        };
        let device = if address.is_loopback() { None } else { Some(device_of(address)?) };
        Ok(Self { subnet, device })
    }

    pub fn address_of(&self, slot: u8) -> Ipv4Addr {
        self.subnet.addr().saturating_add(u32::from(slot))
    }

    pub fn slot_of(&self, address: Ipv4Addr) -> Option<u8> {
        address.to_bits().checked_sub(self.subnet.addr().to_bits())?.try_into().ok()
    }

    /// An address is never removed, so that a client that has cached it is refused at once.
    pub fn add(&self, slot: u8) -> io::Result<()> {
        let (Some((index, _)), address) = (&self.device, self.address_of(slot)) else {
            return Ok(());
        };
        add_address(*index, address, self.subnet.prefix_len()).map_err(|error| {
            io::Error::new(error.kind(), format!("the gateway failed to take {address}: {error}"))
        })
    }

    pub fn intercepts(&self) -> bool {
        self.device.is_some()
    }

    /// Keeps the kernel from refusing what is sent to the names, and returns the SYNs and the
    /// datagrams for the gateway to answer.
    pub fn intercept(&self) -> io::Result<Option<(Capture, Capture)>> {
        let Some((_, name)) = &self.device else { return Ok(None) };
        let own = self.subnet.addr();
        let intercept = || {
            let captures = (Capture::syns(own)?, Capture::datagrams(own)?);
            for address in [own, self.address_of(MEMBERS_ONLY_OFFSET)] {
                Rule { priority: OWN_ADDRESS, destination: Some(address), ..Rule::default() }
                    .add()?;
            }
            for protocol in [TCP, UDP] {
                let (interface, ports) = (Some(name.as_str()), Some((protocol, 1, LAST_PORT)));
                Rule { priority: OTHER_PORTS, interface, ports, drops: true, destination: None }
                    .add()?;
            }
            Rule { priority: THE_REST, ..Rule::default() }.add()?;
            Rule::default().remove().map(|()| Some(captures))
        };
        intercept().map_err(|error| {
            let needs = "Linux 4.17 or later, with packet sockets and policy routing";
            io::Error::new(error.kind(), format!("the gateway needs {needs}: {error}"))
        })
    }

    /// Lets the packets for a port reach its sockets.
    pub fn open(&self, address: SocketAddrV4, protocol: Protocol) -> io::Result<()> {
        self.rule(address, protocol).map_or(Ok(()), |rule| rule.add())
    }

    pub fn close(&self, address: SocketAddrV4, protocol: Protocol) -> io::Result<()> {
        self.rule(address, protocol).map_or(Ok(()), |rule| rule.remove())
    }

    fn rule(&self, address: SocketAddrV4, protocol: Protocol) -> Option<Rule<'static>> {
        let protocol = if protocol == Protocol::Tcp { TCP } else { UDP };
        (self.intercepts() && address.port() <= LAST_PORT).then(|| Rule {
            priority: OPEN_PORTS,
            destination: Some(*address.ip()),
            ports: Some((protocol, address.port(), address.port())),
            ..Rule::default()
        })
    }
}

fn device_of(address: Ipv4Addr) -> io::Result<(u32, String)> {
    let found = if_addrs::get_if_addrs()?.into_iter().find(|interface| interface.ip() == address);
    found.and_then(|interface| Some((interface.index?, interface.name))).ok_or_else(|| {
        io::Error::new(io::ErrorKind::AddrNotAvailable, format!("no interface has {address}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_block_must_end_before_the_broadcast_address() {
        let fits = |last, prefix| Interface::find([127, 0, 0, last].into(), prefix).is_ok();
        assert!(fits(133, 24) && fits(255, 16) && fits(1, 25));
        assert!(!fits(134, 24) && !fits(1, 26) && !fits(1, 32) && !fits(1, 200));
    }
}
