//! Assigns each internal name a slot. Slot N is the Nth address after the gateway's own.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::gateway::{self, GatewayEntry, MEMBERS_ONLY_OFFSET};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, MemberNames, NetworkName, Role, ServiceName, ShortName};
use cutover_state::store::Stored;
use serde::{Deserialize, Serialize};

/// How many addresses after its own a gateway gives to names.
pub const MAX_NAMES: u8 = MEMBERS_ONLY_OFFSET - 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameTable {
    #[serde(rename = "listings")]
    entries: BTreeMap<ServiceName, GatewayEntry>,
    /// Keyed by name in lower case, since DNS ignores case.
    slots: BTreeMap<String, u8>,
    /// The oldest first. They are reused last, since a client may have cached the old name.
    freed: Vec<u8>,
    /// The slots and TCP ports that have had a client, the least recently used first. They are opened
    /// again after a restart, so that the kernel resets the connections that were lost with it.
    #[serde(default)]
    pub used_ports: Vec<(u8, u16)>,
    /// The boot in which the entries' addresses were given out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    boot_id: Option<String>,
}

impl Stored for NameTable {
    const FORMAT: u32 = 2;
}

fn key(name: &ShortName) -> String {
    name.as_str().to_ascii_lowercase()
}

/// An accessory lists the ports that are known of it, and those are not HTTP.
pub fn http_ports<'a>(
    service: &'a ServiceName,
    entry: &'a GatewayEntry,
) -> impl Iterator<Item = u16> {
    entry.ports.iter().copied().filter(move |_| !service.is_accessory())
}

impl NameTable {
    pub fn with(&self, service: ServiceName, entry: Option<GatewayEntry>) -> Result<Self, Failure> {
        let mut next = self.clone();
        let group = service.group.clone();
        match entry {
            Some(entry) => next.entries.insert(service, entry),
            None => next.entries.remove(&service),
        };
        let names = next.names();
        for (_, slot) in next.slots.extract_if(.., |name, _| !names.contains(name)) {
            next.freed.push(slot);
            next.used_ports.retain(|(used, _)| *used != slot);
        }
        for name in &names {
            if !next.slots.contains_key(name) {
                let slot = next.take_slot().ok_or_else(|| {
                    let count = names.len();
                    let message = format!("{group} has {count} names, and room for {MAX_NAMES}");
                    Failure::new(Code::Usage, message).hint("move some members to another group")
                })?;
                next.slots.insert(name.clone(), slot);
            }
        }
        Ok(next)
    }

    /// Drops the containers' addresses of another boot, since each may now be another container's.
    pub fn in_boot(mut self, boot_id: Option<String>) -> Self {
        if self.boot_id != boot_id {
            for entry in self.entries.values_mut() {
                entry.address = None;
                entry.replicas.clear();
            }
        }
        Self { boot_id, ..self }
    }

    /// Whether [`Self::with`] could have made it.
    pub fn is_valid(&self) -> bool {
        let mut unseen: BTreeSet<_> = (1..=MAX_NAMES).collect();
        self.slots.keys().eq(&self.names())
            && self.slots.values().chain(&self.freed).all(|slot| unseen.remove(slot))
    }

    pub fn service_count(&self, network: &NetworkName) -> usize {
        self.slots.keys().map(|name| self.roles(name, network).len()).sum()
    }

    pub fn is_internal(&self, network: &NetworkName) -> bool {
        gateway::is_internal(&self.entries, network)
    }

    pub fn slots(&self) -> &BTreeMap<String, u8> {
        &self.slots
    }

    pub fn alias(&self) -> Option<&Group> {
        self.entries.values().find_map(|entry| entry.alias.as_ref())
    }

    /// The aliases and networks of a name: as its own services have them, or else as another's group
    /// file does.
    pub fn declared(&self, name: &str) -> MemberNames {
        let own = self.entries.iter().filter(|(service, _)| key(&service.service) == name);
        let own = own.map(|(service, entry)| MemberNames {
            hides_bare_name: !entry.is_bare,
            ..entry.member(&service.service)
        });
        let mut others = self.entries.values().flat_map(|entry| &entry.members);
        own.reduce(MemberNames::union)
            .or_else(|| {
                others.find(|(other, _)| key(other) == name).map(|(_, names)| names.clone())
            })
            .unwrap_or_default()
    }

