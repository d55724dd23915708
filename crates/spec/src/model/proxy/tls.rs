//! Describes how a route is served over HTTPS, by ACME or with the user's certificate.

use serde::{Deserialize, Serialize};

use crate::{Certificate, Host};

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
    const LOCAL_PORT: u16 = 8443;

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
    /// The PEM of the authority that signed the directory's certificate, in place of the public
    /// roots.
    pub root: Option<String>,
}
