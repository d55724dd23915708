//! The old proxy's side of an upgrade. [`Offer`] describes the steps.

use std::io;
use std::time::Duration;

use cutover_protocol::proxy::{Accepting, Offer, OfferedListener, Request};
use cutover_protocol::{Code, Failure};
use tokio::time::timeout;

use super::state::{Change, State};
use crate::link::Link;

/// How long a successor that has gone silent can hold up changes. It never holds up traffic.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The caller's lock on `state` keeps the routes as they were offered until the outcome is known.
pub async fn offer(state: &mut State, mut link: Link) -> io::Result<()> {
    if state.has_handed_over() {
        return refuse(link, "the running proxy has already handed over").await;
    }
    let Ok(Ok(Some(Accepting { pid }))) = timeout(PATIENCE, propose(state, &mut link)).await else {
        tracing::warn!("a new proxy did not take over; this one goes on");
        return refuse(link, "the running proxy gave up waiting for the new one").await;
    };
    state.stop_accepting().await;
    tracing::info!("handed over to process {pid}");
    let released = link.send(&Ok::<(), Failure>(())).await;
    state.succeeded_by(Successor(released.is_ok().then_some(link)));
    Ok(())
}

async fn propose(state: &State, link: &mut Link) -> io::Result<Option<Accepting>> {
    let mut listeners = Vec::new();
    for (listen, listener) in &state.listeners {
        link.attach(listener.socket()).await?;
        listeners.push(OfferedListener { listen: *listen });
    }
    let routes = state.routes.all().cloned().collect();
    link.send(&Ok::<_, Failure>(Offer { listeners, routes, station: state.station.clone() }))
        .await?;
    link.next().await
}

async fn refuse(mut link: Link, reason: &str) -> io::Result<()> {
    let refusal = Err::<(), _>(Failure::new(Code::ProxyDown, reason));
    timeout(PATIENCE, link.send(&refusal)).await?
}

/// The proxy that took over, for as long as it answers.
pub struct Successor(Option<Link>);

impl Successor {
    /// Fails only where the successor refuses the change. If it has gone, the clients that are left
    /// here still need the change.
    pub async fn pass_on(&mut self, change: &Change) -> Result<(), Failure> {
        let Some(link) = &mut self.0 else { return Ok(()) };
        let request = match change {
            Change::Set(route) => Request::Set(route.clone()),
            Change::Remove(service) => Request::Remove(service.clone()),
        };
        let call = async {
            link.send(&request).await?;
            link.next().await
        };
        if let Ok(Ok(Some(outcome))) = timeout(PATIENCE, call).await {
            return outcome;
        }
        tracing::warn!("the proxy that took over no longer answers");
        self.0 = None;
        Ok(())
    }
}
