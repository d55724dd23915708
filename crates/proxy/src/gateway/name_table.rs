//! Assigns each internal name a slot. Slot N is the Nth address after the gateway's own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use cutover_protocol::gateway::GatewayEntry;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, Role, ServiceName, ShortName};
use cutover_state::store::Stored;
use serde::{Deserialize, Serialize};

/// How many addresses after its own a gateway may use.
pub const MAX_NAMES: u8 = 120;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameTable {
    #[serde(rename = "listings")]
    entries: BTreeMap<ServiceName, GatewayEntry>,
    /// Keyed by name in lower case, since DNS ignores case.
    slots: BTreeMap<String, u8>,
    /// The oldest first. They are reused last, since a client may have cached the old name.
    freed: Vec<u8>,
}

impl Stored for NameTable {
    const FORMAT: u32 = 1;
}

fn key(name: &ShortName) -> String {
    name.as_str().to_ascii_lowercase()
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

    /// Whether [`Self::with`] could have made it.
    pub fn is_valid(&self) -> bool {
        let mut unseen: BTreeSet<_> = (1..=MAX_NAMES).collect();
        self.slots.keys().eq(&self.names())
            && self.slots.values().chain(&self.freed).all(|slot| unseen.remove(slot))
    }

    pub fn service_count(&self) -> usize {
        self.entries.len()
    }

    pub fn slots(&self) -> &BTreeMap<String, u8> {
        &self.slots
    }

    pub fn alias(&self) -> Option<&Group> {
        self.entries.values().find_map(|entry| entry.alias.as_ref())
    }

    pub fn bare_names(&self) -> impl Iterator<Item = String> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.is_bare)
            .map(|(service, _)| key(&service.service))
    }

    /// The names that resolve to a container's own address, and not to their slot.
    pub fn direct_addresses(&self) -> impl Iterator<Item = (String, Ipv4Addr)> {
        let entries = self.entries.iter();
        entries.filter_map(|(service, entry)| Some((key(&service.service), entry.address?)))
    }

    /// The service behind each slot and port. Among roles, `web` wins, and then the first by name.
    pub fn ports(&self) -> BTreeMap<(u8, u16), &ServiceName> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(service, _)| service.role != Some(Role::default()));
        let mut ports = BTreeMap::new();
        for (service, entry) in entries {
            let Some(slot) = self.slots.get(&key(&service.service)) else { continue };
            for port in &entry.ports {
                ports.entry((*slot, *port)).or_insert(service);
            }
        }
        ports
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
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<NameTable>(&[include_str!(
            "../../samples/listings.1.json"
        )]);
    }
}
