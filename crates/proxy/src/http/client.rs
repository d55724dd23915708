//! Holds what the requests of one client connection share.

use std::cell::Cell;
use std::rc::Rc;

use cutover_spec::ConnectionLimits;

use super::head_scan::HeadScan;
use super::upgrade::Tunnel;
use crate::message::Remote;
use crate::routing::Entrypoint;
use crate::worker::{ClientGuard, ConnectionPermit, ConnectionState, Worker};

pub struct Client {
    pub worker: Rc<Worker>,
    pub entrypoint: Entrypoint,
    pub remote: Remote,
    /// The limits at the time when it connected.
    pub limits: ConnectionLimits,
    pub state: Rc<ConnectionState>,
    pub head_scan: HeadScan,
    /// The next write begins an HTTP/1 response.
    pub begins_response: Cell<bool>,
    /// Set by a 101 response, and run once that has been sent.
    pub tunnel: Cell<Option<Box<Tunnel>>>,
    pub _permit: ConnectionPermit,
    pub _guard: ClientGuard,
}
