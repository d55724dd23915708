//! Posts a command's result to webhooks, from a subprocess whose retries outlast the command.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use cutover_backend::{Deployed, Error, Operator, listed, operator};
use cutover_net::webhook::Notice;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, NotifyEvent, Revision, Service, ServiceName, Webhook};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::output::Output;

/// A CI job ends all that it has left running, so the first try gets this long after the change.
const GRACE: Duration = Duration::from_secs(1);

/// It travels on the courier's input, since a URL is a secret.
#[derive(Serialize, Deserialize)]
struct Delivery {
    webhooks: Vec<Webhook>,
    notice: Notice,
}

/// The command that is reported on.
pub struct Notification<'a> {
    files: Vec<&'a Service>,
    /// None for the whole group.
    service: Option<&'a ServiceName>,
    action: Action,
    revision: Option<Revision>,
}

impl<'a> Notification<'a> {
    /// Without a file there is nobody to tell.
    pub fn on(file: Option<&'a Service>, action: Action, revision: Option<Revision>) -> Self {
        Self {
            files: file.into_iter().collect(),
            service: file.map(|it| &it.name),
            action,
            revision,
        }
    }

    pub fn on_group(members: Vec<&'a Service>, action: Action, revision: Option<Revision>) -> Self {
        Self { files: members, service: None, action, revision }
    }

    /// A change that changes nothing, or is only held, is no news.
    pub async fn report(mut self, outcome: &Result<Deployed, Error>, output: &Output) {
        if let Ok(rolled) = outcome {
            if !rolled.changed || rolled.preview_token.is_some() {
                return;
            }
            self.revision = rolled.revision.clone();
        }
        self.report_end(outcome.as_ref().err(), output).await;
    }

    pub async fn report_end(mut self, error: Option<&Error>, output: &Output) {
        let mut failure = error.map(Error::summary);
        if failure.is_none() && self.action != Action::Restart {
            failure = output.missing_certificates().failure();
        }
        let Some(first) = self.files.iter().copied().find(|file| !file.notify.is_empty()) else {
            return;
        };
        let event = match failure.as_ref().map(|it| it.code) {
            None => NotifyEvent::Deployed,
            Some(Code::Usage | Code::InvalidFile) => return,
            Some(Code::Mixed | Code::LateStepFailed | Code::NoCertificate) => NotifyEvent::Failed,
            Some(_) if output.has_rolled_back() => NotifyEvent::RolledBack,
            Some(_) => NotifyEvent::Failed,
        };
        if self.action == Action::Deploy && self.service.is_some() && self.revision.is_none() {
            self.revision = cutover_fleet::revision(first).await.ok();
        }
        let mut webhooks: Vec<Webhook> = Vec::new();
        for file in &self.files {
            for webhook in operator::webhooks(file, &output.sink()).await {
                if webhook.events.contains(&event)
                    && webhooks.iter().all(|it| it.url != webhook.url)
                {
                    webhooks.push(webhook);
                }
            }
        }
        let notice = self.notice(event, &first.name.group);
        let notice = failure.into_iter().fold(notice, Notice::because);
        if !webhooks.is_empty()
            && let Err(error) = dispatch(Delivery { webhooks, notice }, output).await
        {
            output.note(format!("warning: no webhook was told: {error}"));
        }
    }

    fn notice(&self, event: NotifyEvent, group: &Group) -> Notice {
        let mut hosts: Vec<_> =
            self.files.iter().flat_map(|it| &it.hosts).map(ToString::to_string).collect();
        hosts.sort();
        hosts.dedup();
        let user = Operator::of_this_machine().name().to_owned();
        let subject = self.service.map_or_else(|| format!("group {group}"), ToString::to_string);
        let revision = self.revision.as_ref().map(|it| format!(" to rev={it}")).unwrap_or_default();
        let place = if hosts.len() > 3 { format!("{} hosts", hosts.len()) } else { listed(&hosts) };
        let ending = match event {
            NotifyEvent::Deployed => "succeeded",
            NotifyEvent::RolledBack => "failed, and was rolled back",
            NotifyEvent::Failed | NotifyEvent::CrashLoop => "failed",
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

async fn dispatch(delivery: Delivery, output: &Output) -> std::io::Result<()> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg("send-webhooks").current_dir("/").process_group(0);
    let mut courier =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (Some(mut input), Some(said)) = (courier.stdin.take(), courier.stdout.take()) else {
        return Ok(());
    };
    input.write_all(&serde_json::to_vec(&delivery)?).await?;
    drop(input);
    let hear = async {
        let mut lines = BufReader::new(said).lines();
        for _ in &delivery.webhooks {
            match lines.next_line().await {
                Ok(Some(line)) if line.is_empty() => {}
                Ok(Some(line)) => output.note(format!("warning: {line}")),
                _ => return,
            }
        }
    };
    if tokio::time::timeout(GRACE, hear).await.is_err() {
        output.note("note: a webhook has not answered yet; it is tried for up to a minute");
    }
    Ok(())
}

/// The courier. It prints a line for the first try at each webhook: why it failed, or nothing.
pub fn deliver() -> Result<(), Failure> {
    let delivery = serde_json::from_reader(std::io::stdin().lock()).map_err(std::io::Error::from);
    let Delivery { webhooks, notice } = &delivery?;
    std::thread::scope(|scope| {
        for webhook in webhooks {
            scope.spawn(move || {
                let mut is_first = true;
                let mut say = |line: &str| {
                    if std::mem::take(&mut is_first) {
                        writeln!(std::io::stdout(), "{line}").ok();
                    }
                };
                cutover_net::webhook::post(webhook, notice, &mut say);
                say("");
            });
        }
    });
    Ok(())
}
