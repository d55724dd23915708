//! Runs `rollback`.

use cutover_backend::RollbackRequest;
use cutover_protocol::status::Action;

use super::deploy::report;
use crate::arguments::{Options, Rollback, RollbackTo};
use crate::notify;
use crate::output::{CommandResult, Output};
use crate::scope::Scope;

impl RollbackTo {
    pub fn request(&self, output: &Output) -> RollbackRequest {
        RollbackRequest {
            revision: self.to_revision.clone(),
            keeps_secrets: self.current_secrets,
            restores_secrets: self.old_secrets,
            ask: output.ask_secrets(),
        }
    }
}

pub async fn run(flags: Rollback, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, flags.to.locking.wait_lock, output)?;
    let selector = scope.selector_to_change(flags.selection)?;
    let result =
        scope.backend.rollback(&scope.services(), &selector, flags.to.request(output)).await;
    output.missing_certificates().refresh(&*scope.backend, &selector).await;
    let file = scope.file_of(&selector);
    notify::service_changed(file, Action::Rollback, flags.to.to_revision, &result, output).await;
    output.missing_certificates().check(report("rolled back", "to ", &result?))
}
