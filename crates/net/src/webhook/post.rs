//! One notice to one webhook, with a bounded number of tries.

use std::time::Duration;

use cutover_spec::{Webhook, crypto};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use super::Notice;

const TIMEOUT: Duration = Duration::from_secs(10);
/// In seconds, before each further try.
const PAUSES: [u64; 3] = [1, 4, 15];

/// It blocks for a minute at most. `report` is told why each try failed, in words that hold no
/// more of the URL than its host.
pub fn post(webhook: &Webhook, notice: &Notice, mut report: impl FnMut(&str)) -> bool {
    let (url, body, agent) = (webhook.url.expose(), notice.body(webhook.format), agent());
    let host = url.parse::<Uri>().ok().and_then(|uri| uri.host().map(str::to_owned));
    let mut pauses = PAUSES.into_iter();
    loop {
        let sent = agent.post(url).content_type("application/json").send(&body);
        let (why, may_pass) = match sent.map(|answer| answer.status().as_u16()) {
            Ok(200..300) => return true,
            Ok(status) => (format!("it answered {status}"), matches!(status, 408 | 429 | 500..)),
            Err(Error::Io(error)) => (error.to_string(), true),
            Err(error @ (Error::Timeout(_) | Error::HostNotFound | Error::ConnectionFailed)) => {
                (error.to_string(), true)
            }
            Err(Error::Rustls(error)) => (error.to_string(), false),
            // The library's other messages may quote the URL.
            Err(_) => ("the request or its answer is not valid HTTP".to_owned(), false),
        };
        let pause = pauses.next().filter(|_| may_pass);
        let (host, next) = (host.as_deref().unwrap_or("?"), pause.map(|_| "; it is tried again"));
        report(&format!("the webhook at {host} was not told: {why}{}", next.unwrap_or_default()));
        match pause {
            Some(seconds) => std::thread::sleep(Duration::from_secs(seconds)),
            None => return false,
        }
    }
}

/// The agent's container has no roots of its own, and takes those that are built in.
fn agent() -> Agent {
    let own = rustls_native_certs::load_native_certs().certs;
    let own: Vec<_> = own.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    let roots = if own.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&own) };
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto());
    Agent::config_builder()
        .tls_config(tls.build())
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("cutover/", env!("CARGO_PKG_VERSION")))
        .timeout_global(Some(TIMEOUT))
        .build()
        .into()
}
