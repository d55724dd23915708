//! The gateway's control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use cutover_protocol::gateway::Request;
use cutover_protocol::{Code, Failure};
use tokio::net::UnixListener;
use tokio::sync::Mutex;

use super::state::State;
use crate::link::Link;
use crate::sockets::ACCEPT_PAUSE;

pub async fn serve(socket: UnixListener, state: Arc<Mutex<State>>) -> Infallible {
    loop {
        match socket.accept().await {
            // A call runs to its end even if its caller goes, so no change is left half made.
            Ok((stream, _)) => drop(tokio::spawn(answer(Link::new(stream), state.clone()))),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(mut link: Link, state: Arc<Mutex<State>>) -> io::Result<()> {
    let outcome = match link.next().await {
        Ok(Some(Request::Set { service, listing })) => {
            state.lock().await.set(service, listing).await
        }
        Ok(Some(Request::Watch)) => return link.next::<Request>().await.map(drop),
        Ok(None) => return Ok(()),
        Err(_) => Err(Failure::new(Code::Internal, "the gateway does not know this request")),
    };
    link.send(&outcome).await
}
