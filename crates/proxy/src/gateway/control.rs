//! Serves the gateway's control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use cutover_protocol::gateway::Request;
use cutover_protocol::{Code, Failure};
use tokio::net::UnixListener;
use tokio::sync::Mutex;

use super::state::State;
use crate::net::ControlConnection;

pub async fn serve(socket: UnixListener, state: Arc<Mutex<State>>) -> Infallible {
    loop {
        let connection = ControlConnection::accept(&socket).await;
        // A call runs to its end even if its caller disconnects, so no change is left half made.
        tokio::spawn(answer(connection, state.clone()));
    }
}

async fn answer(mut connection: ControlConnection, state: Arc<Mutex<State>>) -> io::Result<()> {
    let outcome = match connection.next().await {
        Ok(Some(Request::Set { service, listing: entry })) => {
            state.lock().await.set(service, entry).await
        }
        Ok(Some(Request::Watch)) => return connection.next::<Request>().await.map(drop),
        Ok(None) => return Ok(()),
        Err(_) => Err(Failure::new(Code::Internal, "the gateway does not know this request")),
    };
    connection.send(&outcome).await
}
