//! Passes the state to the next agent, when the folder that this one has mounted was removed.
//!
//! The proxy's mount is as stale as the agent's. It serves until the next agent replaces it.

use std::path::PathBuf;

use cutover_protocol::Failure;
use cutover_protocol::proxy::{Request, Route};
use cutover_state::store::{self, Stored};
use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::reconcile::desired;
use crate::service::Dependencies;
use crate::telemetry::events::EventKind;

#[derive(Serialize, Deserialize)]
struct CutOffProxy {
    build: String,
    routes: Vec<Route>,
}

impl Stored for CutOffProxy {
    const FORMAT: u32 = 1;
}

fn path(deps: &Dependencies) -> PathBuf {
    deps.home.runtime().join("cut-off-proxy.json")
}

pub async fn to_new_home(agent: &Agent) -> Result<(), Failure> {
    let deps = &agent.services.deps;
    let build = deps.proxies.active_build().await;
    let mut routes = Vec::new();
    for service in agent.services.all() {
        let state = service.state();
        // Not the route that was sent last, since the proxy has been out of reach since.
        let route = desired::plan(&state, service.now()).1;
        routes.extend(route.map(|route| deps.certificates.add_to(route)));
    }
    let mut files = agent.mirror.files();
    files.insert(path(deps), store::encode(&CutOffProxy { build, routes })?);
    agent.installation.recreate_home(&files).await
}

/// Has a proxy serve, and gives its routes: those that the last agent has passed on, if it has.
pub async fn resume_routes(deps: &Dependencies) -> Vec<Route> {
    let Ok(Some(CutOffProxy { build, routes })) = store::read(&path(deps)) else {
        return deps.proxies.elect().await;
    };
    store::remove(&path(deps)).unwrap_or_else(|error| tracing::warn!("{error}"));
    let message =
        format!("{} was removed, and is written again from memory", deps.home.path().display());
    deps.events.note(EventKind::Agent, None, message);
    deps.proxies.remove(&build).await;
    deps.proxies.elect().await;
    for route in &routes {
        deps.proxies.send(&Request::Set(route.clone())).await.ok();
    }
    routes
}
