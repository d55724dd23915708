//! Says where a rollback leads, and which secrets it runs with.

use std::sync::Arc;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Revision, ServiceName};

use crate::{EventSink, ProgressEvent, listed};

#[derive(Clone)]
pub struct RollbackRequest {
    /// The command that was run, as its locks name it.
    pub command: String,
    /// None for the one before the running one.
    pub revision: Option<Revision>,
    /// `--current-secrets`
    pub keeps_secrets: bool,
    /// `--old-secrets`
    pub restores_secrets: bool,
    /// None where nobody is there to answer.
    pub ask: Option<AskSecrets>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SecretChoice {
    /// Those of the revision that runs.
    Current,
    /// Those that the earlier revision ran with.
    Old,
}

/// Shows the user how the secrets differ, and blocks until they have chosen or declined.
pub type AskSecrets = Arc<dyn Fn(&str) -> Option<SecretChoice> + Send + Sync>;

/// The secrets in which the revision that a service returns to differs from the running one.
pub struct SecretChanges {
    pub service: ServiceName,
    pub revision: Revision,
    pub names: Vec<String>,
}

impl RollbackRequest {
    /// Old secrets may have been revoked, and new ones may not suit the old code, so cutover never
    /// guesses. A group is asked once for all its members.
    pub async fn choose_secrets(
        &self,
        mut changes: Vec<SecretChanges>,
        sink: &EventSink,
    ) -> Result<SecretChoice, Failure> {
        changes.retain(|change| !change.names.is_empty());
        if changes.is_empty() {
            return Ok(SecretChoice::Old);
        }
        let describe = |SecretChanges { service, revision, names }: &SecretChanges| {
            format!(
                "the secrets of {service} rev={revision} differ from the current ones: {}",
                listed(names)
            )
        };
        let difference = changes.iter().map(describe).collect::<Vec<_>>().join("; ");
        let mut choice = match (self.keeps_secrets, self.restores_secrets) {
            (true, _) => Some(SecretChoice::Current),
            (_, true) => Some(SecretChoice::Old),
            _ => None,
        };
        if let (None, Some(ask)) = (choice, self.ask.clone()) {
            // The leases must be kept alive meanwhile.
            let difference = difference.clone();
            choice = tokio::task::spawn_blocking(move || ask(&difference)).await.unwrap_or(None);
        }
        let choice = choice.ok_or_else(|| {
            Failure::new(Code::Usage, format!("{difference}; nothing was changed")).hint(
                "add `--current-secrets` to keep those that run now, or `--old-secrets` to bring back the earlier ones",
            )
        })?;
        for SecretChanges { revision, names, .. } in changes {
            let keeps_current = choice == SecretChoice::Current;
            sink(ProgressEvent::SecretsDiffer { revision, names, keeps_current });
        }
        Ok(choice)
    }
}
