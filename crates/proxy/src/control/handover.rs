//! Hands the sockets and routes over to a new proxy. [`Offer`] describes the steps.

use std::io;
use std::time::Duration;

use cutover_protocol::proxy::{Accepting, Offer, OfferedListener, Request};
use cutover_protocol::{Code, Failure};
use tokio::time::timeout;

use super::state::{Change, State};
use crate::net::ControlChannel;

/// How long an unresponsive successor can delay route changes. It never delays traffic.
pub const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// The caller's lock on `state` keeps the routes as they were offered until the outcome is known.
pub async fn offer(state: &mut State, mut channel: ControlChannel) -> io::Result<()> {
    if state.has_handed_over() {
        return refuse(channel, "the running proxy has already handed over").await;
    }
    let Ok(Ok(Some(Accepting { pid }))) =
        timeout(HANDOVER_TIMEOUT, propose(state, &mut channel)).await
    else {
        tracing::warn!("a new proxy did not take over; this one keeps serving");
        return refuse(channel, "the running proxy gave up waiting for the new one").await;
    };
    state.stop_accepting().await;
    tracing::info!("handed over to process {pid}");
    let released = channel.send(&Ok::<(), Failure>(())).await;
    state.successor = Some(Successor(released.is_ok().then_some(channel)));
    Ok(())
}

async fn propose(state: &State, channel: &mut ControlChannel) -> io::Result<Option<Accepting>> {
    let mut listeners = Vec::new();
    for (listen, listener) in &state.listeners {
        channel.attach(listener.socket()).await?;
        listeners.push(OfferedListener { listen: *listen });
    }
    let routes = state.routes.all().cloned().collect();
    let offer = Offer { listeners, routes, peer_listener: state.peer_listener.clone() };
    channel.send(&Ok::<_, Failure>(offer)).await?;
    channel.next().await
}

async fn refuse(mut channel: ControlChannel, reason: &str) -> io::Result<()> {
    let failure = Err::<(), _>(Failure::new(Code::ProxyDown, reason));
    timeout(HANDOVER_TIMEOUT, channel.send(&failure)).await?
}

/// The connection to the proxy that took over. `None` once that has stopped answering.
pub struct Successor(Option<ControlChannel>);

impl Successor {
    /// Fails only if the successor refuses the change. If it is gone, the change must still be
    /// applied here, for the remaining clients.
    pub async fn forward(&mut self, change: &Change) -> Result<(), Failure> {
        let Some(channel) = &mut self.0 else { return Ok(()) };
        let request = match change {
            Change::Set(route) => Request::Set(route.clone()),
            Change::Remove(service) => Request::Remove(service.clone()),
        };
        let call = async {
            channel.send(&request).await?;
            channel.next().await
        };
        if let Ok(Ok(Some(outcome))) = timeout(HANDOVER_TIMEOUT, call).await {
            return outcome;
        }
        tracing::warn!("the proxy that took over no longer answers");
        self.0 = None;
        Ok(())
    }
}
