//! Talks to the host's proxy and to the gateways of its groups, and keeps them running.

mod client;
mod gateways;
mod transport;

pub use self::client::Proxies;
pub use self::gateways::Gateways;
pub use self::transport::Transport;
