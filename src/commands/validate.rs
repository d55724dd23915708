//! Runs `validate`.

use std::collections::BTreeSet;

use cutover_protocol::{Code, Failure};
use cutover_spec::{
    ArtifactSource, File, Loaded, LoadedGroup, Merged, Placement, Purpose, Service,
};
use serde_json::{Value, json};

use crate::arguments::{Options, Validate};
use crate::load::warn;
use crate::output::{CommandResult, Output, Report, listed, word};

pub async fn run(flags: Validate, options: &Options, output: &Output) -> CommandResult {
    let (file, merged) = match flags.print {
        true if options.has_manifests() => {
            let failure =
                Failure::new(Code::Usage, "`--print` shows our own files, and these are manifests");
            return Err(failure.hint("`cutover import` writes what they come to").into());
        }
        true => cutover_spec::load_merged(
            options.path(),
            &options.load_options(Purpose::Release, flags.image),
        )?,
        false => (options.load(Purpose::Release, flags.image)?, Vec::new()),
    };
    let done = match file {
        File::Service(loaded) => service(*loaded, output),
        File::Group(loaded) => group(loaded, options, output).await?,
    };
    Ok(if flags.print { printed(done, &merged) } else { done })
}

/// The output is YAML, with the summary in comments and a document for each file.
fn printed(Report { mut data, lines, .. }: Report, merged: &[Merged]) -> Report {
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
        cutover_spec::WorkloadKind::Accessory => "an accessory".to_owned(),
        cutover_spec::WorkloadKind::Replicated => match service.placement {
            Placement::Each if service.kubernetes.is_none() => {
                format!("{} replica(s)", service.replicas)
            }
            Placement::Each | Placement::Spread => {
                format!("{} replica(s) in all", service.replicas)
            }
            Placement::Daemon => "a daemon".to_owned(),
        },
        cutover_spec::WorkloadKind::Singleton => "a singleton".to_owned(),
        cutover_spec::WorkloadKind::Scheduled(schedule) => {
            format!("at `{}` ({})", schedule.cron, schedule.timezone)
        }
    };
    let line = format!(
        "{} is valid: {} ({runs}), {count} on {}",
        service.path.display(),
        service.name,
        listed(&service.hosts)
    );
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
    Report::new(data, [line].into_iter().chain(resolved(&service, "  ")))
}

/// Where each host is, if an inventory has a say in that.
fn resolved(Service { hosts, ssh, .. }: &Service, indent: &str) -> Vec<String> {
    let line = |host| match ssh.login(host) {
        Some(login) => format!("{indent}{host}: {login}"),
        None => format!("{indent}{host}: this machine"),
    };
    hosts.iter().filter(|_| ssh.inventory.is_some()).map(line).collect()
}

/// Without the raw options, which may hold a password.
fn logins(Service { hosts, ssh, .. }: &Service) -> Vec<Value> {
    let login = |host| {
        let it = ssh.login(host)?;
        let identity = it.identity.as_ref().map(|path| path.to_string_lossy());
        Some(json!({
            "host": host,
            "address": it.address,
            "user": it.user,
            "port": it.port,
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
        let kind = if service.name.is_accessory() { "accessory" } else { "service" };
        revisions.extend((!service.name.is_accessory()).then_some(revision));
        rows.push(format!("  {}: {full_name} ({kind})", member.name));
        rows.extend(resolved(service, "    "));
        members.push(json!({
            "name": member.name,
            "service": service.name,
            "full_name": full_name,
            "file": service.path,
            "hosts": service.hosts,
            "logins": logins(service),
        }));
    }
    let order: Vec<_> = group.members.iter().map(|member| member.name.as_str()).collect();
    let shared = revisions.first().filter(|_| revisions.len() == 1);
    let lines = [
        format!("{} is valid", cutover_import::shown_name(options.path()).display()),
        format!("group: {}", group.name),
        format!("revision: {}", shared.map_or("each member's own", |revision| revision.as_str())),
        format!("order: {}", order.join(" -> ")),
    ];
    let data = json!({"group": group.name, "revision": shared, "order": order, "members": members, "warnings": warnings});
    Ok(Report::new(data, lines.into_iter().chain(rows)))
}
