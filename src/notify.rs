//! Posts a command's result to webhooks, from a subprocess whose retries outlast the command.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use cutover_backend::group::GroupReport;
use cutover_backend::{Deployed, Error, Operator, listed, operator};
use cutover_net::webhook::Notice;
use cutover_protocol::status::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, GroupFile, NotifyEvent, Revision, Service, ServiceName, Webhook};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::output::Output;

/// How long the command waits for the first attempt, because a CI job kills what it leaves running.
const FIRST_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

/// Sent on the subprocess's standard input, because a webhook's URL is a secret.
#[derive(Serialize, Deserialize)]
struct Delivery {
    webhooks: Vec<Webhook>,
    notice: Notice,
}

/// The command that a notification is about.
struct Change<'a> {
    files: Vec<&'a Service>,
    /// None for a whole group.
    service: Option<&'a ServiceName>,
    action: Action,
    revision: Option<Revision>,
}

/// Posts nothing without a file, if nothing changed, or if the revision is only held.
pub async fn service_changed(
    file: Option<&Service>,
    action: Action,
    requested: Option<Revision>,
    result: &Result<Deployed, Error>,
    output: &Output,
) {
    let Some(file) = file else { return };
    let revision = match result {
        Ok(deployed) if !deployed.changed || deployed.preview_token.is_some() => return,
        Ok(deployed) => deployed.revision.clone(),
        Err(_) => requested,
    };
    let change = Change { files: vec![file], service: Some(&file.name), action, revision };
    change.post(result.as_ref().err(), output).await;
}

pub async fn group_changed(
    group: &GroupFile,
    action: Action,
    revision: Option<Revision>,
    result: &Result<GroupReport, Error>,
    output: &Output,
) {
    let error = result.as_ref().map_or_else(Some, |report| report.error.as_ref());
    if error.is_some() || output.has_changed_replicas() {
        let change = Change { files: group.services().collect(), service: None, action, revision };
        change.post(error, output).await;
    }
}

impl Change<'_> {
    async fn post(mut self, error: Option<&Error>, output: &Output) {
        let mut failure = error.map(Error::summary);
        if failure.is_none() && self.action != Action::Restart {
            failure = output.missing_certificates().failure();
        }
        let Some(first) = self.files.iter().copied().find(|file| !file.notify.is_empty()) else {
            return;
        };
        let event = match failure.as_ref().map(|failure| failure.code) {
            None => NotifyEvent::Deployed,
            Some(Code::Usage | Code::InvalidFile) => return,
            Some(Code::Locked) if !output.has_changed_replicas() && !output.has_rolled_back() => {
                return;
            }
            Some(
                Code::Mixed | Code::LateStepFailed | Code::NoCertificate | Code::PortUnreachable,
            ) => NotifyEvent::Failed,
            Some(_) if output.has_rolled_back() => NotifyEvent::RolledBack,
            Some(_) => NotifyEvent::Failed,
        };
        if self.action == Action::Deploy && self.service.is_some() && self.revision.is_none() {
            self.revision = cutover_fleet::revision(first).await.ok();
        }
        let mut webhooks: Vec<Webhook> = Vec::new();
        for file in &self.files {
            for webhook in operator::webhooks(file, &output.sink()).await {
                let is_new = webhooks.iter().all(|known| known.url != webhook.url);
                if is_new && webhook.events.contains(&event) {
                    webhooks.push(webhook);
                }
            }
        }
        let notice = self.notice(event, &first.name.group);
        let notice = failure.into_iter().fold(notice, Notice::because);
        if !webhooks.is_empty()
            && let Err(error) = spawn_sender(Delivery { webhooks, notice }, output).await
        {
            output.note(format!("warning: no webhook was sent: {error}"));
        }
    }

    fn notice(&self, event: NotifyEvent, group: &Group) -> Notice {
        let mut hosts: Vec<_> =
            self.files.iter().flat_map(|file| &file.hosts).map(ToString::to_string).collect();
        hosts.sort();
        hosts.dedup();
        let user = Operator::of_this_machine().name().to_owned();
        let subject = self.service.map_or_else(|| format!("group {group}"), ToString::to_string);
        let revision = self.revision.as_ref().map(|to| format!(" to rev={to}")).unwrap_or_default();
        let place = if hosts.len() > 3 { format!("{} hosts", hosts.len()) } else { listed(&hosts) };
        let ending = match event {
            NotifyEvent::Deployed => "succeeded",
            NotifyEvent::RolledBack => "failed, and was rolled back",
            _ => "failed",
        };
        let message =
            format!("{} of {subject}{revision} on {place} by {user} {ending}", self.action);
        Notice {
            service: self.service.cloned(),
            action: Some(self.action),
            revision: self.revision.clone(),
            user: Some(user),
            hosts,
            ..Notice::new(event, group, message)
        }
    }
}

async fn spawn_sender(delivery: Delivery, output: &Output) -> std::io::Result<()> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg("send-webhooks").current_dir("/").process_group(0);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (Some(mut input), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Ok(());
    };
    input.write_all(&serde_json::to_vec(&delivery)?).await?;
    drop(input);
    let first_attempts = async {
        let mut lines = BufReader::new(stdout).lines();
        for _ in &delivery.webhooks {
            match lines.next_line().await {
                Ok(Some(line)) if line.is_empty() => {}
                Ok(Some(line)) => output.note(format!("warning: {line}")),
                _ => return,
            }
        }
    };
    if tokio::time::timeout(FIRST_ATTEMPT_TIMEOUT, first_attempts).await.is_err() {
        output.note("note: a webhook has not answered yet; it is retried in the background");
    }
    Ok(())
}

/// Runs in the subprocess. For the first attempt at each webhook it prints the error, or an empty line.
pub fn send_webhooks() -> Result<(), Failure> {
    let delivery = serde_json::from_reader(std::io::stdin().lock()).map_err(std::io::Error::from);
    let Delivery { webhooks, notice } = &delivery?;
    std::thread::scope(|scope| {
        for webhook in webhooks {
            scope.spawn(move || {
                let mut is_first = true;
                let mut print_first = |line: &str| {
                    if std::mem::take(&mut is_first) {
                        writeln!(std::io::stdout(), "{line}").ok();
                    }
                };
                cutover_net::webhook::post(webhook, notice, &mut print_first);
                print_first("");
            });
        }
    });
    Ok(())
}
