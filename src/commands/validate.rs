//! Runs `validate`.

use std::collections::BTreeSet;

use cutover_plan::rollout::install_order;
use cutover_protocol::Failure;
use cutover_spec::{
    ArtifactSource, File, Loaded, LoadedGroup, Merged, Placement, Purpose, Service, WorkloadKind,
    parse_hosts,
};
use serde_json::{Value, json};

use crate::arguments::{Options, Validate};
use crate::load::warn;
use crate::output::{CommandResult, Output, Report, listed, word};

pub async fn run(flags: Validate, options: &Options, output: &Output) -> CommandResult {
    let load = |options: &Options| {
        if flags.print {
            options.load_merged(flags.image.clone())
        } else {
            options.load(Purpose::RELEASE, flags.image.clone()).map(|file| (file, Vec::new()))
        }
    };
    let (file, merged) = match load(options) {
        // Nothing connects to it, so any one server will do.
        Err(problems) if cutover_import::lacks_hosts(&problems) => {
            load(&Options { hosts: parse_hosts("HOST").ok(), ..options.clone() })?
        }
        loaded => loaded?,
    };
    let report = match file.map(Service::from) {
        File::Service(loaded) => service(*loaded, output),
        File::Group(loaded) => group(loaded, options, output).await?,
    };
    Ok(if flags.print { with_merged_files(report, &merged) } else { report })
}

/// Turns the report into YAML: the summary as comments, and a document for each file.
fn with_merged_files(Report { mut data, lines, .. }: Report, merged: &[Merged]) -> Report {
    data["files"] = json!(merged);
    let comment = |text: &str| format!("# {}", text.replace(char::is_control, "?"));
    let document = |file: &Merged| {
        let heading = ["---".to_owned(), comment(&file.file.to_string_lossy())];
        [if merged.len() > 1 { &heading[..] } else { &[] }, &file.yaml].concat()
    };
    Report::new(
        data,
        lines.iter().map(|line| comment(line)).chain(merged.iter().flat_map(document)),
    )
}

fn service(Loaded { service, warnings }: Loaded, output: &Output) -> Report {
    warn(&warnings, output);
    let template = &service.template;
    let runs = match (&service.origin, &template.app.image) {
        (ArtifactSource::Build { .. }, _) => "built here".to_owned(),
        (_, Some(image)) => image.to_string(),
        (_, None) => word(template.runtime),
    };
    let count = match &template.kind {
        WorkloadKind::Accessory => "an accessory".to_owned(),
        WorkloadKind::Replicated => match service.placement {
            Placement::Each if service.kubernetes.is_none() => {
                format!("{} replica(s)", service.replicas)
            }
            Placement::Each | Placement::Spread => {
                format!("{} replica(s) in all", service.replicas)
            }
            Placement::Daemon => "a daemon".to_owned(),
        },
        WorkloadKind::Stateful { .. } => format!("{} stateful replica(s)", service.replicas),
        WorkloadKind::Task(_) => "a task".to_owned(),
        WorkloadKind::Singleton => "a singleton".to_owned(),
        WorkloadKind::Scheduled(schedule) => {
            format!("at `{}` ({})", schedule.cron, schedule.timezone)
        }
    };
    let (path, hosts) = (service.path.display(), listed(&service.hosts));
    let line = format!("{path} is valid: {} ({runs}), {count} on {hosts}", service.name);
    let data = json!({
        "service": service.name,
        "runtime": template.runtime,
        "image": template.app.image,
        "replicas": service.replicas,
        "placement": service.placement,
        "hosts": service.hosts,
        "logins": logins(&service),
        "warnings": warnings,
    });
    Report::new(data, [line].into_iter().chain(login_lines(&service, "  ")))
}

/// Each host's login, if it comes from an inventory.
fn login_lines(Service { hosts, ssh, .. }: &Service, indent: &str) -> Vec<String> {
    let line = |host| match ssh.login(host) {
        Some(login) => format!("{indent}{host}: {login}"),
        None => format!("{indent}{host}: this machine"),
    };
    hosts.iter().filter(|_| ssh.inventory.is_some()).map(line).collect()
}

/// Each host's login as JSON. It leaves out the raw SSH options, which may hold a password.
fn logins(Service { hosts, ssh, .. }: &Service) -> Vec<Value> {
    let login = |host| {
        let login = ssh.login(host)?;
        let identity = login.identity.as_ref().map(|path| path.to_string_lossy());
        Some(json!({
            "host": host,
            "address": login.address,
            "user": login.user,
            "port": login.port,
            "identity": identity,
        }))
    };
    hosts.iter().filter_map(login).collect()
}

async fn group(
    LoadedGroup { group, warnings }: LoadedGroup,
    options: &Options,
    output: &Output,
) -> Result<Report, Failure> {
    warn(&warnings, output);
    let (mut revisions, mut members, mut rows) = (BTreeSet::new(), Vec::new(), Vec::new());
    for member in &group.members {
        let service = &member.service;
        let revision = cutover_fleet::revision(service).await?;
        let full_name = service.name.replica(&revision, 1, 1);
        let kind = if service.is_accessory() { "accessory" } else { "service" };
        if !service.is_accessory() {
            revisions.insert(revision);
        }
        rows.push(format!("  {}: {full_name} ({kind})", member.name));
        rows.extend(login_lines(service, "    "));
        members.push(json!({
            "name": member.name,
            "service": service.name,
            "full_name": full_name,
            "file": service.path,
            "hosts": service.hosts,
            "logins": logins(service),
        }));
    }
    let order = install_order(&group).concat().into_iter();
    let order: Vec<_> = order.map(|member| group.members[member].name.as_str()).collect();
    let shared = if revisions.len() == 1 { revisions.first() } else { None };
    let lines = [
        format!("{} is valid", cutover_import::display_name(&options.path()).display()),
        format!("group: {}", group.name),
        format!("revision: {}", shared.map_or("each member's own", |revision| revision.as_str())),
        format!("order: {}", order.join(" -> ")),
    ];
    let data = json!({"group": group.name, "revision": shared, "order": order, "members": members, "warnings": warnings});
    Ok(Report::new(data, lines.into_iter().chain(rows)))
}
