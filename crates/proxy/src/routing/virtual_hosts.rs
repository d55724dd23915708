//! Matches a host name and a path against the services of one listener.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::prefix::PrefixMatch;
use super::{Service, prefix};

/// The services of one name, the longest prefix first.
type Services = Vec<Arc<Service>>;

#[derive(Default)]
pub struct VirtualHosts {
    exact: HashMap<String, Services>,
    /// Each key starts with its dot.
    suffixes: HashMap<String, Services>,
    any: Services,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RouteMiss {
    Unrouted,
    /// Apps might read the path as one of another service's.
    AmbiguousPath,
}

impl VirtualHosts {
    pub fn insert(&mut self, host: &str, service: &Arc<Service>) {
        let services = match host.strip_prefix('*') {
            Some("") => &mut self.any,
            Some(suffix) => self.suffixes.entry(suffix.to_owned()).or_default(),
            None => self.exact.entry(host.to_owned()).or_default(),
        };
        services.push(service.clone());
        services.sort_by_key(|service| Reverse(service.prefix().len()));
    }

    /// The most exact name that has a service for the path wins, and there the longest prefix.
    pub fn find(&self, name: &str, path: &str) -> Result<&Service, RouteMiss> {
        let exact = self.exact.get(name);
        if let Some([only]) = exact.map(Vec::as_slice)
            && only.prefix().is_empty()
        {
            return Ok(only);
        }
        for service in exact.into_iter().chain(self.wildcards(name)).flatten() {
            let Some(rules) = service.rules.as_ref().filter(|rules| !rules.config.path.is_empty())
            else {
                return Ok(service);
            };
            match prefix::classify(&rules.config.path, path, rules.config.logins.is_some()) {
                PrefixMatch::Inside => return Ok(service),
                PrefixMatch::Ambiguous => return Err(RouteMiss::AmbiguousPath),
                PrefixMatch::Outside => {}
            }
        }
        Err(RouteMiss::Unrouted)
    }

    /// The services of the most exact name, whatever their paths.
    pub fn services_of_host(&self, name: &str) -> &[Arc<Service>] {
        self.exact.get(name).or_else(|| self.wildcards(name).next()).map_or(&[], Vec::as_slice)
    }

    /// The longest suffix first.
    fn wildcards(&self, name: &str) -> impl Iterator<Item = &Services> {
        let dots = name.match_indices('.').filter(|_| !self.suffixes.is_empty());
        dots.filter_map(|(dot, _)| self.suffixes.get(&name[dot..])).chain([&self.any])
    }
}
