//! The gateway of the group `shop`, and DNS on either side of it.

mod dns;
mod gateway;

pub use dns::{A, AAAA, Answer, NXDOMAIN, Outside, SERVFAIL, TLSA, TRANSPORTS, Transport, query};
pub use gateway::{Network, internal};
