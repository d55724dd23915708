//! Runs `why`. Only `gather` does I/O: the diagnosis is a function of what the hosts said.

mod changes;
mod diagnosis;
mod finding;
mod gather;
mod log_lines;
mod remedy;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use cutover_protocol::{Code, Failure};

use self::gather::Sources;
use crate::arguments::{Options, Selection};
use crate::output::{CommandError, CommandResult, Output, Report};
use crate::scope::Scope;
use crate::selection::Subject;

pub async fn run(selection: Selection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, Subject::ToRead(selection), Duration::ZERO, output)?;
    let sources = Sources { scope: &scope, options, output };
    let mut diagnosis = diagnosis::diagnose(&sources.facts().await?);
    sources.add_evidence(&mut diagnosis).await;

    let remedy = diagnosis.remedy.as_ref();
    let command = remedy.map(|remedy| remedy.command_line(&scope.services(), options));
    let report = report::new(&diagnosis, command.as_deref());
    match diagnosis.findings.first() {
        None => Ok(report),
        Some(first) if output.is_json => {
            let failure = Failure::new(Code::Degraded, report::printable(&first.message));
            Err(CommandError::from(failure).with(report))
        }
        // An error would only repeat the report's first line.
        Some(_) => Ok(Report { exit_code: 1, ..report }),
    }
}
