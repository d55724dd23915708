//! `doctor` and `bootstrap`

use std::io::{IsTerminal, Write};
use std::time::Duration;

use cutover_fleet::doctor::{self, Examined, Finding, Level, Recipe};
use cutover_protocol::{Code, Failure};
use cutover_spec::{File, Purpose};
use serde_json::json;

use crate::arguments::{Bootstrap, Options};
use crate::files::members;
use crate::output::{Done, Failed, Output, word};
use crate::scope::Scope;

pub async fn doctor(options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    // Only a file that is read as for a deploy has its TLS.
    let whole = cutover_spec::load_any(options.path(), &options.loading(Purpose::Release, None));
    let services = match &whole {
        _ if scope.services().is_empty() => Vec::new(),
        Ok(File::Service(loaded)) => vec![&loaded.service],
        Ok(File::Group(loaded)) => members(&loaded.group).collect(),
        Err(_) => {
            let warning = "warning: `cutover validate` refuses the file, so TLS is not checked";
            output.note(output.hints.complete(warning));
            scope.services()
        }
    };
    let mut hosts = doctor::doctor(&scope.reach, &services).await?;
    for hint in hosts.iter_mut().flat_map(|it| &mut it.findings).filter_map(|it| it.hint.as_mut()) {
        *hint = output.hints.complete(hint);
    }
    let count =
        |level| hosts.iter().flat_map(|it| &it.findings).filter(|it| it.level == level).count();
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    let summary = format!("{errors} error(s) and {warnings} warning(s) on {} host(s)", hosts.len());
    let lines = hosts.iter().flat_map(describe).chain([summary]);
    let done = Done::new(json!({"hosts": hosts, "errors": errors, "warnings": warnings}), lines);
    let unfit: Vec<_> =
        hosts.iter().filter(|it| it.findings.iter().any(|it| it.level == Level::Error)).collect();
    if unfit.is_empty() {
        return Ok(done);
    }
    let unfit = crate::output::listed(unfit.iter().map(|it| &it.host));
    Err(Failed::from(Failure::new(Code::Unfit, format!("not fit for a deploy: {unfit}")))
        .with(done))
}

fn describe(Examined { host, findings }: &Examined) -> Vec<String> {
    let rows = findings.iter().flat_map(|Finding { check, level, message, hint }| {
        let hint = hint.iter().map(|hint| format!("{:25}hint: {hint}", ""));
        [format!("  {:7}  {:12}  {message}", word(level), word(check))].into_iter().chain(hint)
    });
    [format!("[{host}]")].into_iter().chain(rows).collect()
}

pub async fn bootstrap(
    arguments: Bootstrap,
    options: &Options,
    output: &Output,
) -> Result<Done, Failed> {
    let Scope { reach, .. } = Scope::of_hosts(options, Duration::ZERO, output)?;
    let bootstrap = doctor::Bootstrap::plan(&reach).await?;
    let recipes = &bootstrap.recipes;
    let busy = recipes.iter().filter(|recipe| !recipe.commands.is_empty()).count();
    let data = |ran: bool| json!({"hosts": recipes, "ran": ran});
    let shown = recipes.iter().flat_map(|Recipe { host, commands, .. }| {
        let what = if commands.is_empty() { "needs nothing" } else { "will run:" };
        [format!("[{host}] {what}")].into_iter().chain(commands.iter().map(|it| format!("  {it}")))
    });
    if busy == 0 || arguments.dry_run {
        return Ok(Done::new(data(false), shown.chain(["nothing was changed".to_owned()])));
    }
    shown.for_each(|line| output.note(line));
    if !arguments.consent.yes && !agrees("Run these commands?", output) {
        let refusal = Failure::new(Code::Usage, "nothing was changed");
        let refusal = Failed::from(refusal.hint("add `--yes` to run these commands"));
        return Err(refusal.with(Done::new(data(false), [])));
    }
    let failures = bootstrap.run(|host, command| output.note(format!("[{host}] {command}"))).await;
    let line = format!("bootstrapped {} host(s)", busy - failures.len());
    Failed::unless_empty(failures, Done::new(data(true), [line]))
}

/// Asks, where there is somebody to answer.
pub fn agrees(question: &str, output: &Output) -> bool {
    let (mut answer, input) = (String::new(), std::io::stdin());
    !output.is_json
        && input.is_terminal()
        && write!(std::io::stderr(), "{question} [y/N] ").is_ok()
        && input.read_line(&mut answer).is_ok()
        && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
