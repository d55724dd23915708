//! Fetches the stored secrets of services, in order to mask them in output.

use std::collections::HashSet;

use cutover_protocol::Failure;
use cutover_spec::{Redactor, Selector};

use super::release::secret_values;
use crate::api::{Api, Kind};
use crate::names;

pub struct StoredSecrets {
    pub redactor: Redactor,
    /// The Secrets whose values it masks.
    pub names: HashSet<String>,
}

impl StoredSecrets {
    pub async fn fetch(api: &Api, selector: &Selector) -> Result<Self, Failure> {
        let mut secrets = api.list(Kind::Secret, names::GROUP).await?;
        secrets.retain(|secret| secret.owner().is_some_and(|owner| selector.matches(&owner)));
        let values: Vec<_> = secrets.iter().flat_map(secret_values).collect();
        let names = secrets.into_iter().map(|secret| secret.metadata.name).collect();
        Ok(Self { redactor: Redactor::new(values.iter()), names })
    }
}
