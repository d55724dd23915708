//! Runs `ui`, and the commands that the dashboard asks for.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use cutover_backend::{SecretChoice, listed};
use cutover_dashboard::{ActionRequest, Commands, LineWriter, Settings};
use cutover_spec::{Selector, Service, ServiceName};
use serde_json::json;

use super::{deploy, lifecycle, rollback, scale};
use crate::arguments::{
    LockedSelection, Locking, Options, Restart, Rollback, RollbackTo, Scale, Selection, Ui,
};
use crate::monitor::Monitor;
use crate::output::{CommandResult, Output, print};

pub async fn run(flags: Ui, options: &Options, output: &Output) -> CommandResult {
    let selection = Selection { selector: flags.selector.or(Some(Selector::new("*"))) };
    let monitor = Monitor::new(selection, options, output)?;
    let listener = cutover_dashboard::listen(flags.port).await?;
    let members = monitor.files.iter().map(|file| file.name.clone()).collect();
    let commands = Rc::new(DashboardCommands { options: options.clone(), members });
    let settings = Settings {
        fleet: monitor.fleet.clone(),
        backend: monitor.backend.clone(),
        selector: monitor.selector.clone(),
        commands: (!flags.read_only).then_some(commands),
        label: label(&monitor.files, options),
    };
    let (is_json, is_first) = (output.is_json, Cell::new(true));
    let print_url = move |url: &str| {
        print(match (is_json, is_first.replace(false)) {
            (true, _) => json!({"url": url}).to_string(),
            (false, true) => {
                format!("dashboard: {url}\nThe address works once. Ctrl-C ends the dashboard.")
            }
            (false, false) => format!("for another browser: {url}"),
        });
    };
    let serve = async {
        tokio::select! {
            biased;
            error = monitor.follow() => error.into(),
            Err(failure) = cutover_dashboard::serve(listener, settings, print_url) => failure.into(),
        }
    };
    Err(tokio::task::LocalSet::new().run_until(serve).await)
}

fn label(files: &[Service], options: &Options) -> String {
    match files.first().map(|file| &file.name) {
        Some(name) if name.group.is_named() || options.environment.is_some() => {
            name.group.to_string()
        }
        Some(name) => name.service.to_string(),
        None => format!("{:.60}", listed(options.hosts.iter().flatten().map(|host| host.name()))),
    }
}

/// Runs the dashboard's buttons as if the user had typed the command, with the options of `ui`.
struct DashboardCommands {
    options: Options,
    /// The services in the file.
    members: Vec<ServiceName>,
}

#[async_trait(?Send)]
impl Commands for DashboardCommands {
    /// A change needs the service's file, which lists all its hosts and its hooks.
    fn refusal(&self, service: &ServiceName) -> Option<&'static str> {
        if self.options.files.iter().any(|path| path == "-") {
            return Some(
                "A change reads the file again, but standard input can be read only once.",
            );
        }
        let is_unknown = !self.members.is_empty() && !self.members.contains(service);
        is_unknown.then_some("To change it here, start the dashboard with its file.")
    }

    async fn run(&self, service: &ServiceName, order: ActionRequest, tell: LineWriter) -> u8 {
        let member = self.members.iter().find(|member| *member == service).cloned();
        let options = &Options { member, ..self.options.clone() };
        let selection = Selection { selector: Some(service.into()) };
        let locking = Locking { wait_lock: Duration::ZERO };
        let output = Output::redirected("ui", options, tell);
        let result = match order {
            ActionRequest::RollBack(revision, secrets) => {
                let to = RollbackTo {
                    to_revision: Some(revision),
                    current_secrets: secrets == Some(SecretChoice::Current),
                    old_secrets: secrets == Some(SecretChoice::Old),
                    locking,
                };
                rollback::run(Rollback { selection, to }, options, &output).await
            }
            ActionRequest::Promote => {
                deploy::promote(LockedSelection { selection, locking }, options, &output).await
            }
            ActionRequest::Abort => {
                super::abort::run(LockedSelection { selection, locking }, options, &output).await
            }
            ActionRequest::Scale(replicas) => {
                scale::run(Scale { selection, replicas, locking }, options, &output).await
            }
            ActionRequest::Restart => {
                let service = LockedSelection { selection, locking };
                let restart = Restart { service, data: Default::default(), replica: None };
                lifecycle::restart(restart, options, &output).await
            }
        };
        output.finish_redirected(result)
    }
}
