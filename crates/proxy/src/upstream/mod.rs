//! Connects to apps, pools the connections, and speaks HTTP/1.1 or h2c on them.

mod decoder;
mod encoder;
mod error;
mod h2c;
mod http1;

mod pool;
mod response_head;
mod sender;
mod socket;

pub use error::{SendError, SendResult};

pub use pool::{Checkout, Connection, InFlight, MAX_IDLE, Pool, SAFE_IDLE};
pub use sender::{Sender, dial_peer};
