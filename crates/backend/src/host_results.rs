//! Collects the answers and the failures of several hosts.

use cutover_spec::Host;
use futures_util::future::join_all;
use serde::Serialize;

use crate::{Error, HostFailure, listed};

#[derive(Debug, Clone, Serialize)]
pub struct OnHost<T> {
    pub host: Host,
    #[serde(flatten)]
    pub value: T,
}

/// What the hosts that answered said, and why the others did not.
#[derive(Debug)]
pub struct Partial<T> {
    pub answers: Vec<T>,
    pub failures: Vec<HostFailure>,
}

impl<T> Default for Partial<T> {
    fn default() -> Self {
        Self { answers: Vec::new(), failures: Vec::new() }
    }
}

impl<T> FromIterator<Result<T, HostFailure>> for Partial<T> {
    fn from_iter<I: IntoIterator<Item = Result<T, HostFailure>>>(results: I) -> Self {
        let mut partial = Self::default();
        for result in results {
            match result {
                Ok(answer) => partial.answers.push(answer),
                Err(failure) => partial.failures.push(failure),
            }
        }
        partial
    }
}

impl<T> Partial<T> {
    /// Runs all to their end, side by side.
    pub async fn of(
        calls: impl IntoIterator<Item = impl Future<Output = Result<T, HostFailure>>>,
    ) -> Self {
        join_all(calls).await.into_iter().collect()
    }

    /// For a change that may have left the hosts mixed. `message` gets the list of those that failed.
    pub fn or_mixed(self, message: impl FnOnce(String) -> String) -> Result<(), Error> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let hosts = listed(self.failures.iter().map(|failed| &failed.host));
        Err(Error::mixed(message(hosts), self.failures))
    }

    pub fn whole(self) -> Result<Vec<T>, Error> {
        if self.failures.is_empty() { Ok(self.answers) } else { Err(self.failures.into()) }
    }
}