    /// The services of a name that are on a network: `web` first, and the others by name.
    pub fn roles(&self, name: &str, network: &NetworkName) -> Vec<(&ServiceName, &GatewayEntry)> {
        let mut roles: Vec<_> = self.entries.iter().collect();
        roles.retain(|(service, entry)| {
            key(&service.service) == name && entry.member(&service.service).is_on(network)
        });
        roles.sort_by_key(|(service, _)| service.role != Some(Role::default()));
        roles
    }

    /// The service behind each slot and port that speaks HTTP.
    pub fn http_services(&self, network: &NetworkName) -> BTreeMap<(u8, u16), &ServiceName> {
        let mut services = BTreeMap::new();
        for (name, slot) in &self.slots {
            for (service, entry) in self.roles(name, network) {
                for port in http_ports(service, entry) {
                    services.entry((*slot, port)).or_insert(service);
                }
            }
        }
        services
    }

    fn names(&self) -> BTreeSet<String> {
        let listed = self.entries.values().flat_map(|entry| &entry.names);
        listed.chain(self.entries.keys().map(|service| &service.service)).map(key).collect()
    }

    fn take_slot(&mut self) -> Option<u8> {
        let is_new = |slot: &u8| !self.slots.values().chain(&self.freed).any(|used| used == slot);
        (1..=MAX_NAMES)
            .find(is_new)
            .or_else(|| (!self.freed.is_empty()).then(|| self.freed.remove(0)))
    }
}

#[cfg(test)]
mod tests {
    use cutover_protocol::gateway::ReplicaAddress;

    use super::*;

    fn entry(names: impl IntoIterator<Item = u8>) -> Option<GatewayEntry> {
        let names = names.into_iter().map(|number| format!("n{number}").parse().unwrap()).collect();
        Some(GatewayEntry { names, ..GatewayEntry::default() })
    }

    fn set(table: &NameTable, service: &str, entry: Option<GatewayEntry>) -> NameTable {
        let next = table.with(format!("shop.{service}").parse().unwrap(), entry).unwrap();
        assert!(next.is_valid());
        next
    }

    #[test]
    fn a_freed_slot_is_used_last_and_the_longest_free_first() {
        let start = set(&NameTable::default(), "n1", entry(1..=3));
        let freed = set(&set(&start, "n1", entry(1..=2)), "n1", entry([1]));
        let filled = set(&freed, "n4", entry(4..=MAX_NAMES));
        assert!(!filled.slots.values().any(|slot| [2, 3].contains(slot)));
        let full = set(&set(&filled, "x", entry([])), "y", entry([]));
        assert_eq!([full.slots["n1"], full.slots["x"], full.slots["y"]], [1, 3, 2]);

        let failure = full.with("shop.z".parse().unwrap(), entry([])).unwrap_err();
        assert_eq!(failure.message, "shop has 121 names, and room for 120");
    }

    #[test]
    fn a_name_keeps_its_slot_while_any_listing_has_it() {
        let both = set(&set(&NameTable::default(), "a", entry([1])), "b", entry([1]));
        let one = set(&both, "a", None);
        assert_eq!(one.slots["n1"], both.slots["n1"]);
        assert!(set(&one, "b", None).slots.is_empty());
    }

    #[test]
    fn a_slot_that_is_shared_missing_or_outside_the_block_is_unsound() {
        let sound = set(&NameTable::default(), "a", entry([1]));
        for slot in [Some(sound.slots["a"]), Some(0), Some(MAX_NAMES + 1), None] {
            let mut edited = sound.clone();
            edited.slots.remove("n1");
            edited.slots.extend(slot.map(|slot| ("n1".to_owned(), slot)));
            assert!(!edited.is_valid(), "{slot:?}");
        }
    }

    #[test]
    fn a_reboot_keeps_the_names_and_drops_the_containers_addresses() {
        let boot = |id: &str| Some(id.to_owned());
        let address = std::net::Ipv4Addr::new(10, 208, 6, 6);
        let replicas = vec![ReplicaAddress { address, is_serving: true, stable_index: None }];
        let running = GatewayEntry { address: Some(address), replicas, ..GatewayEntry::default() };
        let saved = set(&NameTable::default().in_boot(boot("first")), "db", Some(running));
        assert_eq!(saved.clone().in_boot(boot("first")), saved);

        let expected = set(&NameTable::default().in_boot(boot("second")), "db", entry([]));
        assert_eq!(saved.in_boot(boot("second")), expected);
    }

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<NameTable>(&[
            include_str!("../../samples/listings.1.json"),
            include_str!("../../samples/listings.2.json"),
        ]);
    }
}
