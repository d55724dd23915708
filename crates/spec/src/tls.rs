//! How a route is served over HTTPS. Hosts store this, as part of a template.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use crate::{Host, Secret};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    /// On the address of `proxy.listen`. Where there is none, [`Tls::default_port_on`] decides.
    pub port: Option<u16>,
    /// Whether plain HTTP is sent to HTTPS.
    pub redirect: bool,
    pub source: CertificateSource,
}

impl Tls {
    pub const PUBLIC_PORT: u16 = 443;
    pub const LOCAL_PORT: u16 = 8443;

    pub fn default_port_on(host: &Host) -> u16 {
        match host {
            Host::Local => Self::LOCAL_PORT,
            Host::Remote { .. } => Self::PUBLIC_PORT,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateSource {
    Acme(Acme),
    Own(Certificate),
}

/// The certificate authority that a host orders from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acme {
    pub directory: String,
    /// An email address.
    pub contact: Option<String>,
    /// PEM: what the directory's own certificate must lead to, in place of the public roots.
    pub root: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// In lower case.
    pub names: Vec<String>,
    pub starts: Timestamp,
    pub expires: Timestamp,
    /// PEM, the server's own certificate first.
    pub chain: String,
    /// PEM.
    pub key: Secret,
}

impl Certificate {
    /// For a TLS server. It gives no reason for a failure, since a parser's may quote the key.
    pub fn load(&self) -> Option<CertifiedKey> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes());
        let chain = chain.collect::<Result<_, _>>().ok()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes()).ok()?;
        CertifiedKey::from_der(chain, key, &crypto()).ok()
    }

    /// Whether it can serve an entry of `proxy.host`. Any will do for `*`.
    pub fn covers(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        let matches = |name: &String| {
            name == host || name.strip_prefix("*.").is_some_and(|it| Some(it) == parent)
        };
        host == "*" || self.names.iter().any(matches)
    }
}

/// The ciphers of all of cutover's TLS.
#[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
