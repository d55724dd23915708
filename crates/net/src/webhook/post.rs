//! Posts one notification to one webhook, with a bounded number of retries.

use std::time::Duration;

use cutover_spec::Webhook;
use ureq::Error;
use ureq::http::Uri;

use super::Notice;
use crate::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each retry, in seconds.
const RETRY_DELAYS: [u64; 3] = [1, 4, 15];

/// Returns whether the webhook accepted it, and blocks for a minute at most. `report` is told why
/// each try failed, in words that show no more of the URL than its host.
pub fn post(webhook: &Webhook, notice: &Notice, mut report: impl FnMut(&str)) -> bool {
    let (url, body) = (webhook.url.expose(), notice.body(webhook.format));
    let client = http::client_config(TIMEOUT).max_redirects(0).build().new_agent();
    let uri = url.parse::<Uri>().ok();
    let host = uri.as_ref().and_then(Uri::host).unwrap_or("?");
    let mut delays = RETRY_DELAYS.into_iter();
    loop {
        let sent = client.post(url).content_type("application/json").send(&body);
        let (why, is_transient) = match sent.map(|answer| answer.status().as_u16()) {
            Ok(200..300) => return true,
            Ok(status) => (format!("it answered {status}"), matches!(status, 408 | 429 | 500..)),
            Err(
                error @ (Error::Io(_)
                | Error::Timeout(_)
                | Error::HostNotFound
                | Error::ConnectionFailed),
            ) => (http::describe(&error), true),
            Err(error) => (http::describe(&error), false),
        };
        let message = format!("the webhook at {host} was not told: {why}");
        let Some(seconds) = (if is_transient { delays.next() } else { None }) else {
            report(&message);
            return false;
        };
        report(&format!("{message}; it is tried again"));
        std::thread::sleep(Duration::from_secs(seconds));
    }
}
