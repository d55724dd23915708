//! Runs `abort`.

use cutover_backend::Aborted;
use cutover_spec::Selector;

use crate::arguments::{LockedSelection, Options};
use crate::output::{CommandResult, Output, Report};
use crate::scope::Scope;
use crate::selection::Subject;

pub async fn run(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let is_named = flags.selection.selector.is_some();
    let subject = Subject::AppToChange(flags.selection);
    let scope = Scope::new(options, subject, flags.locking.wait_lock, output)?;
    let member = if is_named {
        Some(scope.selector.clone())
    } else {
        scope.implied(options).map(|service| Selector::from(&service.name))
    };
    let aborted = scope.backend.abort(&scope.selector, member.as_ref()).await?;
    Ok(Report::new(&aborted, lines(&aborted, &scope.selector)))
}

fn lines(aborted: &Aborted, selector: &Selector) -> Vec<String> {
    let mut lines = aborted.ended_lines();
    lines.push(match (&aborted.service, &aborted.revision) {
        _ if !aborted.ended.is_empty() => {
            "a migration or other run that is ended may be half done: check its data before it runs again"
                .to_owned()
        }
        (Some(service), Some(revision)) => {
            format!("aborted {service} rev={revision} on {} host(s)", aborted.hosts.len())
        }
        (Some(service), None) => {
            format!("no revision of {service} is held, and it has no step, task or scheduled run to end")
        }
        (None, _) => {
            format!("no step or task of {selector} runs; to end a scheduled run, name its member")
        }
    });
    lines
}
