//! Runs `deploy`, and `promote` and `abort` for a held deploy.

use std::net::{Ipv4Addr, SocketAddr};

use cutover_fleet::{Deployed, Operator, Verdict};
use cutover_spec::{File, Host, Listen, Selector, Service};

use cutover_protocol::report::Action;

use crate::arguments::{Deploy, LockedSelection, Options};
use crate::load::{members, single_service};
use crate::notify::Notification;
use crate::output::{CommandResult, Output, Report, host_table};
use crate::scope::{BackendOptions, Scope};

/// Such as `default.hello.web rev=7db591d on 3 host(s)`.
pub fn subject(deployed: &Deployed, before_revision: &str) -> String {
    let revision = deployed
        .revision
        .as_ref()
        .map(|revision| format!(" {before_revision}rev={revision}"))
        .unwrap_or_default();
    format!("{}{revision} on {} host(s)", deployed.service, deployed.hosts.len())
}

pub fn report(verb: &str, before_revision: &str, deployed: &Deployed) -> Report {
    let verdicts = || deployed.verification.iter().map(|step| step.verdict);
    let is_unverified = verdicts().any(|verdict| verdict == Verdict::Unverified);
    let is_shared = verdicts().any(|verdict| matches!(verdict, Verdict::Shared(_)));
    let remark = match deployed.changed {
        true if is_shared => " (over a limit, as the old revision was)",
        true if is_unverified => " (unverified: too little traffic)",
        true => "",
        false => " (no change)",
    };
    let last = format!("{verb} {}{remark}", subject(deployed, before_revision));
    Report::new(deployed, host_table(&deployed.report).into_iter().chain([last]))
}

pub async fn run(flags: Deploy, options: &Options, output: &Output) -> CommandResult {
    let backend_options = BackendOptions {
        wait_lock: flags.locking.wait_lock,
        assumes_gone: flags.assume_gone,
        allows_empty: flags.data.allow_empty,
    };
    let service = match options.to_deploy(&flags.release, output)? {
        // Manifests, whose accessories are as much a part of them as the rest.
        File::Group(loaded) if !flags.release.hold => {
            let destination = options.backend(members(&loaded.group), backend_options, output)?;
            let report = destination.install(&loaded.group, flags.release.rev, true).await?;
            let certificates = output.missing_certificates();
            certificates.refresh(&*destination, &Selector::of_group(&loaded.group.name)).await;
            let done = super::group::conclude_report("install", &loaded.group, report)?;
            return certificates.conclude(done);
        }
        file => single_service(file, output)?,
    };
    let backend = options.backend([&service], backend_options, output)?;
    let notification = Notification::on(Some(&service), Action::Deploy, flags.release.rev.clone());
    let deployed = backend.deploy(&service, flags.release.rev, flags.release.hold).await;
    output.missing_certificates().refresh(&*backend, &Selector::from(&service.name)).await;
    notification.report(&deployed, output).await;
    let deployed = deployed?;
    if let Some(token) = &deployed.preview_token {
        let lines = [
            format!("preview token: {token}"),
            format!(
                "  send it in the header `Cutover-Preview`, or open any page with ?cutover_preview={token}"
            ),
            output.hints.complete("  `cutover promote` or `cutover abort` ends the hold"),
            format!("held {}", subject(&deployed, "")),
        ];
        return Ok(Report::new(&deployed, lines));
    }
    let is_first = deployed.hosts.iter().all(|host| host.previous.is_none());
    if is_first && backend.hosts() == [&Host::Local] && !output.is_json {
        output.note(first_steps(&service, options));
    }
    output.missing_certificates().conclude(report("deployed", "", &deployed))
}

/// Commands that can be pasted, with the program named as the user called it.
fn first_steps(service: &Service, options: &Options) -> String {
    let program = std::env::args_os()
        .next()
        .map_or("cutover".into(), |word| word.to_string_lossy().into_owned());
    let file = options
        .file
        .iter()
        .flat_map(|path| ["-f".to_owned(), cutover_import::shown_name(path).display().to_string()]);
    let environment = options.environment.iter().flat_map(|it| ["-e".to_owned(), it.to_string()]);
    let file: Vec<_> = file
        .chain(environment)
        .chain(options.hosts.iter().flat_map(|_| ["--hosts".into(), "local".into()]))
        .collect();
    let command = |words: &str| {
        let words = [program.as_str()]
            .into_iter()
            .chain(words.split(' '))
            .chain(file.iter().map(String::as_str));
        format!("  {}\n", shell_words::join(words))
    };
    let curl = service.template.proxy.as_ref().map(|proxy| {
        let listen = proxy.listen.unwrap_or(Listen::LOCAL);
        let address =
            SocketAddr::new(listen.address.unwrap_or(Ipv4Addr::LOCALHOST.into()), listen.port);
        let name =
            proxy.hosts.first().filter(|name| *name != "*").map(|name| name.replace('*', "www"));
        format!(
            "  curl {}http://{address}{}/\n",
            name.map(|name| format!("-H 'Host: {name}' ")).unwrap_or_default(),
            proxy.rules.path
        )
    });
    let more = format!("scale --replicas {}", service.replicas + 2);
    let tries = ["status", &more, "deploy --rev two", "rollback", "logs"].map(command).concat();
    let (what, removal) = match options.environment {
        Some(_) => ("it", "delete --yes"),
        None => ("it, and all else of cutover's on this machine", "host reset --yes"),
    };
    format!("\nTry:\n{}{tries}To remove {what}:\n{}", curl.unwrap_or_default(), command(removal))
}

pub async fn promote(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(options, flags.locking.wait_lock, output)?;
    let selector = scope.selector_to_change(flags.selection)?;
    let operator = Operator::of_this_machine();
    let deployed =
        cutover_fleet::promote(&scope.backend, &scope.services(), &operator, &selector).await;
    output.missing_certificates().refresh(&scope.backend, &selector).await;
    Notification::on(scope.file_of(&selector), Action::Promote, None)
        .report(&deployed, output)
        .await;
    output.missing_certificates().conclude(report("promoted", "", &deployed?))
}

pub async fn abort(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(options, flags.locking.wait_lock, output)?;
    let selector = scope.selector_to_change(flags.selection)?;
    let aborted =
        cutover_fleet::abort(&scope.backend, &Operator::of_this_machine(), &selector).await?;
    let line = match &aborted.revision {
        Some(revision) => {
            format!("aborted {} rev={revision} on {} host(s)", aborted.service, aborted.hosts.len())
        }
        None => format!("no revision of {} is held", aborted.service),
    };
    Ok(Report::new(&aborted, [line]))
}
