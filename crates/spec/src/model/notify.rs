//! Describes the webhooks of `notify`, and the events that they get.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Secret, SecretSource};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotifyEvent {
    Deployed,
    Failed,
    /// A release failed after it had started, and the one before it serves again.
    RolledBack,
    CrashLoop,
    /// Something that fails `status --check` has begun.
    Problem,
    /// It has ended.
    Resolved,
}

/// The events of the first release, which are all that its agents can read.
const FIRST_EVENTS: [NotifyEvent; 4] =
    [NotifyEvent::Deployed, NotifyEvent::Failed, NotifyEvent::RolledBack, NotifyEvent::CrashLoop];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    Json,
    Slack,
}

/// One entry, as the file has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Notify {
    /// None where the file has the URL itself.
    pub source: Option<SecretSource>,
    /// Set once it has been fetched, so that a password manager asks only once. None if that failed.
    pub url: OnceLock<Option<Secret>>,
    /// `None` means that the URL decides.
    pub format: Option<WebhookFormat>,
    pub events: BTreeSet<NotifyEvent>,
}

/// A webhook whose URL has been fetched. Hosts store it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredWebhook", into = "StoredWebhook")]
pub struct Webhook {
    /// It is a secret, since whoever knows it can post.
    pub url: Secret,
    pub format: WebhookFormat,
    pub events: BTreeSet<NotifyEvent>,
}

/// A webhook as it is sent and stored. One with the default events looks as in the first release, so
/// an agent of that release takes it, and one that it stored gets the later events too.
#[derive(Serialize, Deserialize)]
struct StoredWebhook {
    url: Secret,
    format: WebhookFormat,
    events: BTreeSet<NotifyEvent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    later_events: Option<BTreeSet<NotifyEvent>>,
}

/// The later events of a stored webhook that lists none.
fn implied_by(first: &BTreeSet<NotifyEvent>) -> BTreeSet<NotifyEvent> {
    if FIRST_EVENTS.iter().all(|event| first.contains(event)) {
        [NotifyEvent::Problem, NotifyEvent::Resolved].into()
    } else {
        BTreeSet::new()
    }
}

impl From<StoredWebhook> for Webhook {
    fn from(StoredWebhook { url, format, mut events, later_events }: StoredWebhook) -> Self {
        let later = later_events.unwrap_or_else(|| implied_by(&events));
        events.extend(later);
        Self { url, format, events }
    }
}

impl From<Webhook> for StoredWebhook {
    fn from(Webhook { url, format, events }: Webhook) -> Self {
        let (events, later): (BTreeSet<_>, BTreeSet<_>) =
            events.into_iter().partition(|event| FIRST_EVENTS.contains(event));
        let later_events = (later != implied_by(&events)).then_some(later);
        Self { url, format, events, later_events }
    }
}

impl Notify {
    /// The error does not quote the URL.
    pub fn parse_url(text: &str) -> Result<Secret, Invalid> {
        let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
        let has_host =
            rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with(['/', '?', ':']));
        if has_host && text.len() <= 2000 && text.chars().all(|c| c.is_ascii_graphic()) {
            return Ok(Secret::new(text));
        }
        Err(Invalid::new(
            "the webhook's address is not a URL",
            "write https://HOST/PATH, in ASCII, with no space and at most 2,000 characters",
        ))
    }

    /// None until its URL is known.
    pub fn webhook(&self) -> Option<Webhook> {
        let url = self.url.get()?.clone()?;
        let is_slack = url.expose().starts_with("https://hooks.slack.com/");
        let usual = if is_slack { WebhookFormat::Slack } else { WebhookFormat::Json };
        Some(Webhook { url, format: self.format.unwrap_or(usual), events: self.events.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::NotifyEvent::*;
    use super::*;

    #[test]
    fn only_a_list_that_the_first_release_could_not_mean_is_stored_in_a_new_way() {
        let cases: [(&[NotifyEvent], Option<usize>); 4] = [
            (&[Deployed, Failed, RolledBack, CrashLoop, Problem, Resolved], None),
            (&[Failed, CrashLoop], None),
            (&FIRST_EVENTS, Some(0)),
            (&[Failed, Problem], Some(1)),
        ];
        for (events, later) in cases {
            let (url, events) = (Secret::new("http://a/"), events.iter().copied().collect());
            let webhook = Webhook { url, format: WebhookFormat::Json, events };
            let stored = StoredWebhook::from(webhook.clone());
            assert!(stored.events.iter().all(|event| FIRST_EVENTS.contains(event)));
            assert_eq!(stored.later_events.as_ref().map(BTreeSet::len), later);
            assert_eq!(Webhook::from(stored), webhook);
        }
    }
}
