//! Has the proxy run the rounds of a shadow step, against this host's old and new replicas.

use cutover_plan::analysis::shadow::RoundReport;
use cutover_protocol::agent::RunShadow;
use cutover_protocol::proxy::{Request, ShadowRound};
use cutover_protocol::{Code, Failure};
use cutover_spec::{ReplicaSpec, ServiceName};

use crate::reconcile::desired;
use crate::routing::route::targets;
use crate::service::Service;
use crate::state::out_of_order;

/// Fails once a new replica has.
pub async fn run_round(service: &Service, call: RunShadow) -> Result<RoundReport, Failure> {
    let round = plan_round(service, call)?;
    service.state().rollout.mark_analysed();
    let answer = service.deps.proxies.ask::<RoundReport>(&Request::Shadow(Box::new(round))).await;
    let mut report = answer.map_err(|failure| {
        let message = format!("the proxy could not run `rollout.shadow`: {failure}");
        Failure::new(Code::ProxyDown, message).hint("run the command again")
    })?;
    if !report.comparisons.is_empty() {
        let redactor = service.state().redactor();
        for comparison in &mut report.comparisons {
            comparison.path = redactor.apply(std::mem::take(&mut comparison.path));
        }
    }
    Ok(report)
}

fn plan_round(service: &Service, call: RunShadow) -> Result<ShadowRound, Failure> {
    let state = service.state();
    let pending = state.rollout_for(&call.generation)?;
    let (release, settings) = (&pending.release, pending.settings.policy.shadow.as_deref());
    let (plan, route) = desired::plan(&state, service.now());
    let mut old = route.map(|route| route.targets).unwrap_or_default();
    old.retain(|target| target.revision != release.revision);
    Ok(ShadowRound {
        service: service.name.clone(),
        began: call.began,
        settings: settings.ok_or_else(out_of_order)?.clone(),
        headers: listed_headers(&service.name, &release.template),
        old,
        new: if call.is_over { Vec::new() } else { targets(&state, &plan.candidates, release) },
        focus: call.focus,
    })
}

/// What the proxy would add to a user's request, so that the app answers a listed one in the same way.
fn listed_headers(service: &ServiceName, template: &ReplicaSpec) -> Vec<(String, String)> {
    let proxy = template.proxy.as_ref();
    let scheme = if proxy.is_some_and(|proxy| proxy.tls.is_some()) { "https" } else { "http" };
    let rules = proxy.map(|proxy| &proxy.rules).filter(|rules| rules.strips_path);
    let host = template.probe_host(service);
    let headers = [
        ("host", host.as_deref()),
        ("user-agent", Some("cutover-shadow")),
        ("accept", Some("text/html, */*")),
        ("x-forwarded-host", host.as_deref()),
        ("x-forwarded-proto", Some(scheme)),
        ("x-forwarded-prefix", rules.map(|rules| rules.path.as_str())),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
        .collect()
}
