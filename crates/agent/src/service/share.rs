//! This host's share of a spread service: as a command deals it, and as other hosts come and go.

use cutover_plan::placement::failover;
use cutover_plan::revision::RevisionStatus;
use cutover_protocol::agent::Settings;
use cutover_protocol::pool::HostShare;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;

use super::Service;
use super::ledger::{Ledger, Release};
use crate::failover::{ClusterView, Heartbeat};
use crate::telemetry::events::EventKind;

impl Service {
    /// A kept revision runs under the present placement, whichever it had.
    pub(super) fn allot(
        &self,
        release: &mut Release,
        settings: &mut Settings,
        allotment: Option<HostShare>,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        let is_spread = allotment.as_ref().is_some_and(|it| it.pool.is_spread());
        if is_spread && !release.template.can_move() {
            let message = format!(
                "rev={} has a volume or a port of one host, so it cannot be spread",
                release.revision
            );
            return Err(Failure::new(Code::Usage, message).hint("deploy it from its own file"));
        }
        if let Some(current) = ledger.current().filter(|_| release.is_spread && !is_spread) {
            (release.replicas, release.declared) = (current.replicas, current.declared);
        }
        release.is_spread = is_spread;
        match allotment {
            Some(HostShare { pool, share }) => {
                (settings.pool, release.replicas) = (Some(pool), share)
            }
            None if settings.pool.is_none() => {}
            // A command of an earlier release would take the total for this host's share.
            None => {
                let message =
                    format!("{} is placed over its hosts, which this command cannot do", self.name);
                return Err(Failure::new(Code::NewerVersion, message).hint("upgrade cutover"));
            }
        }
        Ok(())
    }

    /// None unless it is spread or a daemon. What a command may yet take back is offered to nobody.
    pub fn word(&self, is_leased: bool) -> Option<Heartbeat> {
        let picture = self.look();
        let missed = picture.ledger.settings.pool.as_ref()?.missed.as_ref().filter(|_| !is_leased);
        let changed = picture.ledger.changed();
        Some(Heartbeat {
            ready: picture.serving().count() as u32,
            revision: picture.ledger.current()?.revision.clone(),
            changed: changed.map(|position| position.time),
            changed_sequence: changed.map_or(0, |position| position.sequence),
            missed: missed.map(|it| (it.hosts.clone(), it.intent.time)),
            missed_sequence: missed.map_or(0, |missed| missed.intent.sequence),
        })
    }

    pub fn set_behind(&self, is_behind: bool) {
        if self.look().is_behind != is_behind {
            self.amend(|picture| picture.is_behind = is_behind);
        }
    }

    /// The share is stored, so that it stays as it is while etcd is lost, over a reboot too.
    pub fn take_share(&self, view: &ClusterView) {
        let words = view.up.iter().filter_map(|host| host.services.get(&self.name));
        self.raise_sequence(words.map(|word| word.changed_sequence).max().unwrap_or(0));
        let (mut pool, present, is_stopped) = {
            let ledger = &self.look().ledger;
            let Some((pool, current)) = ledger.settings.pool.clone().zip(ledger.current()) else {
                return;
            };
            (pool, current.replicas, current.is_stopped)
        };
        let seen: Vec<_> =
            pool.seats.iter().map(|seat| view.observation(&self.name, seat)).collect();
        let share = match pool.is_spread() && !is_stopped {
            true => failover(pool.total, &seen, pool.own, present, view.is_steady),
            false => present,
        };
        let before = pool.missed.clone();
        if let Some(missed) = &mut pool.missed {
            let changed = |host: &Host| view.find(host)?.services.get(&self.name)?.position();
            missed.hosts.retain(|host| missed.intent.position().is_missed_by(changed(host)));
        }
        pool.missed.take_if(|missed| missed.hosts.is_empty());
        if share == present && pool.missed == before {
            return;
        }
        if share != present {
            let why =
                if share > present { "another host is down" } else { "the others have theirs" };
            let message = format!("this host's share goes from {present} to {share}: {why}");
            self.events.note(EventKind::Cluster, None, message);
        }
        self.amend(|picture| {
            let current = picture
                .ledger
                .releases
                .iter_mut()
                .find(|it| it.standing == RevisionStatus::Current);
            current.into_iter().for_each(|release| release.replicas = share);
            picture.ledger.settings.pool = Some(pool);
            // A full disk must not keep replicas from moving.
            picture.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        });
    }
}
