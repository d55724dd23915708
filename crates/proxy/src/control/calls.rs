//! The control socket.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::proxy::{Description, Request};
use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::state::{Change, State};
use super::{drain, handover};
use crate::descriptors::with_reserve;
use crate::link::Link;
use crate::routing::Entrance;
use crate::sockets::ACCEPT_PAUSE;
use crate::traffic::Workers;

pub async fn serve(socket: UnixListener, state: Arc<Mutex<State>>) -> Infallible {
    let workers = state.lock().await.workers.clone();
    loop {
        let accepted = match socket.accept().await {
            Err(_) => poll_fn(|cx| with_reserve(|| socket.poll_accept(cx))).await,
            accepted => accepted,
        };
        match accepted {
            // A call runs to its end even if its caller goes, so no change is left half made.
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, state.clone(), workers.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(
    stream: UnixStream,
    state: Arc<Mutex<State>>,
    workers: Arc<Workers>,
) -> io::Result<()> {
    let mut link = Link::new(stream);
    let (request, mut sockets) = match link.next_with_sockets::<Request>().await {
        Ok(received) => received,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
        Err(_) => return link.send(&Err::<(), _>(unknown_request())).await,
    };
    let outcome = match request {
        Request::Describe => {
            let description = describe(&*state.lock().await);
            return link.send(&Ok::<_, Failure>(description)).await;
        }
        Request::Check(route) => state.lock().await.check(&route),
        Request::Set(route) => state.lock().await.change(Change::Set(route)).await,
        Request::Remove(service) => state.lock().await.change(Change::Remove(service)).await,
        Request::Station(station) => state.lock().await.set_station(station).await,
        Request::Drain { replica, timeout } => {
            drain::drain(&state, &replica, timeout).await;
            Ok(())
        }
        Request::Serve(service) => return admit(link, &workers, service, sockets.pop()).await,
        Request::Tallies(service) => {
            let tallies = state.lock().await.routes.report(&service);
            return link.send(&Ok::<_, Failure>(tallies)).await;
        }
        Request::Harvest => {
            let grown = state.lock().await.routes.harvest.reap();
            return link.send(&Ok::<_, Failure>(grown)).await;
        }
        Request::Watch => return link.next::<Request>().await.map(drop),
        Request::Handover => return handover::offer(&mut *state.lock().await, link).await,
        Request::Retire { timeout } => retire(&state, timeout).await,
    };
    link.send(&outcome).await
}

pub fn unknown_request() -> Failure {
    Failure::new(Code::Internal, "the proxy does not know this request")
}

fn describe(state: &State) -> Description {
    Description {
        pid: std::process::id(),
        handed_over: state.has_handed_over(),
        carried: Arc::strong_count(&state.routes.routing().carried) - 1,
        routes: state.routes.all().cloned().collect(),
    }
}

/// Takes no lock on the state, which a hand-over or a slow disk can hold for seconds.
async fn admit(
    mut link: Link,
    workers: &Workers,
    service: ServiceName,
    socket: Option<OwnedFd>,
) -> io::Result<()> {
    let refusal = |reason| Err::<(), _>(Failure::new(Code::ProxyDown, reason));
    // The kernel drops an attached socket where no file descriptor is left.
    let Some(stream) = socket.map(TcpStream::from) else {
        return link.send(&refusal("the connection did not arrive")).await;
    };
    if workers.have_handed_over() {
        return link.send(&refusal("the proxy has handed over")).await;
    }
    // Before any `await`, so that a retirement that begins during the answer waits for this client.
    let seat = workers.seat();
    link.send(&Ok::<(), Failure>(())).await?;
    let peer = stream.peer_addr()?;
    seat.fill(stream, peer, Entrance::Internal(Box::new(service)));
    Ok(())
}

async fn retire(state: &Mutex<State>, timeout: Duration) -> Result<(), Failure> {
    let (workers, log) = {
        let state = state.lock().await;
        if !state.has_handed_over() {
            return Err(Failure::new(Code::Internal, "the proxy has not handed over"));
        }
        (state.workers.clone(), state.log.clone())
    };
    workers.retire(timeout).await;
    log.flush().await;
    Ok(())
}
