//! The private authority of a fleet, and mutual TLS between its hosts.

mod authority;
mod channel;
pub mod webhook;

pub use authority::{PeerIdentity, found, is_due, issue, self_signed};
pub use channel::{Tls, dial, hear, tune};
