//! The listings, and the slot of each name in them. Slot N is the Nth address after the gateway's.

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
pub struct Directory {
    listings: BTreeMap<ServiceName, GatewayEntry>,
    /// By name in lower case, since DNS knows no other difference.
    slots: BTreeMap<String, u8>,
    /// The longest free first. A client may remember an address long after its name has gone.
    freed: Vec<u8>,
}

impl Stored for Directory {
    const FORMAT: u32 = 1;
}

fn key(name: &ShortName) -> String {
    name.as_str().to_ascii_lowercase()
}

impl Directory {
    pub fn with(
        &self,
        service: ServiceName,
        listing: Option<GatewayEntry>,
    ) -> Result<Self, Failure> {
        let mut next = self.clone();
        let group = service.group.clone();
        match listing {
            Some(listing) => next.listings.insert(service, listing),
            None => next.listings.remove(&service),
        };
        let names = next.names();
        next.freed
            .extend(next.slots.extract_if(.., |name, _| !names.contains(name)).map(|it| it.1));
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
    pub fn is_sound(&self) -> bool {
        let mut unseen: BTreeSet<_> = (1..=MAX_NAMES).collect();
        self.slots.keys().eq(&self.names())
            && self.slots.values().chain(&self.freed).all(|slot| unseen.remove(slot))
    }

    pub fn services(&self) -> usize {
        self.listings.len()
    }

    pub fn slots(&self) -> &BTreeMap<String, u8> {
        &self.slots
    }

    pub fn alias(&self) -> Option<&Group> {
        self.listings.values().find_map(|listing| listing.alias.as_ref())
    }

    pub fn bare_names(&self) -> impl Iterator<Item = String> {
        self.listings.iter().filter(|(_, it)| it.is_bare).map(|(service, _)| key(&service.service))
    }

    /// The names that lead straight to a container, and not to their slot.
    pub fn direct(&self) -> impl Iterator<Item = (String, Ipv4Addr)> {
        let listings = self.listings.iter();
        listings.filter_map(|(service, listing)| Some((key(&service.service), listing.address?)))
    }

    /// The service behind each slot and port. Among roles, `web` wins, and then the first by name.
    pub fn ports(&self) -> BTreeMap<(u8, u16), &ServiceName> {
        let mut listings: Vec<_> = self.listings.iter().collect();
        listings.sort_by_key(|(service, _)| service.role != Some(Role::default()));
        let mut ports = BTreeMap::new();
        for (service, listing) in listings {
            let Some(slot) = self.slots.get(&key(&service.service)) else { continue };
            for port in &listing.ports {
                ports.entry((*slot, *port)).or_insert(service);
            }
        }
        ports
    }

    fn names(&self) -> BTreeSet<String> {
        let listed = self.listings.values().flat_map(|listing| &listing.names);
        listed.chain(self.listings.keys().map(|service| &service.service)).map(key).collect()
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

    fn listing(names: impl IntoIterator<Item = u8>) -> Option<GatewayEntry> {
        let names = names.into_iter().map(|number| format!("n{number}").parse().unwrap()).collect();
        Some(GatewayEntry { names, ..GatewayEntry::default() })
    }

    fn set(directory: &Directory, service: &str, listing: Option<GatewayEntry>) -> Directory {
        let next = directory.with(format!("shop.{service}").parse().unwrap(), listing).unwrap();
        assert!(next.is_sound());
        next
    }

    #[test]
    fn a_freed_slot_is_used_last_and_the_longest_free_first() {
        let start = set(&Directory::default(), "n1", listing(1..=3));
        let freed = set(&set(&start, "n1", listing(1..=2)), "n1", listing([1]));
        let filled = set(&freed, "n4", listing(4..=MAX_NAMES));
        assert!(!filled.slots.values().any(|slot| [2, 3].contains(slot)));
        let full = set(&set(&filled, "x", listing([])), "y", listing([]));
        assert_eq!([full.slots["n1"], full.slots["x"], full.slots["y"]], [1, 3, 2]);

        let failure = full.with("shop.z".parse().unwrap(), listing([])).unwrap_err();
        assert_eq!(failure.message, "shop has 121 names, and room for 120");
    }

    #[test]
    fn a_name_keeps_its_slot_while_any_listing_has_it() {
        let both = set(&set(&Directory::default(), "a", listing([1])), "b", listing([1]));
        let one = set(&both, "a", None);
        assert_eq!(one.slots["n1"], both.slots["n1"]);
        assert!(set(&one, "b", None).slots.is_empty());
    }

    #[test]
    fn a_slot_that_is_shared_missing_or_outside_the_block_is_unsound() {
        let sound = set(&Directory::default(), "a", listing([1]));
        for slot in [Some(sound.slots["a"]), Some(0), Some(MAX_NAMES + 1), None] {
            let mut edited = sound.clone();
            edited.slots.remove("n1");
            edited.slots.extend(slot.map(|slot| ("n1".to_owned(), slot)));
            assert!(!edited.is_sound(), "{slot:?}");
        }
    }

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<Directory>(&[include_str!(
            "../../samples/listings.1.json"
        )]);
    }
}
