//! The control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cutover_wire::proxy::{Description, Request};
use cutover_wire::{Code, Failure};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::link::Link;
use super::listener::ACCEPT_PAUSE;
use super::state::{Change, State};
use super::{drain, handover};

pub async fn serve(socket: UnixListener, state: Arc<Mutex<State>>) -> Infallible {
    loop {
        match socket.accept().await {
            // A call runs to its end even if its caller goes, so no change is left half made.
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, state.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(stream: UnixStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut link = Link::new(stream);
    let request = match link.next::<Request>().await {
        Ok(Some(request)) => request,
        Ok(None) => return Ok(()),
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
        Request::Drain { replica, timeout } => {
            drain::drain(&state, &replica, timeout).await;
            Ok(())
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
        routes: state.routes.all().cloned().collect(),
    }
}

async fn retire(state: &Mutex<State>, timeout: Duration) -> Result<(), Failure> {
    let workers = {
        let state = state.lock().await;
        if !state.has_handed_over() {
            return Err(Failure::new(Code::Internal, "the proxy has not handed over"));
        }
        state.workers.clone()
    };
    workers.retire(timeout).await;
    Ok(())
}
