//! The certificates that a host issues to itself. They live in memory, but for that of etcd's member.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use cutover_net::{PeerIdentity, Tls, is_due, issue};
use cutover_protocol::Failure;
use cutover_protocol::peers::{Credentials, OwnEtcd, PeerConfig, PeerListener, Store};
use cutover_spec::Certificate;
use fs_err::os::unix::fs::OpenOptionsExt;
use jiff::Timestamp;

pub struct PeerCerts {
    pub station: PeerListener,
    /// For the way through another host's proxy, and then for its agent.
    pub outer: Tls,
    pub inner: Tls,
    /// For an etcd that cutover runs.
    pub etcd: Option<Certificate>,
    address: SocketAddr,
    etcd_root: Option<String>,
}

fn etcd_authority(config: &PeerConfig) -> Option<&Certificate> {
    match &config.cluster.as_ref()?.store {
        Store::Own(own) => Some(&own.authority),
        Store::Given(_) => None,
    }
}

impl PeerCerts {
    pub fn issue(config: &PeerConfig, etcd_folder: &Path) -> Result<Self, Failure> {
        let credentials = |bearer| {
            let certificate = issue(&config.authority, bearer)?;
            Ok::<_, Failure>(Credentials { certificate, roots: config.roots.clone() })
        };
        let mut etcd = None;
        if let Some(authority) = etcd_authority(config) {
            let own = etcd.insert(issue(authority, PeerIdentity::Etcd(config.address.ip()))?);
            // On a full disk the member goes on with the one that it has.
            if let Err(error) = save(etcd_folder, own, authority) {
                tracing::error!("failed to save the certificate for etcd: {error}");
            }
        }
        let station = PeerListener {
            port: config.address.port(),
            credentials: credentials(PeerIdentity::Proxy)?,
        };
        Ok(Self {
            outer: Tls::new(&station.credentials, PeerIdentity::Proxy)?,
            inner: Tls::new(&credentials(PeerIdentity::Agent)?, PeerIdentity::Agent)?,
            station,
            etcd,
            address: config.address,
            etcd_root: etcd_authority(config).map(|it| it.chain.clone()),
        })
    }

    pub fn suit(&self, config: &PeerConfig) -> bool {
        let Credentials { certificate, roots } = &self.station.credentials;
        (self.address, roots) == (config.address, &config.roots)
            && self.etcd_root.as_ref() == etcd_authority(config).map(|it| &it.chain)
            && !is_due(certificate, Timestamp::now())
    }
}

/// etcd reads its certificate for each connection. With the key in the same file, one rename renews both.
fn save(folder: &Path, own: &Certificate, authority: &Certificate) -> io::Result<()> {
    cutover_state::private_dir(folder)?;
    let texts = [format!("{}{}", own.chain, own.key.expose()), authority.chain.clone()];
    for (name, text) in OwnEtcd::FILES.into_iter().zip(texts) {
        let draft = folder.join("draft");
        let mut options = fs_err::OpenOptions::new();
        let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs_err::rename(draft, folder.join(name))?;
    }
    Ok(())
}
