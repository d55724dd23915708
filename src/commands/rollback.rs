//! Runs `rollback`.

use cutover_backend::group::GroupReport;
use cutover_backend::{Backend, Error, RollbackRequest};
use cutover_protocol::status::Action;
use cutover_spec::{GroupFile, Selector};

use super::app_report;
use super::deploy::report;
use crate::arguments::{Options, Rollback, RollbackTo};
use crate::notify;
use crate::output::{CommandResult, Output};
use crate::scope::Scope;
use crate::selection::Subject;

impl RollbackTo {
    pub fn request(&self, output: &Output) -> RollbackRequest {
        RollbackRequest {
            command: output.command.clone(),
            revision: self.to_revision.clone(),
            keeps_secrets: self.current_secrets,
            restores_secrets: self.old_secrets,
            ask: output.ask_secrets(),
        }
    }
}

pub async fn run(flags: Rollback, options: &Options, output: &Output) -> CommandResult {
    let is_named = flags.selection.selector.is_some();
    let subject = Subject::AppToChange(flags.selection);
    let scope = Scope::new(options, subject, flags.to.locking.wait_lock, output)?;
    if let Some(group) = scope.group().filter(|_| !is_named) {
        let rolled_back = roll_back_app(group, &*scope.backend, flags.to, output).await?;
        let lines = app_report::service_lines("rolled back", "to ", &rolled_back);
        return output.missing_certificates().check(app_report::new(
            group,
            rolled_back,
            lines,
            output,
        )?);
    }
    let selector = scope.selector.clone();
    let result =
        scope.backend.rollback(&scope.services(), &selector, flags.to.request(output)).await;
    output.missing_certificates().refresh(&*scope.backend, &selector).await;
    let file = scope.selected();
    notify::service_changed(file, Action::Rollback, flags.to.to_revision, &result, output).await;
    output.missing_certificates().check(report("rolled back", "to ", &result?))
}

/// Undoes the app's last change, and posts the result to its webhooks.
pub async fn roll_back_app(
    app: &GroupFile,
    backend: &dyn Backend,
    to: RollbackTo,
    output: &Output,
) -> Result<GroupReport, Error> {
    let result = backend.roll_back_group(app, to.request(output)).await;
    output.missing_certificates().refresh(backend, &Selector::of_group(&app.name)).await;
    notify::group_changed(app, Action::Rollback, to.to_revision, &result, output).await;
    result
}
