//! Posts to webhooks what no command is there to report: problems, and an interrupted rollout.

use cutover_net::webhook::Notice;
use cutover_protocol::problem::ProblemKind;
use cutover_spec::{NotifyEvent, Webhook};

use super::events::EventKind;
use super::health::{Announced, Change};
use crate::peers::are_related;
use crate::service::{Service, Services};
use crate::state::{Release, ServiceState};

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Records the beginning or end of a problem as an event, and posts it once to each webhook of the
/// services that have it.
pub fn announce(services: &Services, change: &Change) {
    let (Change::Began(announced) | Change::HeldBack(announced) | Change::Ended(announced)) =
        change;
    let Announced { problem, services: names, .. } = announced;
    let Some(first) = names.first() else { return };
    let (host, is_shared) = (host_name(), announced.is_shared());
    let events = &services.deps.events;
    let events = if is_shared { events.clone() } else { events.of(first) };
    let sentence = if is_shared {
        format!("on {host}: {}", problem.message)
    } else {
        problem.sentence(first, &host)
    };
    // A webhook gets the first of these events that it lists.
    let (kind, choices, message): (_, &[NotifyEvent], _) = match change {
        Change::HeldBack(_) => {
            let message = format!("{} (a limit on posts delays this one)", problem.message);
            events.note(EventKind::Problem, None, message);
            return;
        }
        Change::Ended(_) => {
            (EventKind::Resolved, &[NotifyEvent::Resolved], format!("resolved: {sentence}"))
        }
        Change::Began(_) if problem.kind == ProblemKind::CrashLoop => {
            (EventKind::Problem, &[NotifyEvent::CrashLoop, NotifyEvent::Problem], sentence)
        }
        Change::Began(_) => (EventKind::Problem, &[NotifyEvent::Problem], sentence),
    };
    events.note(kind, None, problem.message.clone());
    let mut details = problem.evidence.lines.clone();
    if matches!(change, Change::Began(_)) {
        details.push("`cutover why` says more".to_owned());
    }
    let mut told: Vec<Webhook> = Vec::new();
    for service in names.iter().map(|name| services.get(name)) {
        let revision = service.state().record.current().and_then(Release::shown_revision);
        for webhook in webhooks(services, &service) {
            let listed = choices.iter().copied().find(|event| webhook.events.contains(event));
            let Some(event) = listed else { continue };
            if told.iter().any(|known| known.url == webhook.url) {
                continue;
            }
            let notice = Notice {
                service: (!is_shared).then(|| service.name.clone()),
                revision: revision.clone().filter(|_| !is_shared),
                hosts: vec![host.clone()],
                details: details.clone(),
                problem: Some(problem.clone()),
                ..Notice::new(event, &service.name.group, message.clone())
            };
            services.deps.health.outbox.add(webhook.clone(), notice, &events);
            told.push(webhook);
        }
    }
}

/// A service whose record cannot be read has lost its own, so those of its group stand in.
fn webhooks(services: &Services, service: &Service) -> Vec<Webhook> {
    let is_unreadable = service.state().record.failure().is_some();
    let mut owners = services.of_group(&service.name.group);
    owners.retain(|other| {
        other.name == service.name || (is_unreadable && are_related(&other.name, &service.name))
    });
    owners.iter().flat_map(|owner| owner.state().record.settings.webhooks.clone()).collect()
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
        service: Some(name.clone()),
        action: Some(action),
        revision: pending.release.shown_revision(),
        user: Some(user),
        hosts: vec![host],
        ..Notice::new(NotifyEvent::RolledBack, &name.group, message)
    };
    for webhook in &pending.settings.webhooks {
        if webhook.events.contains(&notice.event) {
            service.deps.health.outbox.add(webhook.clone(), notice.clone(), &service.events);
        }
    }
}
