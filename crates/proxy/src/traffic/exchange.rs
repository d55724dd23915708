//! One request and its response.
//!
//! A request that an app may have read is sent again only if its method is idempotent and it has no
//! body. Any other keeps off connections that the app might be closing.

use std::rc::Rc;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};

use super::body::{Download, Upload};
use super::client::Client;
use super::pool::{Lease, MAX_IDLE};
use super::refusal::Refusal;
use super::search::Search;
use super::{attempt, headers, https, placement, readiness, tunnel};

/// Far less than any app's idle timeout. When a request crosses the app's closing of a connection,
/// nothing tells whether the app has read it.
const SURELY_OPEN: Duration = Duration::from_millis(50);

/// Bounds the harm of a request that crashes the replica that reads it.
const MAX_SENDS: u32 = 3;

pub async fn answer(client: &Rc<Client>, request: Request<Incoming>) -> Response<Download> {
    let version = request.version();
    let request = request.map(Upload::new);
    let upload = request.body().progress();
    let own = readiness::answer(client, &request).or_else(|| https::answer(client, &request));
    let mut response = match own {
        Some(response) => response,
        None => forward(client, request).await.unwrap_or_else(Refusal::response),
    };

    // The client must hear of each reason to close, or it sends a next request that is then lost.
    let closes = client.worker.has_handed_over()
        || upload.is_some_and(|upload| !upload.is_complete())
        || (version == Version::HTTP_10 && response.body().size_hint().exact().is_none());
    if closes && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        // Otherwise hyper adds `keep-alive` for an HTTP/1.0 client that asked for it.
        *response.version_mut() = version;
    }
    response
}

async fn forward(
    client: &Rc<Client>,
    request: Request<Upload>,
) -> Result<Response<Download>, Refusal> {
    let (mut head, body) = request.into_parts();
    let host = headers::for_app(&mut head, &client.address, client.is_tls)?;
    let host = host.to_str().map_err(|_| Refusal::BadHost)?;
    let client_side =
        head.extensions.remove::<OnUpgrade>().filter(|_| head.headers.contains_key(UPGRADE));

    let placed = placement::place(client, host, &mut head);
    let search = Search::new(client, host, &placed.placement);
    let (response, lease) = send(search, Request::from_parts(head, body)).await?;

    let (mut head, body) = response.into_parts();
    headers::for_client(&mut head);
    placed.set_cookie(lease.flight.target(), &mut head.headers);
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let sides = client_side.zip(head.extensions.remove()).ok_or(Refusal::NoAnswer)?;
        let websocket = headers::is_websocket(&head.headers);
        tokio::task::spawn_local(tunnel::carry(client.clone(), lease.flight, sides, websocket));
        return Ok(Response::from_parts(head, Download::text("")));
    }
    let events = body.size_hint().exact().is_none() && headers::is_event_stream(&head.headers);
    Ok(Response::from_parts(head, Download::from_app(body, lease, events)))
}

async fn send(
    mut search: Search<'_>,
    mut request: Request<Upload>,
) -> Result<(Response<Incoming>, Lease), Refusal> {
    let replayable = request.method().is_idempotent() && request.body().is_empty();
    let mut max_idle = if replayable { MAX_IDLE } else { SURELY_OPEN };
    let mut sends = 0;
    loop {
        let mut lease = match search.lease(max_idle).await {
            Err(Refusal::Unreachable) if sends > 0 => return Err(Refusal::NoAnswer),
            other => other?,
        };
        let spare = (replayable && sends + 1 < MAX_SENDS).then(|| copy_head(&request));
        let mut failure = match attempt::send(&mut lease, request).await {
            Ok(response) => return Ok((response, lease)),
            Err(_) if lease.flight.is_cut() => return Err(Refusal::Cut),
            Err(failure) => failure,
        };
        let target = lease.flight.target();
        request = match (failure.take_message(), spare) {
            (Some(unsent), _) => unsent,
            _ if failure.error().is_user() => return Err(Refusal::BadBody),
            (None, Some(spare)) if !failure.error().is_parse() => {
                sends += 1;
                search.restart();
                spare
            }
            (None, _) => {
                tracing::warn!("{} gave no valid answer: {}", target.name, failure.error());
                target.counters.count_failure();
                return Err(Refusal::NoAnswer);
            }
        };
        // An old connection's failure says little of its target, but much of the other old ones.
        if lease.connection.answered.is_none() {
            search.pass_over(target);
        }
        max_idle = Duration::ZERO;
    }
}

fn copy_head(request: &Request<Upload>) -> Request<Upload> {
    let mut copy = Request::new(Upload::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
