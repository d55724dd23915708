//! Ordering a name that several hosts serve.
//!
//! A host that is due asks the others first, and takes their certificate if they have one. If none of
//! them is at it, it has them all answer its challenge, orders, and passes the outcome on. Two hosts
//! that cannot hear each other both order, which does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::certificates::{Certificates, Due};
use super::record::Record;
use crate::locked;
use crate::peers::Peers;
use crate::peers::rpc::PeerRequest;
use crate::services::Services;

/// Hosts set out this far apart, by rank. Those that ask at the same moment all give way.
const STAGGER: Duration = Duration::from_millis(400);
/// For each of its own orders that failed, a host lets the others go first: the fault may be its own.
const DEFERENCE: Duration = Duration::from_secs(3);
/// In a first deploy, another host's route may come a moment after this one's.
const ROUTE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SharedOrders {
    /// The name that this host is asking about or ordering.
    claim: Option<String>,
    /// That of the account that last set out to order each name.
    thumbprints: BTreeMap<String, String>,
    turns: BTreeMap<String, Turn>,
}

/// When this host sets out for a name, once that is due.
#[derive(Default)]
struct Turn {
    rank: u32,
    failures: u32,
    gave_way: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrderMessage {
    Ask,
    /// Answered once the proxy meets challenges for this account.
    Expect {
        thumbprint: String,
    },
    Take(Record),
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    record: Option<Record>,
    #[serde(rename = "is_at_it")]
    is_ordering: bool,
}

impl SharedOrders {
    pub fn thumbprints_for(&self, names: &[String]) -> BTreeMap<String, String> {
        let known = names.iter().filter_map(|name| self.thumbprints.get_key_value(name));
        known.map(|(name, thumbprint)| (name.clone(), thumbprint.clone())).collect()
    }

    pub fn turn(&self, name: &str, due: Timestamp) -> Timestamp {
        let Some(Turn { rank, failures, gave_way }) = self.turns.get(name) else { return due };
        let lag = STAGGER / 2 + STAGGER * *rank + DEFERENCE * *failures;
        due.max(*gave_way).checked_add(lag).unwrap_or(Timestamp::MAX)
    }
}

impl Certificates {
    pub async fn hear(&self, name: &str, message: OrderMessage, services: &Services) -> Reply {
        match message {
            OrderMessage::Ask => {}
            OrderMessage::Expect { thumbprint } => self.expect(name, thumbprint, services).await,
            OrderMessage::Take(record) => self.adopt(name, record, services),
        }
        let is_ordering = locked(&self.shared_orders).claim.as_deref() == Some(name);
        Reply { record: locked(&self.store).get(name).cloned(), is_ordering }
    }

    async fn expect(&self, name: &str, thumbprint: String, services: &Services) {
        locked(&self.shared_orders).thumbprints.insert(name.to_owned(), thumbprint.clone());
        services.all().iter().for_each(|service| service.review_route());
        let is_routed = || {
            locked(&self.wanted).values().any(|it| it.thumbprints.get(name) == Some(&thumbprint))
        };
        let routed = async {
            while !is_routed() {
                sleep(Duration::from_millis(25)).await;
            }
        };
        timeout(ROUTE_PATIENCE, routed).await.ok();
    }

    /// The name becomes that of a file, so only one of this host's own routes will do.
    fn adopt(&self, name: &str, record: Record, services: &Services) {
        let acme = (locked(&self.wanted).values())
            .find(|wanted| wanted.names.iter().any(|own| own == name))
            .map(|wanted| wanted.acme.clone());
        if let Some(acme) = acme
            && locked(&self.store).get(name) != Some(&record)
        {
            locked(&self.store).amend(name, |own| own.adopt(record, &acme, Timestamp::now()));
            services.all().iter().for_each(|service| service.review_route());
            self.changed.notify_one();
        }
    }

    pub(super) async fn place_shared(&self, due: &Due, services: &Services, peers: &Peers) {
        let name = &due.name;
        let others: BTreeSet<_> = (locked(&self.wanted).iter())
            .filter(|(_, wanted)| wanted.names.contains(name))
            .filter_map(|(service, _)| peers.endpoints(service))
            .flat_map(|found| found.peers.into_iter().map(|peer| peer.address))
            .collect();
        if others.is_empty() && !locked(&self.shared_orders).thumbprints.contains_key(name) {
            return self.place(due, services).await;
        }
        let say = async |message: OrderMessage| {
            let request = PeerRequest::Certificate { name: name.clone(), message };
            let replies = join_all(others.iter().map(|it| peers.ask::<Reply>(*it, &request))).await;
            replies.into_iter().flatten().collect::<Vec<_>>()
        };
        locked(&self.shared_orders).claim = Some(name.clone());
        let replies = say(OrderMessage::Ask).await;
        let is_taken = replies.iter().any(|reply| reply.is_ordering);
        replies
            .into_iter()
            .filter_map(|it| it.record)
            .for_each(|it| self.adopt(name, it, services));
        let is_due = locked(&self.store).next_order(name, &due.acme) <= Timestamp::now();
        let mut has_failed = None;
        if is_due && !is_taken {
            if let Ok(key) = self.account() {
                let own = self.expect(name, key.thumbprint.clone(), services);
                tokio::join!(own, say(OrderMessage::Expect { thumbprint: key.thumbprint }));
            }
            self.place(due, services).await;
            let record = locked(&self.store).get(name).cloned().unwrap_or_default();
            has_failed = Some(record.failure(&due.acme).is_some());
            say(OrderMessage::Take(record)).await;
        }
        let mut shared_orders = locked(&self.shared_orders);
        shared_orders.claim = None;
        let turn = shared_orders.turns.entry(name.clone()).or_default();
        (turn.rank, turn.gave_way) = (peers.rank_in(&due.service) as u32, Timestamp::now());
        turn.failures =
            has_failed.map_or(turn.failures, |it| if it { turn.failures + 1 } else { 0 });
    }
}
