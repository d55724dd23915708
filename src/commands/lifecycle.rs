//! Runs `stop`, `start` and `restart`.

use cutover_protocol::report::Action;
use cutover_spec::{Selector, Service};
use serde_json::json;

use super::deploy::report;
use crate::arguments::{LockedSelection, Options, Restart, Start};
use crate::notify::Notification;
use crate::output::{CommandError, CommandResult, Output, Report};
use crate::scope::{BackendOptions, Scope};

pub async fn stop(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, flags.locking.wait_lock, output)?;
    let selector = scope.selector_to_change(flags.selection)?;
    Ok(report("stopped", "", &scope.backend.switch(&selector, true).await?))
}

/// The accessory's file, read in full, if the selector means the accessory that `-f` describes.
fn accessory(
    scope: &Scope,
    selector: &Selector,
    options: &Options,
    output: &Output,
) -> Result<Option<Service>, CommandError> {
    let is_meant = |file: &&Service| {
        file.name.is_accessory() && selector.matches(&file.name) && !selector.is_glob()
    };
    if options.has_manifests() {
        return Ok(scope.services().into_iter().find(is_meant).cloned());
    }
    scope.service().filter(is_meant).map(|_| options.release(output)).transpose()
}

pub async fn start(flags: Start, options: &Options, output: &Output) -> CommandResult {
    let backend_options = BackendOptions {
        wait_lock: flags.service.locking.wait_lock,
        assumes_gone: flags.assume_gone,
        allows_empty: flags.data.allow_empty,
    };
    let scope = Scope::new(options, backend_options, output)?;
    let selector = scope.selector_to_change(flags.service.selection)?;
    let deployed = match accessory(&scope, &selector, options, output)? {
        Some(accessory) => scope.backend.apply_accessory(&accessory, Action::Start).await?,
        None => scope.backend.switch(&selector, false).await?,
    };
    if deployed.declared > 0 && deployed.hosts.iter().all(|host| host.replicas == 0) {
        let note = "note: it is scaled to 0, so nothing runs until `cutover scale` or a deploy";
        output.note(output.hints.complete(note));
    }
    Ok(report("started", "", &deployed))
}

pub async fn restart(flags: Restart, options: &Options, output: &Output) -> CommandResult {
    let backend_options = BackendOptions {
        allows_empty: flags.data.allow_empty,
        ..flags.service.locking.wait_lock.into()
    };
    let scope = Scope::new(options, backend_options, output)?;
    let selector = scope.selector_to_change(flags.service.selection)?;
    if let Some(index) = flags.replica {
        let service = scope.backend.replace(&selector, index).await?;
        return Ok(Report::new(
            json!({"service": service, "replica": index}),
            [format!("restarted replica {index} of {service}")],
        ));
    }
    let deployed = match accessory(&scope, &selector, options, output)? {
        Some(accessory) => scope.backend.apply_accessory(&accessory, Action::Restart).await,
        None => scope.backend.restart(&scope.services(), &selector).await,
    };
    Notification::on(scope.file_of(&selector), Action::Restart, None)
        .report(&deployed, output)
        .await;
    Ok(report("restarted", "", &deployed?))
}
