//! The gateway's block of addresses, and the network interface that has them.

use std::io;
use std::net::Ipv4Addr;

use cutover_protocol::{Code, Failure};

use super::MAX_NAMES;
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
        let host_bits = u32::MAX.checked_shr(prefix.into()).unwrap_or(0);
        // The network's last address is for broadcasts.
        if !address.to_bits() & host_bits <= MAX_NAMES.into() {
            let message = format!("{address}/{prefix} has no room for {MAX_NAMES} more addresses");
            return Err(Failure::new(Code::Internal, message));
        }
        let index = (!address.is_loopback()).then(|| index_of(address)).transpose()?;
        Ok(Self { address, prefix, index })
    }

    pub fn address_of(&self, slot: u8) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address.to_bits() + u32::from(slot))
    }

    /// An address is never taken off again, so that a client that remembers it is refused at once.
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
