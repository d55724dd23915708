//! The other hosts that a service's requests may go to, and the port on which this one hears them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use cutover_net::Tls;
use cutover_protocol::peers::TunnelRequest;
use cutover_spec::Listen;

use super::{Placement, Service, Target, TargetId};

pub struct Peering {
    pub listen: Listen,
    pub tls: Tls,
    /// The agent's socket for other agents.
    pub parlour: PathBuf,
}

/// See [`cutover_protocol::peers::Relay`].
pub struct Relay {
    /// One for each host, and during a hold a second for previews.
    pub peers: Vec<Arc<Target>>,
    pub is_sick: bool,
    pub ports: BTreeMap<u16, SocketAddr>,
}

impl Service {
    pub fn peers(&self, placement: &Placement) -> impl Iterator<Item = &Arc<Target>> {
        let wants_preview = matches!(placement, Placement::Preview(_));
        self.relay.iter().flat_map(|relay| &relay.peers).filter(move |peer| {
            matches!(peer.wish, Some(TunnelRequest::Replica { is_preview, .. }) if is_preview == wants_preview)
        })
    }

    /// As [`Self::choose`], and another host where this one has no ready replica. One that has just
    /// said no is not asked again by the same request, which has it in `asked`.
    pub fn choose_anywhere(
        &self,
        placement: &Placement,
        [failed, asked]: [&[TargetId]; 2],
        now: Instant,
    ) -> Option<&Arc<Target>> {
        let own = self.choose(placement, failed, now);
        let Some(relay) = self.relay.as_ref().filter(|relay| own.is_none() || relay.is_sick) else {
            return own;
        };
        let is_worth_it = |peer: &&Arc<Target>| {
            let may_insist = !relay.is_sick && !asked.contains(&peer.id);
            !failed.contains(&peer.id) && (may_insist || !peer.is_avoided(now))
        };
        let peers = self.peers(placement).filter(is_worth_it);
        peers.min_by_key(|peer| (peer.is_avoided(now), peer.in_flight(), peer.last_turn())).or(own)
    }
}
