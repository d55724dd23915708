//! Runs `stop`, `start` and `restart`.

use cutover_protocol::status::Action;
use cutover_spec::{Runnable, Selector, Service};
use serde_json::json;

use super::deploy::report;
use crate::arguments::{LockedSelection, Options, Restart, Start};
use crate::notify;
use crate::output::{CommandError, CommandResult, Output, Report};
use crate::scope::{BackendOptions, Scope};

pub async fn stop(flags: LockedSelection, options: &Options, output: &Output) -> CommandResult {
    let scope = Scope::new(options, flags.locking.wait_lock, output)?;
    let selector = scope.selector_to_change(flags.selection)?;
    Ok(report("stopped", "", &scope.backend.switch(&selector, true).await?))
}

/// Loads the accessory's file in full, if the selector names the accessory that `-f` describes.
fn accessory(
    scope: &Scope,
    selector: &Selector,
    options: &Options,
    output: &Output,
) -> Result<Option<Runnable>, CommandError> {
    let is_selected =
        |file: &Service| file.is_accessory() && selector.matches(&file.name) && !selector.is_glob();
    if let Some(manifests) = &scope.manifests {
        return Ok(manifests.services().into_iter().find(|file| is_selected(file)).cloned());
    }
    match scope.service().filter(|file| is_selected(file)) {
        Some(_) => Ok(Some(options.load_service(output)?)),
        None => Ok(None),
    }
}

pub async fn start(flags: Start, options: &Options, output: &Output) -> CommandResult {
    let backend_options =
        BackendOptions::new(&flags.service.locking, &flags.data, flags.assume_gone);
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
    let backend_options = BackendOptions::new(&flags.service.locking, &flags.data, false);
    let scope = Scope::new(options, backend_options, output)?;
    let selector = scope.selector_to_change(flags.service.selection)?;
    if let Some(index) = flags.replica {
        let service = scope.backend.replace(&selector, index).await?;
        let line = format!("restarted replica {index} of {service}");
        return Ok(Report::new(json!({"service": service, "replica": index}), [line]));
    }
    let result = match accessory(&scope, &selector, options, output)? {
        Some(accessory) => scope.backend.apply_accessory(&accessory, Action::Restart).await,
        None => scope.backend.restart(&scope.services(), &selector).await,
    };
    notify::service_changed(scope.file_of(&selector), Action::Restart, None, &result, output).await;
    Ok(report("restarted", "", &result?))
}
