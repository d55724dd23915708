//! Holds the connection to one namespace of a cluster, and the options of the running command.

use std::time::Duration;

use cutover_backend::{Error, EventSink, HostFailure, OnHost, Operator, Partial};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Kubernetes};
use tokio::sync::OnceCell;

use crate::api::Api;

pub struct Cluster {
    settings: Kubernetes,
    api: OnceCell<Api>,
    pub(crate) host: Host,
    pub(crate) operator: Operator,
    pub(crate) wait_lock: Duration,
    pub(crate) sink: EventSink,
    /// A service may start with empty volumes where it had data.
    pub(crate) allows_empty: bool,
}

impl Cluster {
    /// It connects at the first call.
    pub fn new(
        settings: Kubernetes,
        wait_lock: Duration,
        allows_empty: bool,
        sink: EventSink,
    ) -> Self {
        let (host, operator) = (Kubernetes::host(), Operator::of_this_machine());
        Self { settings, api: OnceCell::new(), host, operator, wait_lock, sink, allows_empty }
    }

    pub(crate) async fn api(&self) -> Result<&Api, Failure> {
        self.api.get_or_try_init(|| Api::connect(&self.settings)).await
    }

    /// Reports a failure as the cluster's, unless it is the command's own.
    pub(crate) fn error(&self, failure: Failure) -> Error {
        use Code::*;
        match failure.code {
            Usage | SecretUnavailable | BuildFailed | PushFailed | NoBuilder => failure.into(),
            _ => HostFailure::new(&self.host, failure).into(),
        }
    }

    pub(crate) fn answers<T>(&self, values: impl IntoIterator<Item = T>) -> Partial<OnHost<T>> {
        values.into_iter().map(|value| Ok(OnHost { host: self.host.clone(), value })).collect()
    }
}

/// Refuses a command or a flag that has no meaning on a cluster.
pub fn only_on_hosts(what: &str) -> Failure {
    Failure::new(Code::Usage, format!("{what} is for SSH hosts, and the file is for Kubernetes"))
        .hint("`--hosts` names hosts in place of the file's cluster")
}
