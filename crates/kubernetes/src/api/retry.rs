//! Retries calls while the API server is unreachable, and paces polling.

use std::time::Duration;

use cutover_protocol::{Code, Failure};
use tokio::time::{Instant, sleep};

/// For how long the API server may be unreachable, as in its upgrade.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

/// How long to wait between two looks at what has been going on since `began`.
pub fn poll_interval(began: Instant) -> Duration {
    (began.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(1))
}

pub async fn with_retries<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let began = Instant::now();
    loop {
        match call().await {
            Err(Failure { code: Code::ClusterUnreachable, .. }) if began.elapsed() < MAX_OUTAGE => {
                sleep(Duration::from_secs(1)).await;
            }
            result => return result,
        }
    }
}
