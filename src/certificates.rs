//! Fails a release that is live while one of its names has no valid certificate.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cutover_backend::{Backend, OnHost, listed};
use cutover_protocol::status::{CertificateState, CertificateStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Selector};

use crate::output::{CommandError, CommandResult, Report};

/// With several hosts, an order can fail just because another host was not deployed yet. This is long
/// enough for the next attempt.
const RETRY_TIMEOUT: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The certificates that hosts have reported as missing or expired, by name and host.
#[derive(Default)]
pub struct MissingCertificates(Mutex<BTreeMap<(String, Host), CertificateStatus>>);

impl MissingCertificates {
    pub fn record(&self, host: &Host, status: &CertificateStatus) {
        let key = (status.name.clone(), host.clone());
        if status.state == CertificateState::Valid {
            self.lock().remove(&key);
        } else {
            self.lock().insert(key, status.clone());
        }
    }

    /// Asks the hosts again, because a certificate may have been issued since a host committed.
    pub async fn refresh(&self, backend: &dyn Backend, selector: &Selector) {
        let started = Instant::now();
        while !self.lock().is_empty() {
            let Ok(statuses) = backend.status(selector, &[]).await else { return };
            for OnHost { host, value } in &statuses.answers {
                for status in &value.certificates {
                    if self.lock().contains_key(&(status.name.clone(), host.clone())) {
                        self.record(host, status);
                    }
                }
            }
            if backend.hosts().len() == 1 || started.elapsed() >= RETRY_TIMEOUT {
                return;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub fn failure(&self) -> Option<Failure> {
        let missing = self.lock();
        let mut names: Vec<_> = missing.keys().map(|(name, _)| name).collect();
        names.dedup();
        if names.is_empty() {
            return None;
        }
        let message =
            format!("the release is live, but has no valid certificate for {}", listed(names));
        let details = missing.iter().map(|((_, host), status)| format!("[{host}] {status}"));
        let hint = "check that each name's DNS points to the hosts, and that port 80 is open; \
            the hosts retry by themselves, and `cutover status --check` passes once it is issued";
        Some(Failure::new(Code::NoCertificate, message).details(details).hint(hint))
    }

    /// Turns the report into an error if a certificate is missing.
    pub fn check(&self, report: Report) -> CommandResult {
        match self.failure() {
            Some(failure) => Err(CommandError::from(failure).with(report)),
            None => Ok(report),
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<(String, Host), CertificateStatus>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
