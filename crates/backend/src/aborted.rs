//! The result of `abort`.

use cutover_protocol::agent::AbortedRun;
use cutover_spec::{Host, Revision, ServiceName};
use serde::Serialize;

use crate::OnHost;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Aborted {
    /// None where the command was not for one service.
    pub service: Option<ServiceName>,
    /// The held revision that was removed, if one was.
    pub revision: Option<Revision>,
    /// Where it was held.
    pub hosts: Vec<Host>,
    pub ended: Vec<OnHost<AbortedRun>>,
}

impl Aborted {
    pub fn of_runs(ended: Vec<OnHost<AbortedRun>>) -> Self {
        let first = ended.first().map(|run| run.value.service.clone());
        let service = first.filter(|first| ended.iter().all(|run| run.value.service == *first));
        Self { service, ended, ..Self::default() }
    }

    /// One line for each run that was ended.
    pub fn ended_lines(&self) -> Vec<String> {
        let line = |OnHost { host, value: run }: &OnHost<AbortedRun>| {
            let revision = run.revision.as_ref().map(|revision| format!(" rev={revision}"));
            format!(
                "{} of {}{} on {host}",
                run.summary(),
                run.service,
                revision.unwrap_or_default()
            )
        };
        self.ended.iter().map(line).collect()
    }
}
