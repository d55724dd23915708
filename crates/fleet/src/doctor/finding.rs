//! Defines the result of one check on one host.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: Topic,
    pub level: Level,
    pub message: String,
    /// Present unless the level is `ok`.
    #[serde(rename = "mend")]
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Builder,
    Ssh,
    Architecture,
    Engine,
    Rights,
    Boot,
    Disk,
    Ports,
    Peers,
    Clock,
    Names,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// A deploy would work, but its service may not do what is expected.
    Warning,
    Error,
}

impl Topic {
    pub(super) fn ok(self, message: impl Into<String>) -> Finding {
        Finding { check: self, level: Level::Ok, message: message.into(), hint: None }
    }

    pub(super) fn warning(self, message: impl Into<String>, hint: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, ..self.error(message, hint) }
    }

    pub(super) fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Finding {
        Finding { level: Level::Error, hint: Some(hint.into()), ..self.ok(message) }
    }

    pub(super) fn failed(self, failure: cutover_protocol::Failure) -> Finding {
        let message = [failure.message].into_iter().chain(failure.details).collect::<Vec<_>>();
        self.error(message.join(": "), failure.hint.unwrap_or("run the command again".into()))
    }
}
