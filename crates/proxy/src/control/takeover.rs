//! The new proxy's side of an upgrade. [`Offer`] describes the steps.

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

use super::calls::unknown_request;
use super::handover::PATIENCE;
use super::state::{Change, State};
use crate::link::Link;

/// The old proxy may first have to wait out another successor.
const OFFER_TIMEOUT: Duration = PATIENCE.saturating_mul(2);

pub struct Predecessor(Link);

/// Takes the sockets and routes of the proxy that accepts in this home, if there is one.
pub async fn begin(
    home: &ProxyDir,
    build: &str,
    state: &mut State,
) -> Result<Option<Predecessor>, Failure> {
    for other in home.builds().into_iter().filter(|other| other != build) {
        let failed = |reason: &dyn std::fmt::Display| {
            let message = format!("failed to take over from the proxy of build {other}: {reason}");
            Failure::new(Code::ProxyDown, message)
        };
        let asked = timeout(OFFER_TIMEOUT, ask(&home.socket(&other))).await;
        let (link, offer, sockets) = match asked.map_err(|_| failed(&"it does not answer"))? {
            Ok(Some(answer)) => answer,
            Ok(None) => continue,
            Err(error) if has_gone(&error) => continue,
            Err(error) => return Err(failed(&error)),
        };
        if sockets.len() != offer.listeners.len() {
            return Err(failed(&"some of its sockets did not arrive"));
        }
        let listens = offer.listeners.iter().map(|listener| listener.listen);
        state.inherit(
            listens.zip(sockets.into_iter().map(Into::into)),
            offer.routes,
            offer.station,
        )?;
        return Ok(Some(Predecessor(link)));
    }
    Ok(None)
}

/// `None` from a proxy that has handed over already.
async fn ask(path: &Path) -> io::Result<Option<(Link, Offer, Vec<OwnedFd>)>> {
    let mut link = Link::new(socket::connect(path).await?);
    link.send(&Request::Describe).await?;
    let answer: Result<Description, Failure> =
        link.next().await?.ok_or(ErrorKind::UnexpectedEof)?;
    if answer.map_err(io::Error::other)?.handed_over {
        return Ok(None);
    }
    let mut link = Link::new(socket::connect(path).await?);
    link.send(&Request::Handover).await?;
    let (offer, sockets) = link.next_with_sockets::<Result<Offer, Failure>>().await?;
    Ok(Some((link, offer.map_err(io::Error::other)?, sockets)))
}

fn has_gone(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    // The reader of lines wraps the socket's error in another.
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
    let kind = match inner {
        Some(tokio_util::codec::LinesCodecError::Io(inner)) => inner.kind(),
        _ => error.kind(),
    };
    matches!(kind, BrokenPipe | ConnectionRefused | ConnectionReset | NotFound | UnexpectedEof)
}

/// Gives way to the old proxy, after answering the clients that were accepted meanwhile.
pub async fn withdraw(mut state: State) {
    state.stop_accepting().await;
    state.workers.retire(PATIENCE).await;
}

impl Predecessor {
    /// Fails only if the old proxy says that it goes on. If it has died, the ports are this one's.
    pub async fn confirm(&mut self) -> Result<(), Failure> {
        // One that has given up has closed, but its answer can still be read.
        let _ = self.0.send(&Accepting { pid: std::process::id() }).await;
        self.0.next().await.ok().flatten().unwrap_or(Ok(()))
    }

    /// Applies the changes that the old proxy passes on, until it ends.
    pub async fn follow(mut self, state: Arc<Mutex<State>>) {
        while let Ok(Some(request)) = self.0.next().await {
            let change = match request {
                Request::Set(route) => Ok(Change::Set(route)),
                Request::Remove(service) => Ok(Change::Remove(service)),
                _ => Err(unknown_request()),
            };
            let outcome = async { state.lock().await.change_at_second_hand(change?).await }.await;
            if self.0.send(&outcome).await.is_err() {
                break;
            }
        }
        state.lock().await.forget_predecessor();
    }
}
