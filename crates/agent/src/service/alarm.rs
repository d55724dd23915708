//! What no command is there to post: a crash loop, and the return from a change that was left.

use std::time::Duration;

use cutover_net::webhook::{Notice, post};
use cutover_plan::Moment;
use cutover_spec::{NotifyEvent, Webhook};

use super::Service;
use super::picture::Picture;
use crate::locked;
use crate::telemetry::events::EventKind;

/// Between two posts of a service's crash loops.
const QUIET: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Alarm {
    last: Option<Moment>,
    /// The loop that goes on has been posted.
    is_told: bool,
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Service {
    /// A new revision that crashes fails its command, which says so itself.
    pub(super) fn post_crash_loop(&self, picture: &Picture) {
        let (webhooks, now) = (&picture.ledger.settings.webhooks, self.now());
        let Some(current) = picture.ledger.current().filter(|_| !webhooks.is_empty()) else {
            return;
        };
        let own = picture.replicas.values().filter(|it| it.planned.belongs_to(&current.revision));
        let looping: Vec<_> =
            own.filter(|it| it.is_crash_looping(now) && !it.planned.removing).collect();
        let mut alarm = locked(&self.alarm);
        alarm.is_told &= !looping.is_empty();
        if looping.is_empty() || alarm.is_told || alarm.last.is_some_and(|last| now < last + QUIET)
        {
            return;
        }
        *alarm = Alarm { last: Some(now), is_told: true };
        let ending = |it: &&super::tracked::Tracked| {
            let why = it.start_failure.as_ref().map(ToString::to_string);
            format!(
                "{} {}",
                it.planned.name,
                why.unwrap_or(it.exit.unwrap_or_default().to_string())
            )
        };
        let message = format!("{} is in a crash loop on {}", self.name, host_name());
        let notice = Notice {
            revision: current.shown_revision(&self.name),
            details: looping.iter().take(20).map(ending).collect(),
            ..Notice::new(NotifyEvent::CrashLoop, &self.name.group, message)
        };
        self.post(webhooks, notice);
    }

    /// The lease has ended, and the change is about to be given up.
    pub(super) fn post_return(&self, picture: &Picture) {
        let (Ok(attempt), Some(current)) = (picture.attempt(), picture.ledger.current()) else {
            return;
        };
        if !picture.is_staged() || attempt.keeps_revision(&picture.ledger) {
            return;
        }
        let (action, user) = (attempt.intent.action, attempt.intent.user.clone());
        let to = current.shown_revision(&self.name).map(|it| format!(" to rev={it}"));
        let message = format!(
            "{} was rolled back{} on {}: the {action} by {user} was interrupted",
            self.name,
            to.unwrap_or_default(),
            host_name()
        );
        let notice = Notice {
            action: Some(action),
            revision: attempt.release.shown_revision(&self.name),
            user: Some(user),
            ..Notice::new(NotifyEvent::RolledBack, &self.name.group, message)
        };
        self.post(&attempt.settings.webhooks, notice);
    }

    fn post(&self, webhooks: &[Webhook], notice: Notice) {
        let notice =
            Notice { service: Some(self.name.clone()), hosts: vec![host_name()], ..notice };
        for webhook in webhooks.iter().filter(|it| it.events.contains(&notice.event)) {
            let (webhook, notice, events) = (webhook.clone(), notice.clone(), self.events.clone());
            tokio::spawn(async move {
                let tries = move || {
                    let mut last = String::new();
                    let is_told = post(&webhook, &notice, |why| last = why.to_owned());
                    (!is_told).then_some(last)
                };
                if let Ok(Some(why)) = tokio::task::spawn_blocking(tries).await {
                    events.note(EventKind::Notify, None, why);
                }
            });
        }
    }
}
