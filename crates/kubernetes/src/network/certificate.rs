//! Waits for the certificate that cert-manager orders for a route.

use std::time::Duration;

use cutover_protocol::{Code, Failure};
use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind, poll_interval, with_retries};
use crate::manifest;
use crate::state::Release;

const TIMEOUT: Duration = Duration::from_secs(120);

/// Fails where a name of the route has no certificate in time. The release is live all the same.
pub async fn wait(api: &Api, release: &Release) -> Result<(), Failure> {
    let (Some(_), Some(proxy)) = (release.issuer(), &release.template.proxy) else { return Ok(()) };
    let (name, began) = (manifest::tls_name(release), Instant::now());
    loop {
        let secret = with_retries(|| api.get(Kind::Secret, &name)).await?;
        let is_covered = |host: &String| {
            let Some(secret) = &secret else { return false };
            let names = secret.annotation("cert-manager.io/alt-names");
            secret.data.get("tls.crt").is_some_and(|chain| !chain.is_empty())
                && names.is_none_or(|names| names.split(',').any(|name| name == host))
        };
        let Some(host) = proxy.hosts.iter().find(|host| !is_covered(host)) else { return Ok(()) };
        if began.elapsed() > TIMEOUT {
            let message = format!("{} is live, but {host} has no certificate", release.service);
            return Err(Failure::new(Code::NoCertificate, message)
                .hint(format!("`kubectl describe certificate {name}` says why")));
        }
        sleep(poll_interval(began)).await;
    }
}
