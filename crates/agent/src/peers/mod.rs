//! Connects this host to the other hosts that run its services.

mod certs;
pub mod directory;
mod membership;
pub mod rpc;
pub mod server;

pub use self::certs::PeerCerts;
pub use self::membership::{Peers, are_related};
