//! Works out what each name and each address of one network leads to.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use arc_swap::ArcSwap;
use cutover_protocol::gateway::{GatewayEntry, ReplicaAddress};
use cutover_spec::{Network, PortMapping, Protocol, ServiceName};

use super::interface::Interface;
use super::name_table::{MAX_NAMES, NameTable};

pub type SharedZone = ArcSwap<Zone>;

#[derive(Default)]
pub struct Zone {
    /// By whole name, in lower case.
    names: HashMap<String, Name>,
    members: HashMap<Ipv4Addr, Arc<Member>>,
    /// The network has no way out, for DNS queries either.
    pub is_internal: bool,
}

pub enum Name {
    /// An alias may be that of several members.
    Here(Vec<Arc<Member>>),
    /// It is a member's that is not on this network.
    Elsewhere,
}

/// What one address leads to.
pub struct Member {
    /// It stays the same while the group has the name.
    stable: Ipv4Addr,
    /// That of a running accessory's container.
    direct: Option<Ipv4Addr>,
    pub http_ports: BTreeSet<u16>,
    /// The services of this name: `web` first, and the others by name.
    pub roles: Vec<Role>,
}

pub struct Role {
    pub service: ServiceName,
    mappings: Vec<PortMapping>,
    replicas: Vec<ReplicaAddress>,
}

impl Zone {
    pub fn new(table: &NameTable, network: &Network, interface: &Interface) -> Self {
        let mut zone = Self { is_internal: table.is_internal(&network.name), ..Self::default() };
        for slot in 1..=MAX_NAMES {
            let unused = Member::new(interface.address_of(slot), &[], interface);
            zone.members.insert(unused.stable, Arc::new(unused));
        }
        let groups: Vec<_> = [&network.group].into_iter().chain(table.alias()).collect();
        for (name, slot) in table.slots() {
            let declared = table.declared(name);
            let roles = table.roles(name, &network.name);
            let member = Arc::new(Member::new(interface.address_of(*slot), &roles, interface));
            zone.members.insert(member.stable, member.clone());
            let full = groups.iter().map(|group| format!("{group}.{name}").to_ascii_lowercase());
            let mut names: BTreeSet<_> = full.chain(declared.aliases.iter().cloned()).collect();
            names.extend((!declared.hides_bare_name).then(|| name.clone()));
            zone.add_replica_names(&member, &names);
            for name in names {
                match zone.names.entry(name).or_insert(Name::Elsewhere) {
                    _ if !declared.is_on(&network.name) => {}
                    Name::Here(members) => members.push(member.clone()),
                    elsewhere => *elsewhere = Name::Here(vec![member.clone()]),
                }
            }
        }
        zone
    }

    /// A stateful replica has its own name, and that below each of the member's `names`.
    fn add_replica_names(&mut self, member: &Member, names: &BTreeSet<String>) {
        for role in &member.roles {
            for ReplicaAddress { address, stable_index, .. } in role.replicas.iter().copied() {
                let Some(index) = stable_index else { continue };
                let (own, http_ports) = (role.service.stable_replica(index), BTreeSet::new());
                let direct = Member {
                    stable: address,
                    direct: Some(address),
                    http_ports,
                    roles: Vec::new(),
                };
                let direct = Arc::new(direct);
                for name in names.iter().map(|name| format!("{own}.{name}")).chain([own.clone()]) {
                    self.names.entry(name).or_insert_with(|| Name::Here(vec![direct.clone()]));
                }
            }
        }
    }

    /// `name` is in lower case, and has no final dot.
    pub fn find(&self, name: &str) -> Option<&Name> {
        self.names.get(name)
    }

    /// None for an address that is not the gateway's to answer.
    pub fn member_at(&self, address: Ipv4Addr) -> Option<Arc<Member>> {
        self.members.get(&address).cloned()
    }
}

impl Member {
    fn new(
        stable: Ipv4Addr,
        roles: &[(&ServiceName, &GatewayEntry)],
        interface: &Interface,
    ) -> Self {
        let mut member =
            Self { stable, direct: None, http_ports: BTreeSet::new(), roles: Vec::new() };
        for (service, entry) in roles {
            let is_near = |address: &Ipv4Addr| interface.subnet.contains(address);
            let mut replicas = entry.replicas.clone();
            replicas.retain(|replica| is_near(&replica.address));
            if let Some(first) = entry.address {
                let others = replicas.iter().map(|replica| replica.address);
                member.direct = [first].into_iter().chain(others).find(is_near);
            }
            member.http_ports.extend(super::name_table::http_ports(service, entry));
            let (service, mappings) = ((*service).clone(), entry.mappings.clone());
            member.roles.push(Role { service, mappings, replicas });
        }
        member
    }

    /// A replica that does not serve yet gets its own address for its own name, as in Compose. It may
    /// bind to that or check itself there, and must not be answered by another revision.
    pub fn address_for(&self, client: IpAddr) -> Ipv4Addr {
        let unmapped =
            self.roles.iter().filter(|role| !role.mappings.iter().any(PortMapping::changes_port));
        let own = unmapped
            .flat_map(|role| &role.replicas)
            .find(|replica| !replica.is_serving && replica.address == client);
        self.direct.or(own.map(|replica| replica.address)).unwrap_or(self.stable)
    }

    /// The serving replicas of the first role that runs, or all of them while none serves.
    pub fn udp_targets(&self, port: u16) -> Vec<SocketAddrV4> {
        let Some(role) = self.roles.iter().find(|role| !role.replicas.is_empty()) else {
            return Vec::new();
        };
        let any_serves = role.replicas.iter().any(|replica| replica.is_serving);
        let chosen = role.replicas.iter().filter(|replica| replica.is_serving == any_serves);
        let port = role.target_port(port, Protocol::Udp);
        chosen.map(|replica| SocketAddrV4::new(replica.address, port)).collect()
    }
}

impl Role {
    /// The port of the replicas that a port of the name leads to.
    pub fn target_port(&self, port: u16, protocol: Protocol) -> u16 {
        PortMapping::apply(&self.mappings, port, protocol)
    }
}
