//! Posts one notification to one webhook, with a bounded number of retries.

use std::time::Duration;

use cutover_spec::Webhook;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::Error;
use ureq::http::Uri;
use ureq::http::header::RETRY_AFTER;

use super::Notice;
use crate::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each retry, in seconds.
const RETRY_DELAYS: [u64; 3] = [1, 4, 15];
/// The most that all pauses may add up to, whatever the server asks for.
const MAX_WAIT: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Posted {
    Accepted,
    /// Another try would end the same way.
    Refused,
    /// A later try may succeed, but not before this time has passed.
    NotNow(Duration),
}

/// Blocks for six minutes at most. `report` is told why each try failed, in words that show no more
/// of the URL than its host.
pub fn post(webhook: &Webhook, notice: &Notice, mut report: impl FnMut(&str)) -> Posted {
    let (url, body) = (webhook.url.expose(), notice.body(webhook.format));
    let client = http::client_config(TIMEOUT).max_redirects(0).build().new_agent();
    let uri = url.parse::<Uri>().ok();
    let host = uri.as_ref().and_then(Uri::host).unwrap_or("?");
    let (mut delays, mut time_left) = (RETRY_DELAYS.into_iter(), MAX_WAIT);
    loop {
        let sent = client.post(url).content_type("application/json").send(&body);
        let header = sent.as_ref().ok().and_then(|answer| answer.headers().get(RETRY_AFTER));
        let asked = header.and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
        let (why, is_transient) = match sent.map(|answer| answer.status().as_u16()) {
            Ok(200..300) => return Posted::Accepted,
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
            return if is_transient {
                Posted::NotNow(asked.unwrap_or_default())
            } else {
                Posted::Refused
            };
        };
        let pause = Duration::from_secs(seconds).max(asked.unwrap_or_default());
        let Some(rest) = time_left.checked_sub(pause) else {
            report(&format!("{message}, and a wait of {} s is too long", pause.as_secs()));
            return Posted::NotNow(pause);
        };
        time_left = rest;
        report(&format!("{message}; it is tried again"));
        std::thread::sleep(pause);
    }
}

/// Reads a `Retry-After`, which is a number of seconds or a date. None if it asks for no wait.
fn retry_after(value: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let time = DateTimeParser::new().parse_timestamp(value).ok()?;
    Duration::try_from(time.duration_since(now)).ok()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use cutover_spec::{NotifyEvent, Secret, WebhookFormat};

    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2027-01-15T08:00:00Z".parse().unwrap();
        for (value, seconds) in [
            ("120", Some(120)),
            ("Fri, 15 Jan 2027 08:00:30 GMT", Some(30)),
            ("Fri, 15 Jan 2027 07:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(retry_after(value, now), seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn a_server_that_asks_for_too_long_a_wait_is_not_tried_sooner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = Secret::new(format!("http://{}/", listener.local_addr().unwrap()));
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            stream.read_exact(&mut [0; 1]).unwrap();
            let answer = "HTTP/1.1 429 X\r\nRetry-After: 3600\r\nContent-Length: 0\r\n\r\n";
            stream.write_all(answer.as_bytes()).unwrap();
            std::io::copy(&mut stream, &mut std::io::sink()).ok();
        });
        let webhook = Webhook { url, format: WebhookFormat::Json, events: Default::default() };
        let notice = Notice::new(NotifyEvent::Failed, &"shop".parse().unwrap(), "it failed".into());
        let mut reports = Vec::new();
        let posted = post(&webhook, &notice, |why| reports.push(why.to_owned()));
        assert_eq!(posted, Posted::NotNow(Duration::from_secs(3600)));
        assert!(matches!(&reports[..], [only] if only.contains("3600 s")), "{reports:?}");
    }
}
