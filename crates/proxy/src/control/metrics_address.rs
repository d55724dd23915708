//! Keeps an address for metrics apart from those for traffic.

use cutover_protocol::proxy::Route;
use cutover_protocol::{Code, Failure};
use cutover_spec::Listen;

use super::listener::overlap;

/// `routes` may hold the one that `route` replaces, whose listeners are still open.
pub fn check<'a>(route: &'a Route, routes: impl Iterator<Item = &'a Route>) -> Result<(), Failure> {
    for other in routes.chain([route]) {
        keep_from_traffic(route, other)?;
        keep_from_traffic(other, route)?;
        if let Some((wanted, held)) = route.options.metrics.zip(other.options.metrics)
            && overlap(wanted, held)
        {
            let service = &other.service;
            let message = format!(
                "cannot serve metrics on {wanted}: it overlaps {held}, which {service} uses"
            );
            return Err(Failure::new(Code::PortTaken, message)
                .hint("write the same address in `proxy.metrics`, or another port"));
        }
    }
    Ok(())
}

fn keep_from_traffic(measured: &Route, serving: &Route) -> Result<(), Failure> {
    let Some(metrics) = measured.options.metrics else { return Ok(()) };
    let clashes = |listen: &Listen| *listen == metrics || overlap(*listen, metrics);
    let Some(traffic) = serving.listens().find(clashes) else { return Ok(()) };
    let message = format!(
        "the metrics of {} on {metrics} and the traffic of {} on {traffic} cannot share a port",
        measured.service, serving.service
    );
    Err(Failure::new(Code::PortTaken, message).hint("give `proxy.metrics` a port of its own"))
}
