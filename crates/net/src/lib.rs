//! Sets up HTTP clients and their trust roots, posts webhooks, and opens mutual TLS between hosts.

mod authority;
pub mod http;
mod tunnel;
pub mod webhook;

pub use authority::{PeerIdentity, is_due, issue, new_authority, self_signed};
pub use tunnel::{Tls, accept_tunnel, open_tunnel, set_keepalive};
