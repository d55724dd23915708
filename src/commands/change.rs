//! `deploy`, `promote`, `abort`, `scale`, `stop`, `start`, `restart` and `rollback`

use std::net::{Ipv4Addr, SocketAddr};

use cutover_fleet::{Deployed, Operator, Verdict};
use cutover_spec::{File, Host, Listen, Selector, Service};

use cutover_protocol::report::Action;
use serde_json::json;

use crate::arguments::{Deploy, Options, Restart, Return, Rollback, Scale, Start, Switch};
use crate::files::{members, sole};
use crate::notify::Deed;
use crate::output::{Done, Failed, Output, host_table};
use crate::scope::{Manner, Scope};

/// Such as `default.hello.web rev=7db591d on 3 host(s)`.
fn subject(rolled: &Deployed, before_revision: &str) -> String {
    let revision = rolled
        .revision
        .as_ref()
        .map(|revision| format!(" {before_revision}rev={revision}"))
        .unwrap_or_default();
    format!("{}{revision} on {} host(s)", rolled.service, rolled.hosts.len())
}

fn done(verb: &str, before_revision: &str, rolled: &Deployed) -> Done {
    let verdicts = || rolled.verification.iter().map(|step| step.verdict);
    let is_unverified = verdicts().any(|verdict| verdict == Verdict::Unverified);
    let is_shared = verdicts().any(|verdict| matches!(verdict, Verdict::Shared(_)));
    let remark = match rolled.changed {
        true if is_shared => " (over a limit, as the old revision was)",
        true if is_unverified => " (unverified: too little traffic)",
        true => "",
        false => " (no change)",
    };
    let last = format!("{verb} {}{remark}", subject(rolled, before_revision));
    Done::new(rolled, host_table(&rolled.report).into_iter().chain([last]))
}

pub async fn deploy(arguments: Deploy, options: &Options, output: &Output) -> Result<Done, Failed> {
    let manner = Manner {
        wait_lock: arguments.locking.wait_lock,
        assumes_gone: arguments.assume_gone,
        allows_empty: arguments.data.allow_empty,
    };
    let service = match options.to_deploy(&arguments.release, output)? {
        // Manifests, whose accessories are as much a part of them as the rest.
        File::Group(loaded) if !arguments.release.hold => {
            let destination = options.destination(members(&loaded.group), manner, output)?;
            let report = destination.install(&loaded.group, arguments.release.rev, true).await?;
            let certificates = output.missing_certificates();
            certificates.refresh(&*destination, &Selector::of_group(&loaded.group.name)).await;
            let done = super::group::conclude_report("install", &loaded.group, report)?;
            return certificates.conclude(done);
        }
        file => sole(file, output)?,
    };
    let reach = options.destination([&service], manner, output)?;
    let action = Deed::on(Some(&service), Action::Deploy, arguments.release.rev.clone());
    let rolled = reach.deploy(&service, arguments.release.rev, arguments.release.hold).await;
    output.missing_certificates().refresh(&*reach, &Selector::from(&service.name)).await;
    action.report(&rolled, output).await;
    let rolled = rolled?;
    if let Some(token) = &rolled.preview_token {
        let lines = [
            format!("preview token: {token}"),
            format!(
                "  send it in the header `Cutover-Preview`, or open any page with ?cutover_preview={token}"
            ),
            output.hints.complete("  `cutover promote` or `cutover abort` ends the hold"),
            format!("held {}", subject(&rolled, "")),
        ];
        return Ok(Done::new(&rolled, lines));
    }
    let is_first = rolled.hosts.iter().all(|host| host.previous.is_none());
    if is_first && reach.hosts() == [&Host::Local] && !output.is_json {
        output.note(first_steps(&service, options));
    }
    output.missing_certificates().conclude(done("deployed", "", &rolled))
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

pub async fn scale(arguments: Scale, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.locking.wait_lock, output)?;
    let (selector, replicas) = (scope.to_change(arguments.selection)?, arguments.replicas);
    let rolled = scope.reach.scale(&selector, replicas).await?;
    let declared = scope
        .services()
        .into_iter()
        .find(|file| file.name == rolled.service)
        .map_or(rolled.declared, |file| file.replicas);
    let in_all = if rolled.is_spread { " in all" } else { "" };
    let lines = [
        format!("{} scaled to {replicas} replica(s){in_all}", subject(&rolled, "")),
        format!("the next deploy restores the file's count of {declared}"),
    ];
    Ok(Done::new(&rolled, lines))
}

