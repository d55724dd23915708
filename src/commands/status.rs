//! Runs `status`.

use std::time::Duration;

use cutover_backend::check::{findings, frozen, nothing, stray_copies};
use cutover_backend::totals::totals;
use cutover_backend::{Backend, OnHost, Partial};
use cutover_protocol::report::{Health, ReplicaState, ReplicaStatus, ServiceStatus};
use cutover_protocol::runner::PendingUndo;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector, Service};
use serde_json::json;

use crate::arguments::{Options, Status};
use crate::output::{
    CommandError, CommandResult, Hints, Output, Report, age, file_changed, listed, still_out,
    table, word,
};
use crate::scope::Scope;

pub async fn run(flags: Status, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, Duration::ZERO, output)?;
    let mut selection = flags.selection;
    if flags.labels.is_some() {
        selection.selector.get_or_insert(Selector::new("*"));
    }
    let selector = scope.selector_to_read(selection);
    let files = scope.services();
    let accessories = options.accessories(files.iter().copied());
    let selected: Vec<_> =
        files.iter().copied().filter(|file| selector.matches(&file.name)).collect();
    let (found, out) = tokio::join!(
        scope.backend.status(&selector, &accessories),
        Out::find(&*scope.backend, &selected)
    );
    let (Partial { mut answers, failures }, out) = (found?, out?);
    answers.retain(|it| flags.labels.iter().all(|labels| labels.matches(&it.value.labels)));
    let nothing = match &flags.labels {
        Some(labels) => format!("no service matches `{labels}`"),
        None => nothing(&selector),
    };
    for file in files.iter().filter(|_| options.hosts.is_none()) {
        cutover_fleet::left_behind(file, answers.iter().map(|it| &it.value))
            .into_iter()
            .for_each(&*output.sink());
    }

    let mut answered = scope.backend.hosts();
    answered.retain(|host| failures.iter().all(|it| it.host != **host));
    let describe = |it: &OnHost<ServiceStatus>| {
        describe(
            it,
            files.iter().copied().find(|file| file.name == it.value.service),
            &output.hints,
        )
    };
    let by_host = answered.iter().flat_map(|host| {
        let own: Vec<_> =
            answers.iter().filter(|it| it.host == **host).flat_map(describe).collect();
        if own.is_empty() { vec![format!("[{host}] {nothing}")] } else { own }
    });
    let has_replicas = answers.iter().any(|it| !it.value.replicas.is_empty());
    let mut lines = if flags.wide && has_replicas { rows(&answers) } else { by_host.collect() };
    lines.extend(totals(&answers).map(|total| total.line()));
    lines.extend(out.lines.clone());
    let done = CommandError::if_hosts_failed(
        failures,
        Report::new(json!({"services": answers, "still_out": out.debts}), lines),
    )?;
    let found =
        if answers.is_empty() { vec![nothing] } else { findings(&answered, &answers, &selector) };
    let strays = files.iter().flat_map(|file| stray_copies(file, &answers)).collect();
    conclude(done, flags.check.check, &[found, strays, out.lines].concat())
}

/// The hosts that a step has taken out, and whose undo has not run.
pub struct Out {
    pub debts: Vec<serde_json::Value>,
    pub lines: Vec<String>,
}

impl Out {
    pub async fn find(backend: &dyn Backend, files: &[&Service]) -> Result<Self, CommandError> {
        let found = backend.outstanding(files).await?;
        let debt = |(on, owed): &(Host, PendingUndo)| {
            let mut debt = json!(owed);
            debt["on"] = json!(on);
            debt
        };
        Ok(Self { debts: found.answers.iter().map(debt).collect(), lines: still_out(&found) })
    }
}

pub fn conclude(done: Report, checks: bool, findings: &[String]) -> CommandResult {
    if checks && !findings.is_empty() {
        return Err(
            CommandError::from(Failure::new(Code::Degraded, findings.join("; "))).with(done)
        );
    }
    Ok(done)
}

fn rows(statuses: &[OnHost<ServiceStatus>]) -> Vec<String> {
    let replicas = statuses
        .iter()
        .flat_map(|it| it.value.replicas.iter().map(move |replica| (&it.host, replica)));
    let row = |(host, replica): (&Host, &ReplicaStatus)| {
        [
            replica.name.to_string(),
            if replica.state == ReplicaState::Ready { "yes" } else { "no" }.to_owned(),
            word(replica.state),
            replica.restarts.to_string(),
            replica.started.map_or("-".to_owned(), age),
            replica.address.map_or("-".to_owned(), |address| address.to_string()),
            replica.node.clone().unwrap_or_else(|| host.to_string()),
        ]
    };
    table(["REPLICA", "READY", "STATE", "RESTARTS", "AGE", "ADDRESS", "HOST"], replicas.map(row))
}

fn describe(
    OnHost { host, value: status }: &OnHost<ServiceStatus>,
    file: Option<&Service>,
    hints: &Hints,
) -> Vec<String> {
    let ServiceStatus { service, live, declared, .. } = status;
    let revision = match &status.revision {
        _ if service.is_accessory() => "(accessory)".to_owned(),
        Some(revision) => format!("rev={revision}"),
        None => "rev=none".to_owned(),
    };
    let (ready, others): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|it| it.state == ReplicaState::Ready);
    let names = listed(ready.iter().map(|replica| &replica.name));
    let heading = format!(
        "[{host}] {service} {revision} live={live}/{declared} [{names}] health={}",
        word(status.health)
    );
    let below = others.into_iter().map(explain).chain(remarks(status, file, hints));
    [heading].into_iter().chain(below.map(|line| format!("  {line}"))).collect()
}

/// What else there is to say of a service.
pub fn remarks(status: &ServiceStatus, file: Option<&Service>, hints: &Hints) -> Vec<String> {
    let is_elsewhere = status.health == Health::Idle && status.next_run.is_none();
    let (count, declared) = status.counts();
    let remarks = [
        (count != declared)
            .then(|| format!("scaled to {count}; the next deploy restores the file's count")),
        status.spread().filter(|_| status.is_drained).map(|_| "the host is drained".to_owned()),
        frozen(status).map(|why| format!("placement is frozen, since etcd is out of reach: {why}")),
        status.lead.as_ref().filter(|_| is_elsewhere).map(|lead| format!("it runs on {lead}")),
        status.maintenance.as_ref().map(|it| {
            let message = it.message.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            format!("in maintenance since {:.0}, by {}{message}", it.since, it.user)
        }),
        status.hold.as_ref().map(|hold| {
            format!("rev={} is held, with the preview token {}", hold.revision, hold.token)
        }),
        status
            .standby_until
            .map(|time| format!("a rollback finds the standby running until {time:.0}")),
        status.is_withdrawn.then(|| "out of its balancer: its readiness URL fails".to_owned()),
        status.last_run.as_ref().map(|run| format!("last run: {run}")),
        status.next_run.map(|time| format!("next run: {time:.0}")),
        file.filter(|_| !status.differences.is_empty())
            .map(|file| file_changed(&status.differences, &file.path, hints)),
        status.trouble.as_ref().map(|trouble| format!("trouble: {trouble}")),
        status.locked_by.as_ref().map(|holder| format!("locked by {holder}")),
    ];
    let certificates = status.certificates.iter().map(ToString::to_string);
    remarks.into_iter().flatten().chain(certificates).collect()
}

fn explain(replica: &ReplicaStatus) -> String {
    let mut line = format!("{}: {}", replica.name, word(replica.state).replace('_', " "));
    if replica.restarts > 0 {
        line += &format!(", {} restart(s)", replica.restarts);
    }
    line + &replica.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default()
}
