//! The private authority of a fleet, and mutual TLS between its hosts.

mod authority;
mod channel;

pub use authority::{Bearer, found, is_due, issue, self_signed};
pub use channel::{Tls, dial, hear, tune};
