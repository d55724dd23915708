//! Posts to webhooks what no command is there to report: a crash loop, and an interrupted rollout.

use std::time::Duration;

use cutover_net::webhook::{self, Notice};
use cutover_plan::Moment;
use cutover_spec::{NotifyEvent, Webhook};

use super::events::EventKind;
use crate::service::Service;
use crate::state::{ServiceState, TrackedReplica};

/// The least time between two posts of a service's crash loops.
const QUIET: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct CrashLoopAlert {
    last: Option<Moment>,
    /// The loop that goes on has been posted.
    is_posted: bool,
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl CrashLoopAlert {
    /// Only the current revision counts. A new one that crashes fails its command, which says so itself.
    pub fn check(&mut self, service: &Service, state: &ServiceState) {
        let (webhooks, now) = (&state.record.settings.webhooks, service.now());
        let (Some(current), [_, ..]) = (state.record.current(), &webhooks[..]) else { return };
        let describe = |TrackedReplica { planned, history, .. }: &TrackedReplica| match &history
            .start_failure
        {
            Some(failure) => format!("{} {failure}", planned.name),
            None => format!("{} {}", planned.name, history.exit.unwrap_or_default()),
        };
        let own = state.replicas.of_revision(&current.revision);
        let details: Vec<_> =
            own.filter(|replica| replica.is_crash_looping(now)).take(20).map(describe).collect();
        self.is_posted &= !details.is_empty();
        if details.is_empty() || self.is_posted || self.last.is_some_and(|last| now < last + QUIET)
        {
            return;
        }
        *self = Self { last: Some(now), is_posted: true };
        let message = format!("{} is in a crash loop on {}", service.name, host_name());
        let notice = Notice::new(NotifyEvent::CrashLoop, &service.name.group, message);
        post(service, webhooks, Notice { revision: current.shown_revision(), details, ..notice });
    }
}

/// The lease has ended, and a staged revision is about to be rolled back.
pub fn post_interruption(service: &Service, state: &ServiceState) {
    let (Some(pending), Some(current)) = (state.rollout.staged(), state.record.current()) else {
        return;
    };
    if pending.keeps_revision(&state.record) {
        return;
    }
    let (action, user) = (pending.intent.action, pending.intent.user.clone());
    let to =
        current.shown_revision().map(|revision| format!(" to rev={revision}")).unwrap_or_default();
    let (name, host) = (&service.name, host_name());
    let message =
        format!("{name} was rolled back{to} on {host}: the {action} by {user} was interrupted");
    let notice = Notice {
        action: Some(action),
        revision: pending.release.shown_revision(),
        user: Some(user),
        ..Notice::new(NotifyEvent::RolledBack, &name.group, message)
    };
    post(service, &pending.settings.webhooks, notice);
}

fn post(service: &Service, webhooks: &[Webhook], notice: Notice) {
    let notice = Notice { service: Some(service.name.clone()), hosts: vec![host_name()], ..notice };
    for webhook in webhooks.iter().filter(|webhook| webhook.events.contains(&notice.event)) {
        let (webhook, notice, events) = (webhook.clone(), notice.clone(), service.events.clone());
        tokio::spawn(async move {
            let send = move || {
                let mut last = String::new();
                let is_delivered = webhook::post(&webhook, &notice, |why| last = why.to_owned());
                (!is_delivered).then_some(last)
            };
            if let Ok(Some(why)) = tokio::task::spawn_blocking(send).await {
                events.note(EventKind::Notify, None, why);
            }
        });
    }
}
