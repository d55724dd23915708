//! Serves the gateway's control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use cutover_protocol::gateway::{Request, VERSION};
use cutover_protocol::{Code, Failure};
use tokio::net::UnixListener;
use tokio::sync::Mutex;

use super::dns::Upstreams;
use super::state::State;
use crate::net::ControlChannel;

pub async fn serve(
    socket: UnixListener,
    state: Arc<Mutex<State>>,
    upstreams: Arc<Upstreams>,
) -> Infallible {
    loop {
        let channel = ControlChannel::accept(&socket).await;
        // A call runs to its end even if its caller disconnects, so no change is left half made.
        tokio::spawn(answer(channel, state.clone(), upstreams.clone()));
    }
}

async fn answer(
    mut channel: ControlChannel,
    state: Arc<Mutex<State>>,
    upstreams: Arc<Upstreams>,
) -> io::Result<()> {
    let outcome = match channel.next().await {
        Ok(Some(Request::Set { service, listing: entry })) => {
            state.lock().await.set(service, entry).await
        }
        Ok(Some(Request::SetHostDns(servers))) => {
            let count = servers.len();
            upstreams.follow_host(servers);
            Ok(count)
        }
        Ok(Some(Request::Version)) => {
            // The agent asks this to learn that the gateway does not hang.
            drop(state.lock().await);
            Ok(VERSION)
        }
        Ok(Some(Request::Watch)) => return channel.next::<Request>().await.map(drop),
        Ok(None) => return Ok(()),
        Err(_) => Err(Failure::new(Code::Internal, "the gateway does not know this request")),
    };
    channel.send(&outcome).await
}
