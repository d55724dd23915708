//! The certificates of one listener, by the name that a client asks for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cutover_spec::Certificate;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// By entry of a route's `hosts`.
pub type Wanted = BTreeMap<String, Certificate>;

#[derive(Debug)]
pub struct Certificates(BTreeMap<String, Arc<CertifiedKey>>);

impl Certificates {
    /// Leaves out one that cannot be used, which must not take the others with it.
    pub fn load(wanted: &Wanted) -> Self {
        let mut parsed = HashMap::new();
        let mut by_host = BTreeMap::new();
        for (host, certificate) in wanted {
            match parsed
                .entry(&certificate.chain)
                .or_insert_with(|| certificate.load().ok().map(Arc::new))
            {
                Some(key) => drop(by_host.insert(host.clone(), key.clone())),
                None => tracing::error!("the certificate of {host} cannot be used"),
            }
        }
        Self(by_host)
    }

    /// The most exact match wins, as among routes. `name` is in lower case.
    pub fn find(&self, name: &str) -> Option<&Arc<CertifiedKey>> {
        let wildcard = |(dot, _)| self.0.get(&format!("*{}", &name[dot..]));
        let longest_suffix = || name.match_indices('.').find_map(wildcard);
        self.0.get(name).or_else(longest_suffix).or_else(|| self.0.get("*"))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name() {
            Some(name) => self.find(name.trim_end_matches('.')).cloned(),
            // Balancers in front often name nothing. `*` sorts first.
            None => self.0.values().next().cloned(),
        }
    }
}
