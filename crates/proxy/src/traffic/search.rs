//! Finds a request a connection to a target. Nothing is sent here, so any request may try them all.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::pool::{Connection, Flight, Lease};
use super::refusal::Refusal;
use super::relay;
use super::upstream::Sender;
use crate::routing::{Mark, Placement, Service, ServiceId, Target, TargetId};

/// Just over the second after which a lost SYN is sent again.
pub const CONNECT_TIMEOUT: Duration = Duration::from_millis(1100);
/// With no other target to turn to, a connect has this long, or `hold` if that is longer.
const SOLE_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const AVOID_REFUSING: Duration = Duration::from_secs(1);
/// Longer, because each try of a silent target delays a request.
const AVOID_SILENT: Duration = Duration::from_secs(5);
/// The pause between rounds over targets that all refuse.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// How long a request waits for a file descriptor.
const FILES_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Search<'a> {
    client: &'a Client,
    service: ServiceId,
    placement: &'a Placement,
    /// The replica that a sticky client had.
    mark: Option<Mark>,
    started: Instant,
    /// Until the first lease, `started` spares a look at the clock.
    is_new: bool,
    /// The targets that have failed in this round.
    failed: Vec<TargetId>,
    /// Those that have failed in any round. A request that is held counts against each only once.
    blamed: Vec<TargetId>,
}

enum Choice {
    Target(Flight),
    /// With `asks_again`, a change of the route is not all that could end the wait.
    Wait {
        hold: Duration,
        then: Refusal,
        asks_again: bool,
    },
}

impl<'a> Search<'a> {
    pub fn new(
        client: &'a Client,
        service: ServiceId,
        placement: &'a Placement,
        mark: Option<Mark>,
    ) -> Self {
        Self {
            client,
            service,
            mark,
            placement,
            started: Instant::now(),
            is_new: true,
            failed: Vec::new(),
            blamed: Vec::new(),
        }
    }

    /// Takes a pooled connection only if it has been idle for less than `max_idle`.
    pub async fn lease(&mut self, max_idle: Duration) -> Result<Lease, Refusal> {
        let now = if std::mem::take(&mut self.is_new) { self.started } else { Instant::now() };
        let mut chosen = None;
        if let Choice::Target(flight) = self.choose(now)? {
            match flight.reuse(max_idle, now) {
                Some(connection) => return Ok(Lease { flight, connection }),
                None => chosen = Some(flight),
            }
        }
        // Boxed, since every client's connection would otherwise carry room for it.
        Box::pin(self.lease_slowly(chosen, max_idle)).await
    }

    /// Counts a failure of the target, and leaves it out until all others have failed too.
    pub fn pass_over(&mut self, target: &Target) {
        self.failed.push(target.id);
        if !self.blamed.contains(&target.id) {
            self.blamed.push(target.id);
            if target.wish.is_none() {
                target.counters.count_failure();
            }
        }
    }

    /// Gives the lease a new connection to the same replica. That may have left its route meanwhile,
    /// but its drain waits for the lease.
    pub async fn reconnect(&self, lease: &mut Lease) -> io::Result<()> {
        let target = lease.flight.target();
        let connect = Sender::connect(&self.client.worker.routing, target, lease.flight.cut());
        lease.connection = Connection::new(timeout(SOLE_CONNECT_TIMEOUT, connect).await??, target);
        Ok(())
    }

