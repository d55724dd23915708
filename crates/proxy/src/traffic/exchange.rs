//! One request and its response.
//!
//! An app may close an idle connection just as a request arrives, and nothing tells that from a crash
//! which the request caused. So a request that is idempotent and has no body is then sent once more,
//! and only to the same replica. Any other keeps off connections that the app might be closing.

use std::rc::Rc;
use std::time::Duration;

use cutover_spec::AppProtocol;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue, UPGRADE};
use hyper::http::{request, response};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};

use super::attempt::Patience;
use super::body::Download;
use super::buffer::BufferedResponse;
use super::client::Client;
use super::pace::Mode;
use super::pool::{Lease, MAX_IDLE, SURELY_OPEN};
use super::refusal::Refusal;
use super::reply::Reply;
use super::rules::{self, Ruling};
use super::search::Search;
use super::tunnel::Tunnel;
use super::upload::{Progress, Upload};
use super::upstream::Fault;
use super::visit::Visit;
use super::{admission, attempt, headers, https, placement, readiness, scrape};
use crate::routing::{Placement, ServiceId};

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
        || upload.is_some_and(|upload| !upload.is_received())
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
    let storage = &client.worker.storage;
    let buffers = visit.may_buffer && speaks_http1(client, service, &placed.placement);
    if buffers && !body.is_empty() {
        // Boxed, since every client's connection would otherwise carry room for it.
        Box::pin(body.buffer(&mut head.headers, storage, client.limits.client_timeout)).await?;
    }
    let mark = passage.as_ref().and_then(|passage| passage.mark);
    let search = Search::new(client, service, &placed.placement, mark);
    let patience =
        Patience { for_client: client.limits.client_timeout, for_app: visit.app_timeout };
    let (mut head, lease) = send(search, &head, body, patience).await?;
    visit.answered_by(lease.flight.target());

    headers::for_client(&mut head, &lease.connection.sender, version);
    placed.mark_response(lease.flight.target(), &mut head.headers);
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
        let body = Download::from_app(lease, is_stream && headers::is_event_stream(&head.headers));
        if buffers { BufferedResponse::wrap(body, storage) } else { body }
    };
    let response = Response::from_parts(head, body);
    Ok(match passage {
        Some(passage) => passage.finish(response, answered),
        None => response,
    })
}

/// Whether all the replicas that a request may reach do. In a rollout they can differ from the route.
fn speaks_http1(client: &Client, service: ServiceId, placement: &Placement) -> bool {
    let table = client.worker.routing.table();
    table.get(service).is_some_and(|service| {
        let own = service.sides(placement).into_iter().flatten();
        own.chain(service.peers(placement)).all(|target| target.protocol == AppProtocol::Http1)
    })
}

async fn send(
    mut search: Search<'_>,
    head: &request::Parts,
    mut body: Upload,
    patience: Patience,
) -> Result<(response::Parts, Lease), Refusal> {
    let replayable = head.method.is_idempotent() && body.is_empty();
    let upload = body.progress();
    let mut lease = search.lease(if replayable { MAX_IDLE } else { SURELY_OPEN }).await?;
    let mut was_resent = false;
    let error = loop {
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
        let is_reused = lease.connection.answered.is_some();
        match fault {
            Fault::Unsent if was_resent => break "it closed the connection".into(),
            Fault::Unsent => {
                // An old connection's failure says little of its target, but much of the other old ones.
                if !is_reused {
                    search.pass_over(lease.flight.target());
                }
                drop(lease);
                lease = search.lease(Duration::ZERO).await?;
            }
            // The new connection is not a reused one, so this happens at most once.
            Fault::Lost(error) if replayable && is_reused && lease.flight.can_reconnect() => {
                // Boxed, since every client's connection would otherwise carry room for it.
                if Box::pin(search.reconnect(&mut lease)).await.is_err() {
                    break error;
                }
                was_resent = true;
            }
            Fault::Lost(error) | Fault::Garbled(error) => break error,
        }
    };
    let target = lease.flight.target();
    if target.may_complain() {
        tracing::warn!("{} gave no valid answer: {error}", target.name);
    }
    target.counters.count_failure();
    Err(Refusal::NoAnswer)
}
