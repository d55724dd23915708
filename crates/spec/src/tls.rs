//! How a route is served over HTTPS. Hosts store this, as part of a template.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use serde::{Deserialize, Serialize};

use crate::{Certificate, Host, Proxy};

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

impl Proxy {
    /// Takes over the user's own certificate from the present release, if it serves these names too.
    /// A return to an old release must not bring back one that has since expired or been revoked.
    pub fn keep_certificate_of(&mut self, present: &Self) {
        if let (Some(tls), Some(present)) = (&mut self.tls, &present.tls)
            && let CertificateSource::Own(old) = &mut tls.source
            && let CertificateSource::Own(newer) = &present.source
            && self.hosts.iter().all(|host| newer.covers(host))
        {
            *old = newer.clone();
        }
    }
}

/// The ciphers of all of cutover's TLS.
#[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
