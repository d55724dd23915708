//! Which hosts each host is to try for a service that it lacks.

use cutover_protocol::peers::{Endpoints, Peer, PeerRoute};
use cutover_spec::{GroupMember, Host, Service, ServiceName};

use super::gathering::Gathering;
use crate::{EventSink, ProgressEvent};

/// Adds the entries of these files, and of the rest of their group, to the guests' news. It says
/// whether a file's entry has named other hosts than it lists; with `keeps`, it still does.
pub fn fill(gathering: &mut Gathering, files: &[&Service], keeps: bool, sink: &EventSink) -> bool {
    let group = files
        .iter()
        .map(|file| &file.group_members[..])
        .find(|it| !it.is_empty())
        .unwrap_or_default();
    let (mut entries, mut has_leftovers) = (Vec::new(), false);
    for file in files {
        let (listed, earlier) = (gathering.peers(&file.hosts), gathering.earlier(&file.name));
        let dropped: Vec<_> = earlier
            .into_iter()
            .filter(|peer| file.hosts.iter().all(|it| !it.is(&peer.host)))
            .collect();
        has_leftovers |= !dropped.is_empty();
        // Only an accessory's first host is asked.
        entries.push((&file.name, if keeps { [dropped, listed].concat() } else { listed }));
    }
    // Its file may list hosts that it has yet to be deployed to, and have dropped some that run it.
    for other in
        group.iter().filter(|it| it.is_reachable && files.iter().all(|file| file.name != it.name))
    {
        let has_it = |host: &&Host| {
            gathering.find(host).is_some_and(|it| it.introduction.members.contains_key(&other.name))
        };
        let mut peers = gathering.peers(other.hosts.iter().filter(has_it));
        for peer in gathering.earlier(&other.name) {
            peers.extend(peers.iter().all(|it| it.host != peer.host).then_some(peer));
        }
        entries.push((&other.name, peers));
    }
    for (name, peers) in entries {
        let member = group.iter().find(|member| member.name == *name && member.is_reachable);
        let approach = member.and_then(|member| gathering.approach(member));
        if keeps && approach.as_ref().is_some_and(|it| it.ports.is_empty()) {
            sink(ProgressEvent::NoPorts { accessory: name.clone() });
        }
        let callers = group.iter().filter(|_| approach.is_some()).flat_map(|it| &it.hosts);
        let told: Vec<_> =
            peers.iter().map(|it| &it.host).chain(callers).map(Host::machine).collect();
        let entry = Endpoints { peers, approach };
        for guest in
            gathering.guests.iter_mut().filter(|it| told.contains(&it.client.host().machine()))
        {
            guest.news.directory.insert(name.clone(), entry.clone());
        }
    }
    has_leftovers
}

impl Gathering<'_> {
    /// Those whose address is known, from the host itself or from another.
    fn peers<'h>(&self, hosts: impl IntoIterator<Item = &'h Host>) -> Vec<Peer> {
        let peer = |host: &Host| {
            let mut stored =
                self.known().flat_map(|it| it.directory.values()).flat_map(|it| &it.peers);
            let address = match self.find(host) {
                Some(guest) => guest.news.address,
                None => stored.find(|peer| peer.host.is(host))?.address,
            };
            Some(Peer { host: host.machine(), address })
        };
        hosts.into_iter().filter_map(peer).collect()
    }

    /// All that any host has had for it.
    fn earlier(&self, name: &ServiceName) -> Vec<Peer> {
        let mut hosts = Vec::new();
        for peer in self.known().filter_map(|it| it.directory.get(name)).flat_map(|it| &it.peers) {
            hosts.extend((!hosts.contains(&&peer.host)).then_some(&peer.host));
        }
        self.peers(hosts)
    }

    /// None before it has been prepared anywhere.
    fn approach(&self, member: &GroupMember) -> Option<PeerRoute> {
        let own = member.hosts.iter().filter_map(|host| self.find(host));
        let told = own.filter_map(|guest| guest.introduction.members.get(&member.name)?.as_ref());
        let earlier =
            self.known().filter_map(|it| it.directory.get(&member.name)?.approach.as_ref());
        let found = told.chain(earlier).next()?.clone();
        Some(PeerRoute { ports: &found.ports | &member.ports, ..found })
    }
}
