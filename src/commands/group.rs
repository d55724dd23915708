//! Runs `group install`, `group status`, `group rollback` and `group uninstall`.

use cutover_backend::check::{findings, stray_copies};
use cutover_backend::group::{self, GroupReport};
use cutover_backend::totals::totals;
use cutover_backend::{Error, OnHost, Partial};
use cutover_protocol::report::{Action, Health, ReplicaState, ServiceStatus};
use cutover_spec::{GroupFile, Host, Member, Purpose, Selector};
use serde_json::json;

use super::status::{Out, conclude, remarks};
use crate::arguments::{GroupCommand, Options};
use crate::load::members;
use crate::notify::Notification;
use crate::output::{CommandError, CommandResult, Hints, Output, Report, listed, word};
use crate::scope::BackendOptions;

pub async fn run(command: GroupCommand, options: &Options, output: &Output) -> CommandResult {
    let purpose = if matches!(command, GroupCommand::Install(_)) {
        Purpose::Release
    } else {
        Purpose::Address
    };
    let file = options.group(purpose, output)?;
    let backend = |backend_options| options.backend(members(&file), backend_options, output);
    let (verb, report) = match command {
        GroupCommand::Status(check) => return status(&file, check.check, options, output).await,
        GroupCommand::Install(it) => {
            let backend = backend(BackendOptions {
                wait_lock: it.locking.wait_lock,
                assumes_gone: it.assume_gone,
                allows_empty: it.data.allow_empty,
            })?;
            let notification =
                Notification::on_group(members(&file).collect(), Action::Deploy, it.rev.clone());
            let report = backend.install(&file, it.rev, it.start_accessories).await;
            output.missing_certificates().refresh(&*backend, &Selector::of_group(&file.name)).await;
            ("install", told(notification, report, output).await?)
        }
        GroupCommand::Rollback(it) => {
            let notification = Notification::on_group(
                members(&file).collect(),
                Action::Rollback,
                it.to_revision.clone(),
            );
            let backend = backend(it.locking.wait_lock.into())?;
            let report = backend.roll_back_group(&file, it.request(output)).await;
            output.missing_certificates().refresh(&*backend, &Selector::of_group(&file.name)).await;
            ("rollback", told(notification, report, output).await?)
        }
        GroupCommand::Uninstall(it) => {
            ("uninstall", backend(it.locking.wait_lock.into())?.uninstall(&file).await?)
        }
    };
    output.missing_certificates().conclude(conclude_report(verb, &file, report)?)
}

async fn told(
    notification: Notification<'_>,
    outcome: Result<GroupReport, Error>,
    output: &Output,
) -> Result<GroupReport, Error> {
    let error = outcome.as_ref().map_or_else(Some, |report| report.error.as_ref());
    if error.is_some() || output.has_changed_replicas() {
        notification.report_end(error, output).await;
    }
    outcome
}

pub fn conclude_report(verb: &str, file: &GroupFile, report: GroupReport) -> CommandResult {
    let mut data = json!(report);
    data["group"] = json!(file.name);
    let done = Report::new(data, [format!("group {verb} report: {}", summary(&report))]);
    match report.error {
        Some(error) => Err(CommandError::from(error).with(done)),
        None => Ok(done),
    }
}

fn summary(report: &GroupReport) -> String {
    let has_failed = report.error.is_some();
    let parts = [
        ("applied", &report.applied, true),
        ("failed", &report.failed, has_failed),
        ("skipped", &report.skipped, has_failed),
        ("rolled back", &report.rolled_back, false),
    ];
    let shown = parts.iter().filter(|(_, names, always)| *always || !names.is_empty());
    shown
        .map(|(label, names, _)| format!("{label} [{}]", listed(*names)))
        .collect::<Vec<_>>()
        .join(" ")
}

async fn status(
    file: &GroupFile,
    checks: bool,
    options: &Options,
    output: &Output,
) -> CommandResult {
    let (backend, sink) =
        (options.backend(members(file), BackendOptions::default(), output)?, output.sink());
    let selector = Selector::of_group(&file.name);
    let Partial { answers, failures } =
        backend.status(&selector, &options.accessories(members(file))).await?;
    group::strangers(file, &answers).into_iter().for_each(&*sink);

    let (mut lines, mut found) = (Vec::new(), Vec::new());
    for member @ Member { name, service, .. } in &file.members {
        if options.hosts.is_none() {
            cutover_fleet::left_behind(service, answers.iter().map(|it| &it.value))
                .into_iter()
                .for_each(&*sink);
        }
        let own: Vec<_> =
            answers.iter().filter(|it| it.value.service == service.name).cloned().collect();
        let hosts: Vec<&Host> =
            backend.hosts().into_iter().filter(|it| service.hosts.contains(it)).collect();
        let kind = if service.name.is_accessory() { "accessory" } else { "service" };
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!("=== {}/{name} ({kind}) ===", file.name));
        for host in &hosts {
            lines.push(format!("host: {host}"));
            match own.iter().find(|it| it.host == **host) {
                Some(OnHost { value, .. }) => lines.extend(block(member, value, &output.hints)),
                None if failures.iter().any(|it| it.host == **host) => {
                    lines.push("the host did not answer".to_owned())
                }
                None => lines.push("not installed".to_owned()),
            }
        }
        lines.extend(totals(&own).map(|total| total.line()));
        let strays = stray_copies(service, &own);
        lines.extend(strays.clone());
        found.extend(strays);
        found.extend(
            findings(&hosts, &own, &Selector::from(&service.name))
                .into_iter()
                .filter(|_| !hosts.is_empty()),
        );
    }
    let out = Out::find(&*backend, &members(file).collect::<Vec<_>>()).await?;
    lines.extend(out.lines.clone());
    found.extend(out.lines);
    let done = Report::new(json!({"services": answers, "still_out": out.debts}), lines);
    conclude(CommandError::if_hosts_failed(failures, done)?, checks, &found)
}

fn block(member: &Member, status: &ServiceStatus, hints: &Hints) -> Vec<String> {
    let is_remarkable = matches!(status.health, Health::Stopped | Health::Idle);
    let state = if is_remarkable { format!(" ({})", word(status.health)) } else { String::new() };
    let mut lines =
        vec![format!("replicas: live {} / expected {}{state}", status.live, status.desired)];
    lines.extend(
        status.revision.iter().map(|revision| format!("revision: {}.{revision}", status.service)),
    );
    lines.extend(
        (!status.volumes.is_empty()).then(|| format!("volumes: {}", listed(&status.volumes))),
    );
    lines.extend(status.replicas.iter().map(|replica| {
        let state = word(replica.state).replace('_', " ");
        let health = match (replica.state, &replica.check, &replica.detail) {
            (ReplicaState::Ready, Some(answer), _) => answer.clone(),
            (ReplicaState::Ready, None, _) => "running".to_owned(),
            (_, _, Some(detail)) => format!("{state} ({detail})"),
            (_, _, None) => state,
        };
        format!("health({}): {health}", replica.name)
    }));
    lines.extend(remarks(status, Some(&member.service), hints));
    lines
}