impl Return {
    pub fn order(self, output: &Output) -> cutover_backend::RollbackRequest {
        cutover_backend::RollbackRequest {
            revision: self.to_revision,
            keeps_secrets: self.current_secrets,
            restores_secrets: self.old_secrets,
            ask: output.ask_secrets(),
        }
    }
}

pub async fn rollback(
    arguments: Rollback,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.to.locking.wait_lock, output)?;
    let selector = scope.to_change(arguments.selection)?;
    let action =
        Deed::on(scope.file_of(&selector), Action::Rollback, arguments.to.to_revision.clone());
    let rolled =
        scope.reach.rollback(&scope.services(), &selector, arguments.to.order(output)).await;
    output.missing_certificates().refresh(&*scope.reach, &selector).await;
    action.report(&rolled, output).await;
    output.missing_certificates().conclude(done("rolled back", "to ", &rolled?))
}

pub async fn stop(arguments: Switch, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.locking.wait_lock, output)?;
    let selector = scope.to_change(arguments.selection)?;
    Ok(done("stopped", "", &scope.reach.switch(&selector, true).await?))
}

/// The accessory's file, read in full, if the selector means the accessory that `-f` describes.
fn accessory(
    scope: &Scope,
    selector: &Selector,
    options: &Options,
    output: &Output,
) -> Result<Option<Service>, Failed> {
    let is_meant = |file: &&Service| {
        file.name.is_accessory() && selector.matches(&file.name) && !selector.is_glob()
    };
    if options.has_manifests() {
        return Ok(scope.services().into_iter().find(is_meant).cloned());
    }
    scope.service().filter(is_meant).map(|_| options.release(output)).transpose()
}

pub async fn start(arguments: Start, options: &Options, output: &Output) -> Result<Done, Failed> {
    let manner = Manner {
        wait_lock: arguments.switch.locking.wait_lock,
        assumes_gone: arguments.assume_gone,
        allows_empty: arguments.data.allow_empty,
    };
    let scope = Scope::new(options, manner, output)?;
    let selector = scope.to_change(arguments.switch.selection)?;
    let rolled = match accessory(&scope, &selector, options, output)? {
        Some(accessory) => scope.reach.apply_accessory(&accessory, Action::Start).await?,
        None => scope.reach.switch(&selector, false).await?,
    };
    if rolled.declared > 0 && rolled.hosts.iter().all(|host| host.replicas == 0) {
        let note = "note: it is scaled to 0, so nothing runs until `cutover scale` or a deploy";
        output.note(output.hints.complete(note));
    }
    Ok(done("started", "", &rolled))
}

pub async fn restart(
    arguments: Restart,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let manner = Manner {
        allows_empty: arguments.data.allow_empty,
        ..arguments.switch.locking.wait_lock.into()
    };
    let scope = Scope::new(options, manner, output)?;
    let selector = scope.to_change(arguments.switch.selection)?;
    if let Some(index) = arguments.replica {
        let service = scope.reach.replace(&selector, index).await?;
        return Ok(Done::new(
            json!({"service": service, "replica": index}),
            [format!("restarted replica {index} of {service}")],
        ));
    }
    let rolled = match accessory(&scope, &selector, options, output)? {
        Some(accessory) => scope.reach.apply_accessory(&accessory, Action::Restart).await,
        None => scope.reach.restart(&scope.services(), &selector).await,
    };
    Deed::on(scope.file_of(&selector), Action::Restart, None).report(&rolled, output).await;
    Ok(done("restarted", "", &rolled?))
}

pub async fn promote(
    arguments: Switch,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, arguments.locking.wait_lock, output)?;
    let selector = scope.to_change(arguments.selection)?;
    let operator = Operator::of_this_machine();
    let rolled =
        cutover_fleet::promote(&scope.reach, &scope.services(), &operator, &selector).await;
    output.missing_certificates().refresh(&scope.reach, &selector).await;
    Deed::on(scope.file_of(&selector), Action::Promote, None).report(&rolled, output).await;
    output.missing_certificates().conclude(done("promoted", "", &rolled?))
}

pub async fn abort(arguments: Switch, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, arguments.locking.wait_lock, output)?;
    let selector = scope.to_change(arguments.selection)?;
    let aborted =
        cutover_fleet::abort(&scope.reach, &Operator::of_this_machine(), &selector).await?;
    let line = match &aborted.revision {
        Some(revision) => {
            format!("aborted {} rev={revision} on {} host(s)", aborted.service, aborted.hosts.len())
        }
        None => format!("no revision of {} is held", aborted.service),
    };
    Ok(Done::new(&aborted, [line]))
}
