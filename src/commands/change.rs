//! `deploy`, `scale` and `rollback`

use std::net::{Ipv4Addr, SocketAddr};

use cutover_fleet::{Operator, Rolled};
use cutover_spec::{Host, Listen, Loaded, Purpose, Service};

use super::validate::warn;
use crate::arguments::{Deploy, Options, Rollback, Scale};
use crate::output::{Done, Failed, Output};
use crate::scope::Scope;

fn summary(verb: &str, rolled: &Rolled) -> String {
    let unchanged = if rolled.changed { "" } else { " (no change)" };
    format!(
        "{verb} {} rev={} on {} host(s){unchanged}",
        rolled.service,
        rolled.revision,
        rolled.hosts.len()
    )
}

pub async fn deploy(arguments: Deploy, options: &Options, output: &Output) -> Result<Done, Failed> {
    let Loaded { service, warnings } = options.load(Purpose::Release, arguments.image)?;
    warn(&warnings, output);
    let reach = options.reach(Some(&service), arguments.locking.wait_lock, output)?;
    let rolled =
        cutover_fleet::deploy(&reach, &Operator::of_this_machine(), &service, arguments.rev)
            .await?;
    let is_first = rolled.hosts.iter().all(|host| host.previous.is_none());
    if is_first && reach.hosts == [Host::Local] && !output.is_json {
        output.note(first_steps(&service, options));
    }
    Ok(Done::new(&rolled, [summary("deployed", &rolled)]))
}

/// Commands that can be pasted, with the program named as the user called it.
fn first_steps(service: &Service, options: &Options) -> String {
    let program = std::env::args_os()
        .next()
        .map_or("cutover".into(), |word| word.to_string_lossy().into_owned());
    let file = options.file.iter().flat_map(|path| ["-f".to_owned(), path.display().to_string()]);
    let file: Vec<_> =
        file.chain(options.hosts.iter().flat_map(|_| ["--hosts".into(), "local".into()])).collect();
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
            "  curl {}http://{address}/\n",
            name.map(|name| format!("-H 'Host: {name}' ")).unwrap_or_default()
        )
    });
    let more = format!("scale --replicas {}", service.replicas + 2);
    let tries = ["status", &more, "deploy --rev two", "rollback", "logs"].map(command).concat();
    format!(
        "\nTry:\n{}{tries}To remove it, and all else of cutover's on this machine:\n{}",
        curl.unwrap_or_default(),
        command("host reset --yes")
    )
}

pub async fn scale(arguments: Scale, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.locking.wait_lock, output)?;
    let (selector, replicas) = (scope.to_change(arguments.selection)?, arguments.replicas);
    let rolled =
        cutover_fleet::scale(&scope.reach, &Operator::of_this_machine(), &selector, replicas)
            .await?;
    let declared = scope
        .file
        .filter(|file| file.name == rolled.service)
        .map_or(rolled.declared, |file| file.replicas);
    let lines = [
        format!(
            "{} rev={} on {} host(s) scaled to {replicas} replica(s)",
            rolled.service,
            rolled.revision,
            rolled.hosts.len()
        ),
        format!("the next deploy restores the file's count of {declared}"),
    ];
    Ok(Done::new(&rolled, lines))
}

pub async fn rollback(
    arguments: Rollback,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.locking.wait_lock, output)?;
    let (selector, operator) = (scope.to_change(arguments.selection)?, Operator::of_this_machine());
    let rolled = cutover_fleet::rollback(
        &scope.reach,
        &operator,
        &selector,
        arguments.to_revision,
        arguments.current_secrets,
    )
    .await?;
    Ok(Done::new(&rolled, [summary("rolled back", &rolled).replacen(" rev=", " to rev=", 1)]))
}
