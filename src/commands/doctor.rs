//! Runs `doctor`, the preflight checks of the hosts.

use std::time::Duration;

use cutover_fleet::doctor::{self, Examined, Finding, Level};
use cutover_protocol::{Code, Failure};
use cutover_spec::{File, Purpose};
use serde_json::json;

use crate::arguments::Options;
use crate::load::members;
use crate::output::{CommandError, CommandResult, Output, Report, word};
use crate::scope::Scope;

pub async fn run(options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::of_hosts(options, Duration::ZERO, output)?;
    // Only a file that is read as for a deploy has its TLS.
    let whole =
        cutover_spec::load_any(options.path(), &options.load_options(Purpose::Release, None));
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
    let mut hosts = doctor::doctor(&scope.backend, &services).await?;
    for hint in hosts.iter_mut().flat_map(|it| &mut it.findings).filter_map(|it| it.hint.as_mut()) {
        *hint = output.hints.complete(hint);
    }
    let count =
        |level| hosts.iter().flat_map(|it| &it.findings).filter(|it| it.level == level).count();
    let (errors, warnings) = (count(Level::Error), count(Level::Warning));
    let summary = format!("{errors} error(s) and {warnings} warning(s) on {} host(s)", hosts.len());
    let lines = hosts.iter().flat_map(describe).chain([summary]);
    let done = Report::new(json!({"hosts": hosts, "errors": errors, "warnings": warnings}), lines);
    let unfit: Vec<_> =
        hosts.iter().filter(|it| it.findings.iter().any(|it| it.level == Level::Error)).collect();
    if unfit.is_empty() {
        return Ok(done);
    }
    let unfit = crate::output::listed(unfit.iter().map(|it| &it.host));
    Err(CommandError::from(Failure::new(Code::Unfit, format!("not fit for a deploy: {unfit}")))
        .with(done))
}

fn describe(Examined { host, findings }: &Examined) -> Vec<String> {
    let rows = findings.iter().flat_map(|Finding { check, level, message, hint }| {
        let hint = hint.iter().map(|hint| format!("{:25}hint: {hint}", ""));
        [format!("  {:7}  {:12}  {message}", word(level), word(check))].into_iter().chain(hint)
    });
    [format!("[{host}]")].into_iter().chain(rows).collect()
}
