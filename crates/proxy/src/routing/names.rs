//! From a host name and a path to one of a listener's services.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use super::Service;
use super::prefix::{self, Fit};

/// The services of one name, the longest prefix first.
type Sharers = Vec<Arc<Service>>;

#[derive(Default)]
pub struct Names {
    exact: HashMap<String, Sharers>,
    /// Each key starts with its dot.
    suffixes: HashMap<String, Sharers>,
    any: Sharers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    Unrouted,
    /// Apps might read the path as one of another service's.
    UnclearPath,
}

impl Names {
    pub fn insert(&mut self, host: &str, service: &Arc<Service>) {
        let sharers = match host.strip_prefix('*') {
            Some("") => &mut self.any,
            Some(suffix) => self.suffixes.entry(suffix.to_owned()).or_default(),
            None => self.exact.entry(host.to_owned()).or_default(),
        };
        sharers.push(service.clone());
        sharers.sort_by_key(|service| Reverse(service.prefix().len()));
    }

    /// The most exact name that has a service for the path wins, and there the longest prefix.
    pub fn find(&self, name: &str, path: &str) -> Result<&Service, Miss> {
        let exact = self.exact.get(name);
        if let Some([only]) = exact.map(Vec::as_slice)
            && only.prefix().is_empty()
        {
            return Ok(only);
        }
        for service in exact.into_iter().chain(self.wildcards(name)).flatten() {
            let Some(rules) = service.rules.as_ref().filter(|it| !it.given.path.is_empty()) else {
                return Ok(service);
            };
            match prefix::fit(&rules.given.path, path, rules.given.logins.is_some()) {
                Fit::Inside => return Ok(service),
                Fit::Unclear => return Err(Miss::UnclearPath),
                Fit::Outside => {}
            }
        }
        Err(Miss::Unrouted)
    }

    /// The services of the most exact name, whatever their paths.
    pub fn sharing(&self, name: &str) -> &[Arc<Service>] {
        self.exact.get(name).or_else(|| self.wildcards(name).next()).map_or(&[], Vec::as_slice)
    }

    /// The longest suffix first.
    fn wildcards(&self, name: &str) -> impl Iterator<Item = &Sharers> {
        let dots = name.match_indices('.').filter(|_| !self.suffixes.is_empty());
        dots.filter_map(|(dot, _)| self.suffixes.get(&name[dot..])).chain([&self.any])
    }
}
