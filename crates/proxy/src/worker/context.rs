//! Holds what the tasks of one worker thread share.

use std::rc::Rc;
use std::sync::Arc;

use super::{Connections, WorkerStatus};
use crate::message::Storage;
use crate::routing::Routing;
use crate::telemetry::AccessLog;
use crate::upstream::Pool;

pub struct Worker {
    pub routing: Arc<Routing>,
    pub pool: Pool,
    pub connections: Rc<Connections>,
    pub log: AccessLog,
    pub storage: Arc<Storage>,
    pub status: Arc<WorkerStatus>,
}
