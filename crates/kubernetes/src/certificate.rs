//! Waits for the certificate that cert-manager orders for a route.

use std::time::Duration;

use cutover_protocol::{Code, Failure};
use tokio::time::{Instant, sleep};

use crate::api::{Api, Kind};
use crate::follow::{patiently, pause};
use crate::manifest;
use crate::pods::text;
use crate::release::Release;

const PATIENCE: Duration = Duration::from_secs(120);

/// Fails where a name of the route still has none in the end. The release is live all the same.
pub async fn wait(api: &Api, release: &Release) -> Result<(), Failure> {
    let (Some(_), Some(proxy)) = (release.issuer(), &release.template.proxy) else { return Ok(()) };
    let (name, began) = (manifest::tls_name(release), Instant::now());
    loop {
        let secret = patiently(|| api.get(Kind::Secret, &name)).await?.unwrap_or_default();
        let covered = secret["metadata"]["annotations"]["cert-manager.io/alt-names"].as_str();
        let is_covered = |host: &String| {
            !text(&secret["data"]["tls.crt"]).is_empty()
                && covered.is_none_or(|names| names.split(',').any(|name| name == host))
        };
        let Some(host) = proxy.hosts.iter().find(|host| !is_covered(host)) else { return Ok(()) };
        if began.elapsed() > PATIENCE {
            let message = format!("{} is live, but {host} has no certificate", release.service);
            return Err(Failure::new(Code::NoCertificate, message)
                .hint(format!("`kubectl describe certificate {name}` says why")));
        }
        sleep(pause(began)).await;
    }
}
