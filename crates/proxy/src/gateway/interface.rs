//! Adds the gateway's addresses to its network interface.

use std::io;
use std::net::Ipv4Addr;

use cutover_protocol::{Code, Failure};
use ipnet::{IpAdd, Ipv4Net};

use super::name_table::MAX_NAMES;
#[cfg(target_os = "linux")]
use super::netlink::{add_address, index_of};

pub struct Interface {
    address: Ipv4Addr,
    prefix: u8,
    /// None for loopback, which has every address of its network already.
    index: Option<u32>,
}

impl Interface {
    pub fn find(address: Ipv4Addr, prefix: u8) -> Result<Self, Failure> {
        let last = address.saturating_add(u32::from(MAX_NAMES));
        if !Ipv4Net::new(address, prefix).is_ok_and(|network| last < network.broadcast()) {
            let message = format!("{address}/{prefix} has no room for {MAX_NAMES} more addresses");
            return Err(Failure::new(Code::Internal, message));
        }
        let index = if address.is_loopback() { None } else { Some(index_of(address)?) };
        Ok(Self { address, prefix, index })
    }

    pub fn address_of(&self, slot: u8) -> Ipv4Addr {
        self.address.saturating_add(u32::from(slot))
    }

    /// An address is never removed, so that a client that has cached it is refused at once.
    pub fn add(&self, slot: u8) -> io::Result<()> {
        let (Some(index), address) = (self.index, self.address_of(slot)) else { return Ok(()) };
        add_address(index, address, self.prefix).map_err(|error| {
            io::Error::new(error.kind(), format!("the gateway failed to take {address}: {error}"))
        })
    }
}

#[cfg(not(target_os = "linux"))]
fn index_of(_: Ipv4Addr) -> io::Result<u32> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a gateway needs Linux"))
}

#[cfg(not(target_os = "linux"))]
fn add_address(_: u32, _: Ipv4Addr, _: u8) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_block_must_end_before_the_broadcast_address() {
        let fits = |last, prefix| Interface::find([127, 0, 0, last].into(), prefix).is_ok();
        assert!(fits(134, 24) && fits(255, 16) && fits(1, 25));
        assert!(!fits(135, 24) && !fits(1, 26) && !fits(1, 32) && !fits(1, 200));
    }
}
