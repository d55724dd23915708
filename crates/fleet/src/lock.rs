//! Leasing a service on all of a command's hosts.

use std::time::Duration;

use cutover_spec::ServiceName;
use cutover_wire::Code;
use cutover_wire::agent::{Lock, Locked, Unlock};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::link::Link;
use crate::{Error, Partial};

/// How long the holder of the first host waits for a rival that started at the same moment to give way.
const TIE_BREAK: Duration = Duration::from_secs(3);

/// A host whose service is leased.
pub struct Lease<'a> {
    pub link: &'a Link,
    pub locked: Locked,
}

/// Asks all hosts at once. Where one is held, it keeps only the hosts that sort before that one and
/// takes the rest in order, so that two commands never wait for each other.
pub async fn lock_all<'a>(
    links: &'a [Link],
    service: &ServiceName,
    holder: &str,
    wait: Duration,
) -> Result<Vec<Lease<'a>>, Error> {
    let deadline = Instant::now() + wait;
    let lock = |link: &'a Link, wait| async move {
        let locked =
            link.run(Lock { service: service.clone(), holder: holder.to_owned(), wait }).await?;
        Ok(Lease { link, locked })
    };
    let mut ordered: Vec<_> = links.iter().enumerate().collect();
    ordered.sort_by_key(|(_, link)| &link.host);
    let mut leases = join_all(links.iter().map(|link| lock(link, Duration::ZERO))).await;

    let is_held = |at: &usize| {
        leases[*at].as_ref().is_err_and(|it: &crate::HostFailure| it.failure.code == Code::Locked)
    };
    let first_held = ordered.iter().position(|(at, _)| is_held(at));
    if let Some(first) = first_held.filter(|first| *first > 0 || !wait.is_zero()) {
        join_all(
            ordered[first..].iter().map(|(_, link)| link.ask(Unlock { service: service.clone() })),
        )
        .await;
        let deadline = if first > 0 { deadline.max(Instant::now() + TIE_BREAK) } else { deadline };
        for (at, link) in &ordered[first..] {
            leases[*at] = Ok(lock(link, deadline.saturating_duration_since(Instant::now())).await?);
        }
    }
    leases.into_iter().collect::<Partial<_>>().whole()
}
