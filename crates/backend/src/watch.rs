//! The updates that a backend sends while the dashboard watches it.

use std::time::Duration;

use cutover_protocol::charts::Charts;
use cutover_protocol::rollout::Rollout;
use cutover_protocol::status::{Event, HistoryEntry, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, ServiceName};

/// With the pauses between looks and between updates, a page is to show a silent host within 10 s.
pub const PATIENCE: Duration = Duration::from_secs(6);

pub struct WatchUpdate {
    pub host: Host,
    /// A host may have two: one of containers, and one of processes.
    pub installation: usize,
    pub news: HostUpdate,
}

pub enum HostUpdate {
    /// It answers, and this is all that runs there.
    Statuses(Vec<ServiceStatus>),
    /// It does not answer. It is tried again for as long as the watch lasts.
    Lost(Failure),
    /// All of it.
    History(Vec<(ServiceName, HistoryEntry)>),
    /// Later points.
    Charts(ServiceName, Charts),
    /// In place of what was known of that one.
    Rollout(ServiceName, Box<Rollout>),
    Event(Event),
}

/// Waits for `work` however long that takes, and tells of the silence once it is long.
pub async fn report_if_silent<T>(
    work: impl Future<Output = T>,
    tell: impl FnOnce(HostUpdate),
) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = tokio::time::timeout(PATIENCE, &mut work).await {
        return done;
    }
    tell(HostUpdate::Lost(Failure::new(Code::LinkLost, "it does not answer")));
    work.await
}
