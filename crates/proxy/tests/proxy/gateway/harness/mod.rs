//! The gateway of the group `shop`, and DNS on either side of it.

mod dns;
mod gateway;

pub use dns::{
    A, AAAA, Answer, REFUSED, SERVFAIL, TLSA, TRANSPORTS, Transport, UpstreamDns, query,
};
pub use gateway::{Network, internal};
