//! Takes over the sockets and routes of the running proxy. [`Offer`] describes the steps.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::proxy::{Accepting, Description, Offer, Request};
use cutover_protocol::{Code, Failure};
use cutover_state::{ProxyDir, socket};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::handover::HANDOVER_TIMEOUT;
use super::server::unknown_request;
use super::state::{Change, State};
use crate::net::ControlChannel;

/// The old proxy may first have to wait for another successor to time out.
const OFFER_TIMEOUT: Duration = HANDOVER_TIMEOUT.saturating_mul(2);

pub struct Predecessor(ControlChannel);

/// Takes over the sockets and routes of the active proxy in `dir`, if there is one.
pub async fn begin(
    dir: &ProxyDir,
    build: &str,
    state: &mut State,
) -> Result<Option<Predecessor>, Failure> {
    for other in dir.builds().into_iter().filter(|other| other != build) {
        let failed = |reason: &dyn std::fmt::Display| {
            let message = format!("failed to take over from the proxy of build {other}: {reason}");
            Failure::new(Code::ProxyDown, message)
        };
        let asked = timeout(OFFER_TIMEOUT, request_offer(&dir.socket(&other))).await;
        let (channel, offer, sockets) = match asked.map_err(|_| failed(&"it does not answer"))? {
            Ok(Some(answer)) => answer,
            Ok(None) => continue,
            Err(error) if is_disconnect(&error) => continue,
            Err(error) => return Err(failed(&error)),
        };
        if sockets.len() != offer.listeners.len() {
            return Err(failed(&"some of its sockets did not arrive"));
        }
        let listens = offer.listeners.iter().map(|listener| listener.listen);
        let sockets = listens.zip(sockets.into_iter().map(Into::into));
        state.inherit(sockets, offer.routes, offer.peer_listener)?;
        return Ok(Some(Predecessor(channel)));
    }
    Ok(None)
}

/// Returns `None` if that proxy has already handed over.
async fn request_offer(path: &Path) -> io::Result<Option<(ControlChannel, Offer, Vec<OwnedFd>)>> {
    let mut channel = ControlChannel::new(socket::connect(path).await?);
    channel.send(&Request::Describe).await?;
    let answer: Result<Description, Failure> =
        channel.next().await?.ok_or(ErrorKind::UnexpectedEof)?;
    if answer.map_err(io::Error::other)?.handed_over {
        return Ok(None);
    }
    let mut channel = ControlChannel::new(socket::connect(path).await?);
    channel.send(&Request::Handover).await?;
    let (offer, sockets) = channel.next_with_sockets::<Result<Offer, Failure>>().await?;
    Ok(Some((channel, offer.map_err(io::Error::other)?, sockets)))
}

fn is_disconnect(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    // The reader of lines wraps the socket's error in another.
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
    let kind = match inner {
        Some(tokio_util::codec::LinesCodecError::Io(inner)) => inner.kind(),
        _ => error.kind(),
    };
    matches!(kind, BrokenPipe | ConnectionRefused | ConnectionReset | NotFound | UnexpectedEof)
}

/// Abandons the takeover, after serving the clients that were accepted meanwhile.
pub async fn withdraw(mut state: State) {
    state.stop_accepting().await;
    state.workers.retire(HANDOVER_TIMEOUT).await;
}

impl Predecessor {
    /// Fails only if the old proxy says that it keeps serving. If it died, this one has the ports.
    pub async fn confirm(&mut self) -> Result<(), Failure> {
        // If the old proxy has timed out and closed, its answer can still be read.
        let _ = self.0.send(&Accepting { pid: std::process::id() }).await;
        self.0.next().await.ok().flatten().unwrap_or(Ok(()))
    }

    /// Applies the changes that the old proxy forwards, until it exits.
    pub async fn follow(mut self, state: Arc<Mutex<State>>) {
        while let Ok(Some(request)) = self.0.next().await {
            let change = match request {
                Request::Set(route) => Ok(Change::Set(route)),
                Request::Remove(service) => Ok(Change::Remove(service)),
                _ => Err(unknown_request()),
            };
            let outcome = async { state.lock().await.change_from_predecessor(change?).await }.await;
            if self.0.send(&outcome).await.is_err() {
                break;
            }
        }
        state.lock().await.forget_predecessor();
    }
}
