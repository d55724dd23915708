//! The parts of an agent that all its connections and tasks share.

use crate::acme::Certificates;
use crate::peers::Peers;
use crate::proxy::Proxies;
use crate::rpc::leases::Leases;
use crate::services::Services;
use crate::telemetry::sampler::Sampler;
use std::sync::Arc;

pub struct Agent {
    pub build: String,
    pub services: Arc<Services>,
    pub proxies: Arc<Proxies>,
    pub certificates: Arc<Certificates>,
    pub peers: Arc<Peers>,
    pub leases: Leases,
    pub sampler: Sampler,
}
