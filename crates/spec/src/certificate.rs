//! A certificate with its key.

use std::net::IpAddr;

use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate, parse_x509_certificate};

use crate::{Secret, crypto};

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

/// No parser's message is kept, since it may quote the key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("holds no certificate that can be read")]
    Chain,
    #[error("holds no private key that can be read")]
    Key,
    #[error("is a kind of key that is not supported")]
    KeyKind,
    #[error("is not the key of the first certificate")]
    Mismatch,
}

impl Certificate {
    /// From PEM. One text may hold both the chain and the key.
    pub fn read(chain: &str, key: Secret) -> Result<Self, Flaw> {
        let chain = only_certificates(chain).ok_or(Flaw::Chain)?;
        let first = CertificateDer::from_pem_slice(chain.as_bytes()).map_err(|_| Flaw::Chain)?;
        let (_, first) = parse_x509_certificate(&first).map_err(|_| Flaw::Chain)?;
        // 9999-12-31 stands for no end, and is beyond what a timestamp holds.
        let time = |it: ASN1Time| Timestamp::from_second(it.timestamp()).unwrap_or(Timestamp::MAX);
        let validity = first.validity();
        let (starts, expires) = (time(validity.not_before), time(validity.not_after));
        let certificate = Self { names: names(&first), starts, expires, chain, key };
        certificate.load()?;
        Ok(certificate)
    }

    /// For a TLS server.
    pub fn load(&self) -> Result<CertifiedKey, Flaw> {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes());
        let chain = chain.collect::<Result<_, _>>().map_err(|_| Flaw::Chain)?;
        let key = PrivateKeyDer::from_pem_slice(self.key.expose().as_bytes());
        CertifiedKey::from_der(chain, key.map_err(|_| Flaw::Key)?, &crypto()).map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => Flaw::Mismatch,
                rustls::Error::InvalidCertificate(_) => Flaw::Chain,
                _ => Flaw::KeyKind,
            }
        })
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

/// The certificates of a PEM text, without any key that is among them. None if there is none, or if
/// one is damaged.
pub(crate) fn only_certificates(text: &str) -> Option<String> {
    let mut blocks = Vec::new();
    for der in CertificateDer::pem_slice_iter(text.as_bytes()) {
        let der = der.ok()?;
        parse_x509_certificate(&der).ok()?;
        blocks.push(pem::Pem::new("CERTIFICATE", der.to_vec()));
    }
    (!blocks.is_empty()).then(|| pem::encode_many(&blocks))
}

/// Clients look only at the alternative names, never at the common name.
fn names(certificate: &X509Certificate) -> Vec<String> {
    let Ok(Some(extension)) = certificate.subject_alternative_name() else { return Vec::new() };
    let text = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            <[u8; 4]>::try_from(*bytes).ok().map(|bytes| IpAddr::from(bytes).to_string())
        }
        _ => None,
    };
    extension.value.general_names.iter().filter_map(text).collect()
}
