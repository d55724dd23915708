//! Which listeners speak TLS, and with what. The control thread writes it, and the workers read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use cutover_protocol::proxy::Route;
use cutover_spec::Listen;
use rustls::ServerConfig;
use rustls::crypto::ring;
use tokio_rustls::TlsAcceptor;

use super::certificates::{Certificates, Wanted};

/// For ALPN, the preferred one first. A client that offers only others is refused.
const PROTOCOLS: &[&[u8]] = &[b"h2", b"http/1.1", b"http/1.0"];

#[derive(Default)]
pub struct Front(ArcSwap<BTreeMap<Listen, Arc<Terminal>>>);

struct Terminal {
    wanted: Wanted,
    certificates: Arc<Certificates>,
    acceptor: TlsAcceptor,
}

impl Front {
    /// A listener whose certificates are the same keeps its sessions. Open connections go on with
    /// what they began with.
    pub fn update<'a>(&self, routes: impl Iterator<Item = &'a Route>) {
        let old = self.0.load();
        let mut new = BTreeMap::new();
        for (listen, wanted) in wanted_by_listener(routes) {
            let kept = old.get(&listen).filter(|terminal| terminal.wanted == wanted).cloned();
            match kept.map_or_else(|| Terminal::new(wanted).map(Arc::new), Ok) {
                Ok(terminal) => drop(new.insert(listen, terminal)),
                Err(error) => tracing::error!("failed to set up TLS on {listen}: {error}"),
            }
        }
        self.0.store(Arc::new(new));
    }

    /// None for a plain listener.
    pub(super) fn acceptor(&self, listen: Listen) -> Option<TlsAcceptor> {
        self.0.load().get(&listen).map(|terminal| terminal.acceptor.clone())
    }

    /// `name` is in lower case, with no port.
    pub fn has_certificate(&self, listen: Listen, name: &str) -> bool {
        self.0.load().get(&listen).is_some_and(|it| it.certificates.find(name).is_some())
    }
}

impl Terminal {
    fn new(wanted: Wanted) -> Result<Self, rustls::Error> {
        let certificates = Arc::new(Certificates::load(&wanted));
        let mut config = ServerConfig::builder_with_provider(cutover_spec::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(certificates.clone());
        config.alpn_protocols = PROTOCOLS.iter().map(|protocol| protocol.to_vec()).collect();
        // With tickets, a session rests with its client, and not in a cache that all threads lock.
        config.ticketer = ring::Ticketer::new()?;
        Ok(Self { wanted, certificates, acceptor: Arc::new(config).into() })
    }
}

/// Where services share a name, it gets the certificate that lasts longest, and a temporary one only
/// if there is no other.
fn wanted_by_listener<'a>(routes: impl Iterator<Item = &'a Route>) -> BTreeMap<Listen, Wanted> {
    let mut all = BTreeMap::<_, Wanted>::new();
    let mut best_ranks = BTreeMap::new();
    for route in routes {
        let Some((listen, https)) = route.https_listen().zip(route.https.as_ref()) else {
            continue;
        };
        let wanted = all.entry(listen).or_default();
        for host in &route.hosts {
            let Some(certificate) = https.certificates.iter().find(|it| it.covers(host)) else {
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
