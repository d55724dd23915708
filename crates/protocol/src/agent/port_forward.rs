//! Defines the calls that carry TCP connections to a replica, for `port-forward`.
//!
//! A connection has at most one read and one write under way. That keeps its bytes in order, and a
//! slow end holds up only its own connection.

use cutover_spec::ServiceName;
use serde::{Deserialize, Serialize};

use crate::console::Data;

/// The most bytes of one read or write.
pub const MAX_PORT_DATA: usize = 256 << 10;

/// Connects to a ready replica, and answers with the connection's number, which is never 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenPort {
    pub service: ServiceName,
    pub port: u16,
}

/// Answers with the next bytes, or with none once the replica has sent all.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadPort {
    pub connection: u64,
}

/// Answers once the bytes are written. With none, it ends that direction.
#[derive(Debug, Serialize, Deserialize)]
pub struct WritePort {
    pub connection: u64,
    pub data: Data,
}

/// Ends a connection, with its read and its write. It may be unknown.
#[derive(Debug, Serialize, Deserialize)]
pub struct ClosePort {
    pub connection: u64,
}
