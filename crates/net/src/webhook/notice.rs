//! Defines the payload of a webhook. Its JSON is a released format: add fields, and change none.

use cutover_protocol::problem::Problem;
use cutover_protocol::status::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, NotifyEvent, Revision, ServiceName, WebhookFormat};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Slack cuts a longer text into several messages.
const MAX_TEXT: usize = 3000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    pub event: NotifyEvent,
    pub time: Timestamp,
    pub group: Group,
    /// None for a command on the whole group, and for a problem that services share.
    pub service: Option<ServiceName>,
    pub action: Option<Action>,
    pub revision: Option<Revision>,
    pub user: Option<String>,
    pub hosts: Vec<String>,
    /// A summary in one sentence.
    pub message: String,
    pub code: Option<Code>,
    pub details: Vec<String>,
    pub problem: Option<Problem>,
}

impl Notice {
    pub fn new(event: NotifyEvent, group: &Group, message: String) -> Self {
        Self {
            event,
            time: Timestamp::now(),
            group: group.clone(),
            service: None,
            action: None,
            revision: None,
            user: None,
            hosts: Vec::new(),
            message,
            code: None,
            details: Vec::new(),
            problem: None,
        }
    }

    pub fn because(self, Failure { code, message, details, .. }: Failure) -> Self {
        Self { message: format!("{}: {message}", self.message), code: Some(code), details, ..self }
    }

    pub(crate) fn body(&self, format: WebhookFormat) -> String {
        match format {
            WebhookFormat::Json => json!(self),
            WebhookFormat::Slack => json!({"text": self.for_slack(), "mrkdwn": false}),
        }
        .to_string()
    }

    /// The text is escaped, or a log line could mention a whole channel.
    fn for_slack(&self) -> String {
        let mut text = [std::slice::from_ref(&self.message), &self.details].concat().join("\n");
        text.truncate(text.floor_char_boundary(MAX_TEXT));
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_apps_words_stay_text_in_slack() {
        let failure = Failure::new(Code::GateFailed, "a & b").details(["<!channel>".to_owned()]);
        let notice = Notice::new(NotifyEvent::Failed, &"shop".parse().unwrap(), "it failed".into());
        assert_eq!(
            notice
                .because(failure)
                .body(WebhookFormat::Slack)
                .parse::<serde_json::Value>()
                .unwrap(),
            json!({"text": "it failed: a &amp; b\n&lt;!channel&gt;", "mrkdwn": false})
        );
    }
}
