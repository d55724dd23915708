//! Adds to a plan what `--take-over` stops and keeps.

use cutover_backend::{HostFailure, PlanReport};
use cutover_fleet::{KeptMount, TakeoverPlan};
use cutover_protocol::Failure;
use cutover_spec::Host;
use serde_json::json;

use crate::output::{Report, listed};

/// An agent plans a plain deploy, so it reports Compose's ports and data as obstacles. One whose hint
/// asks for more than the flag stays.
pub fn drop_settled_obstacles(plans: &mut [PlanReport]) {
    let asks_for_it = |failure: &mut Failure| {
        failure.hint.as_ref().is_some_and(|hint| {
            hint.contains("deploy with `--take-over`") && !hint.contains("and deploy with")
        })
    };
    for host in plans.iter_mut().flat_map(|plan| &mut plan.hosts) {
        host.obstacle.take_if(asks_for_it);
    }
}

/// Puts it first in the report, and gives its obstacles.
pub fn add_to(report: &mut Report, host: &Host, plan: TakeoverPlan) -> Vec<HostFailure> {
    let mut lines = vec![format!("takeover on {host}:")];
    if !plan.has_containers {
        lines.push(
            "  no container of the project is left; only the deploy looks for its folders"
                .to_owned(),
        );
    }
    if !plan.stops.is_empty() {
        lines.push(format!("  stops {}", listed(&plan.stops)));
        lines.push("  the app is down from then until its members have started".to_owned());
    }
    for KeptMount { member, source, path } in &plan.keeps {
        lines.push(format!("  keeps {source}, at {path} in {member}"));
    }
    lines.push(String::new());
    lines.append(&mut report.lines);
    report.lines = lines;
    report.data["takeover"] = json!(plan);
    plan.obstacles.into_iter().map(|failure| HostFailure::new(host, failure)).collect()
}
