//! One request, from its head to the end of its response, and the trace that it leaves.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cutover_protocol::access::AccessRecord;
use hyper::Response;
use hyper::header::{HeaderName, HeaderValue, USER_AGENT};
use hyper::http::request;
use jiff::Timestamp;

use super::client::Client;
use super::headers::{remove_where, tokens};
use crate::routing::{Meter, Rules, Service, Target};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const CLIENT_LEFT: u16 = 499;
/// These bound the memory of the lines that wait for the disk.
const MAX_PATH: usize = 1024;
const MAX_FIELD: usize = 256;
/// Stands for no time-out.
const YEAR: Duration = Duration::from_hours(365 * 24);

pub struct Visit {
    client: Rc<Client>,
    /// Whether its raw head had a `Content-Length`.
    pub has_length: bool,
    pub app_timeout: Duration,
    pub may_buffer: bool,
    /// Those of its route, if it is a public request.
    pub rules: Option<Arc<Rules>>,
    /// Only where someone looks, since the workers would contend for it.
    meter: Option<Arc<Meter>>,
    line: Option<(Instant, Box<AccessRecord>)>,
    is_from_app: bool,
}

impl Visit {
    pub fn begin(client: &Rc<Client>) -> Self {
        client.pace.begin_request();
        Self {
            client: client.clone(),
            has_length: client.head.take_has_length(),
            app_timeout: YEAR,
            may_buffer: false,
            rules: None,
            meter: None,
            line: None,
            is_from_app: false,
        }
    }

    /// From here on it is the service's. With an access log, the request gets its ID.
    pub fn assign(
        &mut self,
        service: &Service,
        host: &str,
        from: IpAddr,
        head: &mut request::Parts,
    ) {
        let options = &service.options;
        self.app_timeout = options.request.app_timeout.unwrap_or(YEAR);
        self.may_buffer = !options.is_unbuffered;
        if options.access_log || options.metrics.is_some() {
            self.meter = Some(service.meter.clone());
        }
        if !options.access_log {
            return;
        }
        let line = AccessRecord {
            time: Timestamp::UNIX_EPOCH,
            id: identify(head, options.trusts(self.client.peer)),
            service: service.meter.service.clone(),
            client: from,
            protocol: format!("{:?}", head.version),
            method: clip(head.method.as_str(), MAX_FIELD),
            authority: clip(host, MAX_FIELD),
            path: clip(head.uri.path(), MAX_PATH),
            status: CLIENT_LEFT,
            bytes: 0,
            duration_ms: 0.0,
            replica: None,
            revision: None,
            user_agent: head.headers.get(USER_AGENT).map(|it| clip(it, MAX_FIELD)),
        };
        self.line = Some((Instant::now(), Box::new(line)));
    }

    pub fn answered_by(&mut self, target: &Target) {
        self.is_from_app = true;
        if let Some((_, line)) = &mut self.line {
            line.replica = Some(target.name.clone());
            line.revision = Some(target.counters.revision.clone());
        }
    }

    pub fn respond<B>(&mut self, response: &mut Response<B>) {
        if let Some(meter) = self.meter.as_ref().filter(|_| !self.is_from_app) {
            meter.count_own_answer(response.status());
        }
        if let Some((_, line)) = &mut self.line {
            line.status = response.status().as_u16();
            if let Ok(id) = HeaderValue::from_str(&line.id) {
                response.headers_mut().entry(REQUEST_ID).or_insert(id);
            }
        }
    }

    pub fn count_sent(&mut self, bytes: usize) {
        if let Some((_, line)) = &mut self.line {
            line.bytes += bytes as u64;
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.client.pace.end_request();
        if let Some(((began, mut line), meter)) = self.line.take().zip(self.meter.take()) {
            line.time = Timestamp::now();
            line.duration_ms = began.elapsed().as_micros() as f64 / 1000.0;
            self.client.worker.log.write(meter, line);
        }
    }
}

/// Keeps the ID that a trusted proxy gave, so that one search finds the request in both logs.
fn identify(head: &mut request::Parts, is_trusted: bool) -> String {
    // A proxy that adds its own puts it after any that the client sent.
    let given = tokens(&head.headers, &REQUEST_ID).last().and_then(|id| str::from_utf8(id).ok());
    let id = match given.filter(|id| is_trusted && (1..=MAX_FIELD).contains(&id.len())) {
        Some(id) => id.to_owned(),
        None => format!("{:032x}", fastrand::u128(..)),
    };
    // Servers in the manner of CGI read `_` and `-` alike.
    remove_where(&mut head.headers, |name| {
        name.contains('_') && name.replace('_', "-") == REQUEST_ID.as_str()
    });
    if let Ok(id) = HeaderValue::from_str(&id) {
        head.headers.insert(REQUEST_ID, id);
    }
    id
}

fn clip(text: impl AsRef<[u8]>, length: usize) -> String {
    let bytes = text.as_ref();
    String::from_utf8_lossy(bytes.get(..length).unwrap_or(bytes)).into_owned()
}
