//! Runs `deploy`, and `promote` for a held deploy.

use std::net::{Ipv4Addr, SocketAddr};

use cutover_backend::group::GroupReport;
use cutover_backend::{Backend, DeployRequest, Deployed, Error, Operator, refuse_accessory};
use cutover_plan::analysis::Verdict;
use cutover_protocol::status::Action;
use cutover_spec::{GroupFile, Host, Listen, Runnable, Selector, Service};
use shell_words::quote;

use super::app_report;
use crate::arguments::{Deploy, LockedSelection, Options};
use crate::notify;
use crate::output::{CommandResult, Output, Report, host_table};
use crate::scope::{BackendOptions, Scope};
use crate::selection::Subject;

/// Such as `default.hello.web rev=7db591d on 3 host(s)`.
pub fn subject(Deployed { service, revision, hosts, .. }: &Deployed, preposition: &str) -> String {
    match revision {
        Some(revision) => {
            format!("{service} {preposition}rev={revision} on {} host(s)", hosts.len())
        }
        None => format!("{service} on {} host(s)", hosts.len()),
    }
}

/// The report of any command that changes one service.
pub fn report(verb: &str, preposition: &str, deployed: &Deployed) -> Report {
    let verdicts = || deployed.verification.iter().map(|step| step.verdict);
    let is_unverified = verdicts().any(|verdict| verdict == Verdict::Unverified);
    let is_shared = verdicts().any(|verdict| matches!(verdict, Verdict::Shared(_)));
    let remark = match (deployed.changed, is_shared, is_unverified) {
        (false, ..) => " (no change)",
        (_, true, _) => " (over a limit, as the old revision was)",
        (_, _, true) => " (unverified: too little traffic)",
        _ => "",
    };
    let last = format!("{verb} {}{remark}", subject(deployed, preposition));
    Report::new(deployed, host_table(&deployed.report).into_iter().chain([last]))
}

pub async fn run(flags: Deploy, options: &Options, output: &Output) -> CommandResult {
    let backend_options = BackendOptions {
        takes_over: flags.release.take_over,
        ..BackendOptions::new(&flags.locking, &flags.data, flags.assume_gone)
    };
    let app = options.load_app(&flags.release, output)?;
    let backend = options.backend(app.services(), backend_options, output)?;
    let request = flags.release.request(flags.data.allow_empty);
    let certificates = output.missing_certificates();
    if app.is_whole {
        let deployed = deploy_app(&app, &*backend, request, output).await?;
        let (app, lines) =
            (app.map(Service::from), app_report::service_lines("deployed", "", &deployed));
        let report = certificates.check(app_report::new(&app, deployed, lines, output)?)?;
        return app_report::check_accessories(&app, report, output);
    }
    let service = &app.members[0].service;
    refuse_accessory(&service.name, "no deploy recreates one")?;
    let result = backend.deploy(&app, &request).await.and_then(GroupReport::into_service);
    certificates.refresh(&*backend, &Selector::from(&service.name)).await;
    notify::service_changed(Some(service), Action::Deploy, request.revision, &result, output).await;
    let deployed = result?;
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
        output.note(first_steps(service, options));
    }
    certificates.check(report("deployed", "", &deployed))
}

/// Deploys a whole group, and posts the result to its webhooks.
pub async fn deploy_app(
    app: &GroupFile<Runnable>,
    backend: &dyn Backend,
    request: DeployRequest,
    output: &Output,
) -> Result<GroupReport, Error> {
    let result = backend.deploy(app, &request).await;
    output.missing_certificates().refresh(backend, &Selector::of_group(&app.name)).await;
    let app = app.clone().map(Service::from);
    notify::group_changed(&app, Action::Deploy, request.revision, &result, output).await;
    result
}

/// Suggests commands to paste after a first local deploy, with the program named as the user ran it.
fn first_steps(service: &Service, options: &Options) -> String {
    let program = std::env::args_os().next().unwrap_or("cutover".into());
    let mut flags = String::new();
    for path in &options.files {
        flags += &format!(" -f {}", quote(&cutover_import::display_name(path).to_string_lossy()));
    }
    if let Some(environment) = &options.environment {
        flags += &format!(" -e {environment}");
    }
    if options.hosts.is_some() {
        flags += " --hosts local";
    }
    let command = |words: &str| format!("  {} {words}{flags}\n", quote(&program.to_string_lossy()));
    let curl = service.template.proxy.as_ref().map(|proxy| {
        let Listen { address, port } = proxy.listen.unwrap_or(Listen::LOCAL);
        let address = SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
        let header = match proxy.hosts.first() {
            Some(name) if name != "*" => format!("-H 'Host: {}' ", name.replace('*', "www")),
            _ => String::new(),
        };
        format!("  curl {header}http://{address}{}/\n", proxy.rules.path)
    });
    let more = format!("scale --replicas {}", service.replicas + 2);
    let tries = ["status", &more, "deploy --rev two", "rollback", "logs"].map(command).concat();
    let (what, removal) = match options.environment {
        Some(_) => ("it", "delete --yes"),
        None => ("it, and everything else of cutover's on this machine", "host reset --yes"),
    };
    format!("\nTry:\n{}{tries}To remove {what}:\n{}", curl.unwrap_or_default(), command(removal))
}

pub async fn promote(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(
        options,
        Subject::ToChange(flags.selection),
        flags.locking.wait_lock,
        output,
    )?;
    let selector = scope.selector.clone();
    let operator = Operator::of_this_machine();
    let result =
        cutover_fleet::promote(&scope.backend, &scope.services(), &operator, &selector).await;
    output.missing_certificates().refresh(&scope.backend, &selector).await;
    notify::service_changed(scope.selected(), Action::Promote, None, &result, output).await;
    output.missing_certificates().check(report("promoted", "", &result?))
}