    async fn lease_slowly(
        &mut self,
        mut chosen: Option<Flight>,
        max_idle: Duration,
    ) -> Result<Lease, Refusal> {
        loop {
            let flight = match chosen.take() {
                Some(flight) => flight,
                None => {
                    let flight = self.wait_for_target().await?;
                    if let Some(connection) = flight.reuse(max_idle, Instant::now()) {
                        return Ok(Lease { flight, connection });
                    }
                    flight
                }
            };
            let target = flight.target();
            match self.connect(&flight).await {
                _ if !target.is_routed() => {}
                Ok(sender) => {
                    let connection = Connection::new(sender, target);
                    return Ok(Lease { flight, connection });
                }
                // No fault of the target's, so it must not count against a release.
                Err(error)
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::MFILE | Errno::NFILE)
                    ) =>
                {
                    drop(flight);
                    self.wait_for_files().await?;
                }
                Err(error) => {
                    let silent = error.kind() != io::ErrorKind::ConnectionRefused;
                    // It is no fault of another host's to have no replica.
                    if (silent || target.wish.is_none()) && target.may_complain() {
                        let Target { name, address, .. } = target;
                        tracing::warn!("failed to connect to {name} at {address}: {error}");
                    }
                    target.avoid_for(if silent { AVOID_SILENT } else { AVOID_REFUSING });
                    self.pass_over(target);
                }
            }
        }
    }

    async fn wait_for_files(&self) -> Result<(), Refusal> {
        if self.started.elapsed() >= FILES_TIMEOUT {
            return Err(Refusal::Overloaded);
        }
        self.client.worker.roster.make_room();
        sleep(ROUND_PAUSE).await;
        Ok(())
    }

    fn choose(&self, now: Instant) -> Result<Choice, Refusal> {
        let Client { worker, entrance, .. } = self.client;
        // A target is marked as having left only after the swap, so a second look finds a new table.
        loop {
            let table = worker.routing.table();
            let service = table.get(self.service).ok_or(Refusal::unrouted(entrance))?;
            let kept =
                self.mark.and_then(|it| service.marked(it, self.placement, &self.failed, now));
            let any = || service.choose_anywhere(self.placement, [&self.failed, &self.blamed], now);
            let Some(target) = kept.or_else(any) else {
                let none = service.choices(self.placement) == 0;
                let then = if none { Refusal::NoTarget } else { Refusal::Unreachable };
                let asks_again = !none || service.peers(self.placement).next().is_some();
                return Ok(Choice::Wait { hold: self.hold(service), then, asks_again });
            };
            if let Some(flight) = worker.pool.enter(target, now) {
                return Ok(Choice::Target(flight));
            }
        }
    }

    async fn wait_for_target(&mut self) -> Result<Flight, Refusal> {
        let mut changes = self.client.worker.routing.changes();
        loop {
            let (hold, then, asks_again) = match self.choose(Instant::now())? {
                Choice::Target(flight) => return Ok(flight),
                Choice::Wait { hold, then, asks_again } => (hold, then, asks_again),
            };
            let left = hold.saturating_sub(self.started.elapsed());
            if left.is_zero() {
                return Err(then);
            }
            let pause = if asks_again { left.min(ROUND_PAUSE) } else { left };
            let _ = timeout(pause, changes.changed()).await;
            self.failed.clear();
        }
    }

    /// Gives up early if the target leaves its route.
    async fn connect(&self, flight: &Flight) -> io::Result<Sender> {
        let target = flight.target();
        let mut changes = self.client.worker.routing.changes();
        let mut connect = pin!(Sender::connect(&self.client.worker.routing, target, flight.cut()));
        let begun = Instant::now();
        loop {
            let left = self.patience(target, begun).saturating_sub(begun.elapsed());
            if left.is_zero() || !target.is_routed() {
                return Err(io::ErrorKind::TimedOut.into());
            }
            tokio::select! {
                biased;
                connected = &mut connect => return connected,
                _ = changes.changed() => {}
                () = sleep(left) => {}
            }
        }
    }

    /// Whoever previews a trial wants to know at once that it is down.
    fn hold(&self, service: &Service) -> Duration {
        if matches!(self.placement, Placement::Preview(_)) { Duration::ZERO } else { service.hold }
    }

    /// How long a connect that began at `begun` may take.
    fn patience(&self, target: &Target, begun: Instant) -> Duration {
        match self.client.worker.routing.table().get(self.service) {
            _ if target.wish.is_some() => relay::DIAL_TIMEOUT,
            Some(service) if service.choices(self.placement) == 1 => {
                self.hold(service).saturating_sub(begun - self.started).max(SOLE_CONNECT_TIMEOUT)
            }
            _ => CONNECT_TIMEOUT,
        }
    }
}
