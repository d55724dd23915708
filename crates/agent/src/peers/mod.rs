//! Connects this host to the other hosts that run its services.

mod certs;
mod membership;
pub mod rpc;

pub use self::certs::PeerCerts;
pub use self::membership::{Peers, are_related};
