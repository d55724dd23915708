//! Waits for the proxy to have a service's route and certificates.

use std::time::Duration;

use cutover_protocol::proxy::Route;
use cutover_protocol::status::{CertificateState, CertificateStatus};
use cutover_protocol::{Code, Failure, Progress};
use cutover_runtime::ProgressSink;

use crate::reconcile::desired;
use crate::rollout::wait::ROUTE_TIMEOUT;
use crate::service::Service;
use crate::state::ServiceState;

/// How long a command waits to report how a first order went. The order goes on without it.
const FIRST_ORDER: Duration = Duration::from_secs(30);

fn desired_route(service: &Service, state: &ServiceState) -> Option<Route> {
    desired::plan(state, service.now()).1.map(|route| service.deps.certificates.add_to(route))
}

/// Waits until the proxy has the route as it should be now.
pub async fn routed(service: &Service) -> Result<(), Failure> {
    let is_routed = |state: &ServiceState| state.routing.route().is(&desired_route(service, state));
    if !service.wait_until(ROUTE_TIMEOUT, is_routed).await {
        return Err(service.obstacle_or(Code::ProxyDown, "the proxy has not taken the route"));
    }
    Ok(())
}

pub fn certificates(service: &Service, state: &ServiceState) -> Vec<CertificateStatus> {
    let sent = state.routing.route().sent().cloned();
    let route = sent.unwrap_or_else(|| desired_route(service, state));
    route.map(|route| service.deps.certificates.status(&route)).unwrap_or_default()
}

pub async fn report_certificates(service: &Service, report: ProgressSink<'_>) {
    let is_awaited = |status: &CertificateStatus| {
        status.state == CertificateState::Missing && status.failure.is_none()
    };
    let is_settled = |state: &ServiceState| !certificates(service, state).iter().any(is_awaited);
    if !is_settled(&service.state()) {
        service.wait_until(FIRST_ORDER, is_settled).await;
    }
    for status in certificates(service, &service.state()) {
        report(Progress::Certificate(status));
    }
}
