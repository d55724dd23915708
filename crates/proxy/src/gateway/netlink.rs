//! Adds an address to an interface, as `ip address replace` does. See rtnetlink(7).

use std::io;
use std::net::Ipv4Addr;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LENGTH: usize = 16;
const NLMSG_ERROR: u16 = 2;
const RTM_NEWADDR: u16 = 20;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_REPLACE: u16 = 0x100;
const NLM_F_CREATE: u16 = 0x400;
const AF_INET: u8 = 2;
const IFA_LOCAL: u16 = 2;

/// The interface that has `address`.
pub fn index_of(address: Ipv4Addr) -> io::Result<u32> {
    let found = if_addrs::get_if_addrs()?.into_iter().find(|interface| interface.ip() == address);
    found.and_then(|interface| interface.index).ok_or_else(|| {
        io::Error::new(io::ErrorKind::AddrNotAvailable, format!("no interface has {address}"))
    })
}

/// Succeeds if the address is there already. Never waits, as the kernel answers during the send.
pub fn add_address(index: u32, address: Ipv4Addr, prefix: u8) -> io::Result<()> {
    let body = [
        // struct ifaddrmsg, with no flags and global scope
        &[AF_INET, prefix, 0, 0][..],
        &index.to_ne_bytes(),
        // struct rtattr
        &8u16.to_ne_bytes(),
        &IFA_LOCAL.to_ne_bytes(),
        &address.octets(),
    ]
    .concat();
    let request = [
        // struct nlmsghdr, with no sequence number or sender
        &((HEADER_LENGTH + body.len()) as u32).to_ne_bytes()[..],
        &RTM_NEWADDR.to_ne_bytes(),
        &(NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE).to_ne_bytes(),
        &[0; 8],
        &body,
    ]
    .concat();

    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
    rustix::net::sendto(&socket, &request, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
    // A header and an error number. The rest repeats the request.
    let mut answer = [0; HEADER_LENGTH + 4];
    let (length, _) = rustix::net::recv(&socket, &mut answer, RecvFlags::empty())?;
    if length < answer.len() || answer[4..6] != NLMSG_ERROR.to_ne_bytes() {
        return Err(io::Error::other("the kernel gave an unknown answer"));
    }
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
    }
}
