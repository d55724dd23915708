//! Collects one service's failures, verdicts and times, and words how its rollout ended.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use cutover_plan::rollout::Conclusion;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use tokio::time::Instant;

use crate::{AnalysisResult, Error, HostFailure, listed};

#[derive(Default)]
pub struct Report {
    /// In the order of their turns, with those that could not be reached or prepared.
    pub hosts: Vec<Host>,
    error: RefCell<Error>,
    turns_started: RefCell<BTreeMap<usize, Instant>>,
    times: RefCell<BTreeMap<usize, Duration>>,
}

impl Report {
    pub fn add(&self, new: Error) {
        let mut error = self.error.borrow_mut();
        error.add_hosts(new.hosts);
        error.verification.extend(new.verification);
        error.overall = error.overall.take().or(new.overall);
    }

    /// All that has gone wrong so far.
    pub fn error(&self) -> Error {
        self.error.borrow().clone()
    }

    pub fn message(&self) -> Option<String> {
        let error = self.error.borrow();
        (error.overall.is_some() || !error.hosts.is_empty()).then(|| error.summary().message)
    }

    pub fn verification(&self) -> Vec<AnalysisResult> {
        self.error.borrow().verification.clone()
    }

    pub fn failures_of(&self, hosts: &[usize]) -> Vec<HostFailure> {
        let mut failures = self.error().hosts;
        failures.retain(|failed| hosts.iter().any(|host| self.hosts[*host] == failed.host));
        failures
    }

    pub fn last_failure(&self, host: usize) -> Option<Failure> {
        self.failures_of(&[host]).pop().map(|failed| *failed.failure)
    }

    pub fn names(&self, hosts: &[usize]) -> Vec<Host> {
        hosts.iter().map(|host| self.hosts[*host].clone()).collect()
    }

    pub fn start_turns(&self, hosts: &[usize]) {
        self.turns_started.borrow_mut().extend(hosts.iter().map(|host| (*host, Instant::now())));
    }

    pub fn end_turn(&self, host: usize) {
        if let Some(started) = self.turns_started.borrow_mut().remove(&host) {
            *self.times.borrow_mut().entry(host).or_default() += started.elapsed();
        }
    }

    pub fn seconds(&self, host: usize) -> Option<f64> {
        self.times.borrow().get(&host).map(|time| time.as_millis() as f64 / 1000.0)
    }

    /// None where the failures speak for themselves. `change` names what was asked for.
    pub fn explain(
        &self,
        conclusion: &Conclusion,
        change: &str,
        is_atomic: bool,
    ) -> Option<Failure> {
        let names = |hosts| listed(self.names(hosts));
        Some(Error::mixed_failure(match conclusion {
            Conclusion::Succeeded | Conclusion::Failed => return None,
            Conclusion::LateFailure => {
                let message = format!("{change} is live on all hosts, but a step failed");
                return Some(Failure::new(Code::LateStepFailed, message));
            }
            Conclusion::Unknown(hosts) => format!("it is not known what runs on {}", names(hosts)),
            Conclusion::Mixed { live, others } => format!(
                "hosts are mixed: {change} is live on {}, {} on {}",
                names(live),
                // An atomic change is mixed only by commits that got no answer.
                if is_atomic { "but not confirmed" } else { "and not" },
                names(others)
            ),
            Conclusion::Down(hosts) => {
                format!("{change} is on all hosts, but down on {}", names(hosts))
            }
        }))
    }
}
