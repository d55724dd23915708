//! One request and its response.
//!
//! A request that an app may have read is sent again only if its method is idempotent and it has no
//! body. Any other keeps off connections that the app might be closing.

use std::rc::Rc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue, UPGRADE};
use hyper::http::{request, response};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};

use super::attempt::Patience;
use super::body::Download;
use super::client::Client;
use super::pace::Mode;
use super::pool::{Lease, MAX_IDLE};
use super::refusal::Refusal;
use super::reply::Reply;
use super::rules::{self, Ruling};
use super::search::Search;
use super::tunnel::Tunnel;
use super::upload::{Progress, Upload};
use super::upstream::Fault;
use super::visit::Visit;
use super::{admission, attempt, headers, https, placement, readiness, scrape};

/// Far less than any app's idle timeout. When a request crosses the app's closing of a connection,
/// nothing tells whether the app has read it.
const SURELY_OPEN: Duration = Duration::from_millis(50);

/// Bounds the harm of a request that crashes the replica that reads it.
const MAX_SENDS: u32 = 3;

pub async fn answer(client: &Rc<Client>, request: Request<Incoming>) -> Response<Reply> {
    let mut visit = Visit::begin(client);
    let (version, is_head) = (request.version(), request.method() == Method::HEAD);
    let request = request.map(Upload::new);
    let upload = request.body().progress();
    let own = scrape::answer(client, &request)
        .or_else(|| readiness::answer(client, &request))
        .or_else(|| https::challenge(client, &request));
    let mut response = match own {
        Some(response) => response,
        None => match forward(client, request, &mut visit).await {
            Ok(response) => response,
            Err(refusal) => rules::refuse(refusal, visit.rules.as_deref()),
        },
    };
    if version != Version::HTTP_2 {
        announce_close(client, version, upload, &mut response);
        client.begins_response.set(true);
    } else if client.worker.has_handed_over() {
        client.pace.send_away();
    }
    // hyper leaves the body out by itself only over HTTP/1.
    if is_head && version == Version::HTTP_2 && matches!(response.body(), Download::Text(_)) {
        *response.body_mut() = Download::text("");
    }
    visit.respond(&mut response);
    response.map(|body| Reply::new(body, visit))
}

/// The client must hear of each reason to close, or it sends a next request that is then lost.
fn announce_close(
    client: &Client,
    version: Version,
    upload: Option<Progress>,
    response: &mut Response<Download>,
) {
    let closes = client.worker.has_handed_over()
        || upload.is_some_and(|upload| !upload.is_complete())
        || (version == Version::HTTP_10 && response.body().size_hint().exact().is_none());
    if closes {
        // A connection that rested in the middle of a body would take the rest for a request.
        client.pace.set_mode(Mode::Closing);
    }
    if closes && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        // Otherwise hyper adds `keep-alive` for an HTTP/1.0 client that asked for it.
        *response.version_mut() = version;
    }
}

async fn forward(
    client: &Rc<Client>,
    request: Request<Upload>,
    visit: &mut Visit,
) -> Result<Response<Download>, Refusal> {
    let (mut head, mut body) = request.into_parts();
    let version = head.version;
    let (host, service) = admission::admit(client, &mut head, &mut body, visit)?;
    let host = host.to_str().map_err(|_| Refusal::BadHost)?;
    if let Some(response) = https::answer(client, service, host, &head) {
        return Ok(response);
    }
    let mut passage = None;
    if let Some(rules) = visit.rules.clone() {
        // Boxed, since every client's connection would otherwise carry room for it.
        match Box::pin(rules::apply(rules, host, &mut head)).await? {
            Ruling::Answer(response) => return Ok(response),
            Ruling::Pass(passed) => passage = Some(passed),
        }
    }
    let may_upgrade =
        head.extensions.remove::<OnUpgrade>().is_some() && head.headers.contains_key(UPGRADE);

    let placed = placement::place(client, service, &mut head);
    let mark = passage.as_ref().and_then(|passage| passage.mark);
    let search = Search::new(client, service, &placed.placement, mark);
    let patience =
        Patience { for_client: client.limits.client_timeout, for_app: visit.app_timeout };
    let (mut head, lease) = send(search, &head, body, patience).await?;
    visit.answered_by(lease.flight.target());

    headers::for_client(&mut head, &lease.connection.sender, version);
    placed.set_cookie(lease.flight.target(), &mut head.headers);
    let answered = lease.flight.target().mark;
    let body = if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let Lease { flight, connection } = lease;
        let upgraded = connection.sender.into_upgraded().filter(|_| may_upgrade);
        let (early, app) = upgraded.ok_or(Refusal::NoAnswer)?;
        let is_websocket = headers::is_websocket(&head.headers);
        client.tunnel.set(Some(Box::new(Tunnel { flight, early, app, is_websocket })));
        Download::text("")
    } else {
        let is_stream = lease.connection.sender.size_hint().exact().is_none();
        Download::from_app(lease, is_stream && headers::is_event_stream(&head.headers))
    };
    let response = Response::from_parts(head, body);
    Ok(match passage {
        Some(passage) => passage.finish(response, answered),
        None => response,
    })
}

async fn send(
    mut search: Search<'_>,
    head: &request::Parts,
    mut body: Upload,
    patience: Patience,
) -> Result<(response::Parts, Lease), Refusal> {
    let replayable = head.method.is_idempotent() && body.is_empty();
    let mut max_idle = if replayable { MAX_IDLE } else { SURELY_OPEN };
    let (upload, mut sends) = (body.progress(), 0);
    loop {
        let mut lease = match search.lease(max_idle).await {
            Err(Refusal::Unreachable) if sends > 0 => return Err(Refusal::NoAnswer),
            other => other?,
        };
        let fault = match attempt::send(&mut lease, head, &mut body, patience).await {
            Ok(Ok(response)) => return Ok((response, lease)),
            _ if lease.flight.is_cut() => return Err(Refusal::Cut),
            Ok(Err(fault)) => fault,
            Err(refusal) => {
                if refusal == Refusal::Silent {
                    lease.flight.target().counters.count_failure();
                }
                return Err(refusal);
            }
        };
        if let Some(refusal) = upload.as_ref().and_then(Progress::failure) {
            return Err(refusal);
        }
        let target = lease.flight.target();
        match fault {
            Fault::Unsent => {}
            Fault::Lost(_) if replayable && sends + 1 < MAX_SENDS => {
                sends += 1;
                search.restart();
            }
            Fault::Lost(error) | Fault::Garbled(error) => {
                if target.may_complain() {
                    tracing::warn!("{} gave no valid answer: {error}", target.name);
                }
                target.counters.count_failure();
                return Err(Refusal::NoAnswer);
            }
        }
        // An old connection's failure says little of its target, but much of the other old ones.
        if lease.connection.answered.is_none() {
            search.pass_over(target);
        }
        max_idle = Duration::ZERO;
    }
}
