//! Selects a listener's certificate by the server name that a client asks for (SNI).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cutover_spec::Certificate;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// Keyed by the entries of a route's `hosts`.
pub type CertificatesByHost = BTreeMap<String, Certificate>;

#[derive(Debug)]
pub struct Certificates(BTreeMap<String, Arc<CertifiedKey>>);

impl Certificates {
    /// Skips a certificate that cannot be used, so that the others still work.
    pub fn load(wanted: &CertificatesByHost) -> Self {
        let mut parsed = HashMap::new();
        let mut by_host = BTreeMap::new();
        for (host, certificate) in wanted {
            let load = || certificate.load().ok().map(Arc::new);
            match parsed.entry(&certificate.chain).or_insert_with(load) {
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
            // Load balancers often send no server name. `*` sorts first.
            None => self.0.values().next().cloned(),
        }
    }
}
