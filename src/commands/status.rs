//! `status`

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cutover_fleet::{OnHost, Partial};
use cutover_spec::{Host, Selector};
use cutover_wire::report::{Health, ReplicaState, ReplicaStatus, ServiceStatus};
use cutover_wire::{Code, Failure};
use serde_json::json;

use crate::arguments::{Options, Status};
use crate::output::{Done, Failed, Output, listed, word};
use crate::scope::Scope;

pub async fn run(arguments: Status, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let selector = scope.to_look_at(arguments.selection);
    let Partial { answers, failures } = cutover_fleet::status(&scope.reach, &selector).await?;
    if let Some(file) = scope.file.as_ref().filter(|_| options.hosts.is_none()) {
        cutover_fleet::left_behind(file, answers.iter().map(|it| &it.value))
            .into_iter()
            .for_each(&*scope.reach.sink);
    }

    let answered: Vec<_> = scope
        .reach
        .hosts
        .iter()
        .filter(|host| failures.iter().all(|it| it.host != **host))
        .collect();
    let lines = answered.iter().flat_map(|host| {
        let own: Vec<_> =
            answers.iter().filter(|it| it.host == **host).flat_map(describe).collect();
        if own.is_empty() { vec![format!("[{host}] {}", nothing(&selector))] } else { own }
    });
    let done = Failed::unless_empty(failures, Done::new(json!({"services": answers}), lines))?;
    let findings = findings(&answered, &answers, &selector);
    if arguments.check && !findings.is_empty() {
        return Err(Failed::from(Failure::new(Code::Degraded, findings.join("; "))).with(done));
    }
    Ok(done)
}

fn nothing(selector: &Selector) -> String {
    match selector.to_string().as_str() {
        "*" => "nothing is deployed".to_owned(),
        other => format!("{other} is not deployed"),
    }
}

fn describe(OnHost { host, value: status }: &OnHost<ServiceStatus>) -> Vec<String> {
    let ServiceStatus { service, live, declared, .. } = status;
    let revision = status.revision.as_ref().map_or("none", |revision| revision.as_str());
    let (ready, others): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|it| it.state == ReplicaState::Ready);
    let names = listed(ready.iter().map(|replica| &replica.name));
    let mut lines = vec![format!(
        "[{host}] {service} rev={revision} live={live}/{declared} [{names}] health={}",
        word(status.health)
    )];
    lines.extend(others.into_iter().map(explain));
    if status.desired != *declared {
        lines.push(format!(
            "  scaled to {}; the next deploy restores the file's count",
            status.desired
        ));
    }
    lines.extend(status.trouble.iter().map(|trouble| format!("  trouble: {trouble}")));
    lines.extend(status.locked_by.iter().map(|holder| format!("  locked by {holder}")));
    lines
}

fn explain(replica: &ReplicaStatus) -> String {
    let mut line = format!("  {}: {}", replica.name, word(replica.state).replace('_', " "));
    if replica.restarts > 0 {
        line += &format!(", {} restart(s)", replica.restarts);
    }
    line + &replica.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default()
}

/// All that `--check` holds against the hosts.
fn findings(
    hosts: &[&Host],
    statuses: &[OnHost<ServiceStatus>],
    selector: &Selector,
) -> Vec<String> {
    let mut by_service: BTreeMap<_, Vec<_>> = BTreeMap::new();
    statuses.iter().for_each(|it| by_service.entry(&it.value.service).or_default().push(it));
    let mut findings = Vec::from_iter(by_service.is_empty().then(|| nothing(selector)));
    for (service, found) in by_service {
        let unwell =
            found.iter().filter(|it| matches!(it.value.health, Health::Degraded | Health::Down));
        findings.extend(
            unwell.map(|it| format!("{service} is {} on {}", word(it.value.health), it.host)),
        );

        let is_named = *selector == Selector::from(service);
        let is_expected =
            |host: &Host| is_named || found.iter().any(|it| it.value.deployed_to.contains(host));
        let missing = hosts
            .iter()
            .filter(|host| is_expected(host) && found.iter().all(|it| it.host != ***host));
        findings.extend(missing.map(|host| format!("{service} is missing on {host}")));

        let revisions: BTreeSet<_> =
            found.iter().filter_map(|it| it.value.revision.as_ref()).collect();
        if revisions.len() > 1 {
            findings
                .push(format!("hosts run different revisions of {service}: {}", listed(revisions)));
        }
    }
    findings
}
