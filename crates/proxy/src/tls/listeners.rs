//! Builds the TLS configuration of each HTTPS listener from the routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use cutover_protocol::proxy::Route;
use cutover_spec::Listen;
use rustls::ServerConfig;
use rustls::crypto::ring;
use tokio_rustls::TlsAcceptor;

use super::certificates::{Certificates, CertificatesByHost};

/// For ALPN, the preferred one first. A client that offers only others is refused.
const PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1", b"http/1.0"];

#[derive(Default)]
pub struct TlsListeners(ArcSwap<BTreeMap<Listen, Arc<TlsListener>>>);

struct TlsListener {
    wanted: CertificatesByHost,
    certificates: Arc<Certificates>,
    acceptor: TlsAcceptor,
}

impl TlsListeners {
    /// A listener with unchanged certificates keeps its sessions. Open connections are unaffected.
    pub fn update<'a>(&self, routes: impl Iterator<Item = &'a Route>) {
        let old = self.0.load();
        let mut new = BTreeMap::new();
        for (listen, wanted) in wanted_by_listener(routes) {
            let kept = old.get(&listen).filter(|listener| listener.wanted == wanted).cloned();
            match kept.map_or_else(|| TlsListener::new(wanted).map(Arc::new), Ok) {
                Ok(listener) => drop(new.insert(listen, listener)),
                Err(error) => tracing::error!("failed to set up TLS on {listen}: {error}"),
            }
        }
        self.0.store(Arc::new(new));
    }

    /// None for a plain listener.
    pub fn acceptor(&self, listen: Listen) -> Option<TlsAcceptor> {
        self.0.load().get(&listen).map(|listener| listener.acceptor.clone())
    }

    /// `name` is in lower case, with no port.
    pub fn has_certificate(&self, listen: Listen, name: &str) -> bool {
        self.0.load().get(&listen).is_some_and(|tls| tls.certificates.find(name).is_some())
    }
}

impl TlsListener {
    fn new(wanted: CertificatesByHost) -> Result<Self, rustls::Error> {
        let certificates = Arc::new(Certificates::load(&wanted));
        let mut config = ServerConfig::builder_with_provider(cutover_spec::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates.clone());
        config.alpn_protocols = PROTOCOLS.iter().map(|protocol| protocol.to_vec()).collect();
        // With tickets, the client stores its session, and there is no cache that all threads lock.
        config.ticketer = ring::Ticketer::new()?;
        Ok(Self { wanted, certificates, acceptor: Arc::new(config).into() })
    }
}

/// Where services share a name, it gets the certificate that lasts longest, and a temporary one only
/// if there is no other.
fn wanted_by_listener<'a>(
    routes: impl Iterator<Item = &'a Route>,
) -> BTreeMap<Listen, CertificatesByHost> {
    let mut all = BTreeMap::<_, CertificatesByHost>::new();
    let mut best_ranks = BTreeMap::new();
    for route in routes {
        let Some((listen, https)) = route.https_listen().zip(route.https.as_ref()) else {
            continue;
        };
        let wanted = all.entry(listen).or_default();
        for host in &route.hosts {
            let Some(certificate) =
                https.certificates.iter().find(|certificate| certificate.covers(host))
            else {
                continue;
            };
            let rank = (!https.temporary.contains(host), certificate.expires);
            if best_ranks.get(&(listen, host)).is_none_or(|best| *best < rank) {
                best_ranks.insert((listen, host), rank);
                wanted.insert(host.clone(), certificate.clone());
            }
        }
    }
    all
}
