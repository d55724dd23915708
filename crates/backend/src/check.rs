//! Words what `status --check` reports: each host's problems, and where hosts disagree.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::problem::Problem;
use cutover_protocol::status::ServiceStatus;
use cutover_spec::{Host, Selector, Service, ServiceName};

use crate::totals::totals;
use crate::{OnHost, listed};

pub fn nothing(selector: &Selector) -> String {
    match selector.to_string().as_str() {
        "*" => "nothing is deployed".to_owned(),
        other => format!("{other} is not deployed"),
    }
}

/// The copies of an accessory on hosts that its file does not list. The members there use that copy.
pub fn unlisted_copies(file: &Service, statuses: &[OnHost<ServiceStatus>]) -> Vec<String> {
    let mut found = Vec::new();
    for OnHost { host, value } in statuses {
        let is_listed = file.hosts.iter().any(|listed| file.is_same_host(listed, host));
        if value.service == file.name && file.is_accessory() && value.is_deployed && !is_listed {
            found.push(format!("{} is on {host}, which its file does not list", file.name));
        }
    }
    found
}

/// One problem, with all the hosts that have it.
pub struct FleetProblem<'a> {
    /// The first service that has it.
    pub service: &'a ServiceName,
    /// As the first of the hosts has it.
    pub problem: Problem,
    pub hosts: Vec<&'a Host>,
}

impl FleetProblem<'_> {
    pub fn sentence(&self) -> String {
        let mut hosts = listed(self.hosts.iter().take(3));
        if self.hosts.len() > 3 {
            hosts += &format!(" and {} more", self.hosts.len() - 3);
        }
        self.problem.sentence(self.service, &hosts)
    }
}

/// Lists each problem once, however many hosts or services have it, the likeliest cause first.
pub fn merge_problems<'a>(
    statuses: impl IntoIterator<Item = (&'a Host, &'a ServiceStatus)>,
) -> Vec<FleetProblem<'a>> {
    let mut merged: Vec<FleetProblem> = Vec::new();
    for (host, status) in statuses {
        for problem in status.current_problems() {
            let is_same = |known: &FleetProblem| {
                let has_same_owner = if problem.kind.is_shared() {
                    known.problem.message == problem.message
                } else {
                    *known.service == status.service
                };
                has_same_owner && known.problem.is_same(&problem)
            };
            match merged.iter().position(is_same) {
                Some(known) if merged[known].hosts.contains(&host) => {}
                Some(known) => merged[known].hosts.push(host),
                None => merged.push(FleetProblem {
                    service: &status.service,
                    problem,
                    hosts: vec![host],
                }),
            }
        }
    }
    merged.sort_by_key(|merged| merged.problem.kind);
    merged
}

/// All that `status --check` reports.
pub fn findings(
    hosts: &[&Host],
    statuses: &[OnHost<ServiceStatus>],
    selector: &Selector,
) -> Vec<String> {
    let problems = merge_problems(statuses.iter().map(|status| (&status.host, &status.value)));
    let sentences = problems.iter().map(FleetProblem::sentence);
    sentences.chain(disagreements(hosts, statuses, selector)).collect()
}

/// What no single host can know: that a service is missing somewhere, or differs between its hosts.
pub fn disagreements(
    hosts: &[&Host],
    statuses: &[OnHost<ServiceStatus>],
    selector: &Selector,
) -> Vec<String> {
    let mut by_service: BTreeMap<_, Vec<_>> = BTreeMap::new();
    statuses
        .iter()
        .for_each(|status| by_service.entry(&status.value.service).or_default().push(status));
    let mut findings = Vec::from_iter(by_service.is_empty().then(|| nothing(selector)));
    findings.extend(totals(statuses).filter_map(|total| total.finding()));
    for (service, found) in by_service {
        let is_named = *selector == Selector::from(service);
        let is_expected = |host: &Host| {
            is_named || found.iter().any(|answer| answer.value.deployed_to.contains(host))
        };
        let missing = hosts
            .iter()
            .filter(|host| is_expected(host) && found.iter().all(|answer| answer.host != ***host));
        findings.extend(missing.map(|host| format!("{service} is missing on {host}")));

        let closed: Vec<_> =
            found.iter().filter(|answer| answer.value.maintenance.is_some()).collect();
        if (1..found.len()).contains(&closed.len()) {
            let hosts = listed(closed.iter().map(|answer| &answer.host));
            findings.push(format!("{service} is in maintenance only on {hosts}"));
        }

        let revisions: BTreeSet<_> =
            found.iter().filter_map(|answer| answer.value.revision.as_ref()).collect();
        if revisions.len() > 1 {
            findings
                .push(format!("hosts run different revisions of {service}: {}", listed(revisions)));
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use cutover_protocol::problem::ProblemKind;
    use cutover_protocol::status::Health;

    use super::*;

    #[test]
    fn a_problem_is_reported_once_for_all_hosts_and_services_that_share_it() {
        let status = |host: &str, service: &str, kinds: &[ProblemKind]| {
            let absent = ServiceStatus::absent(service.parse().unwrap());
            let mut value = ServiceStatus { health: Health::Healthy, ..absent };
            value.detect_problems(
                kinds.iter().map(|kind| Problem::new(*kind, "it fails")).collect(),
            );
            OnHost { host: host.parse().unwrap(), value }
        };
        let statuses = [
            status("h1", "shop.web.web", &[ProblemKind::Requests, ProblemKind::Disk]),
            status("h1", "shop.db", &[ProblemKind::Disk]),
            status("h2", "shop.web.web", &[ProblemKind::Requests]),
        ];
        assert_eq!(
            findings(&[], &statuses, &Selector::new("*")),
            ["on h1: it fails", "shop.web.web on h1, h2: it fails"]
        );
    }
}
