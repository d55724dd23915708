//! Issues the certificates with which this host talks to other hosts and to etcd.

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
    pub listener: PeerListener,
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
    pub fn issue(config: &PeerConfig) -> Result<Self, Failure> {
        let credentials = |identity| {
            let certificate = issue(&config.authority, identity)?;
            Ok::<_, Failure>(Credentials { certificate, roots: config.roots.clone() })
        };
        let for_etcd = |authority| issue(authority, PeerIdentity::Etcd(config.address.ip()));
        let etcd = etcd_authority(config).map(for_etcd).transpose()?;
        let listener = PeerListener {
            port: config.address.port(),
            credentials: credentials(PeerIdentity::Proxy)?,
        };
        Ok(Self {
            outer: Tls::new(&listener.credentials, PeerIdentity::Proxy)?,
            inner: Tls::new(&credentials(PeerIdentity::Agent)?, PeerIdentity::Agent)?,
            listener,
            etcd,
            address: config.address,
            etcd_root: etcd_authority(config).map(|authority| authority.chain.clone()),
        })
    }

    pub fn are_valid_for(&self, config: &PeerConfig) -> bool {
        let Credentials { certificate, roots } = &self.listener.credentials;
        (self.address, roots) == (config.address, &config.roots)
            && self.etcd_root.as_ref() == etcd_authority(config).map(|authority| &authority.chain)
            && !is_due(certificate, Timestamp::now())
    }

    /// etcd reads its certificate for each connection. With the key in the same file, one rename renews both.
    pub fn save_for_etcd(&self, folder: &Path) -> io::Result<()> {
        let (Some(own), Some(root)) = (&self.etcd, &self.etcd_root) else { return Ok(()) };
        cutover_state::private_dir(folder)?;
        let texts = [format!("{}{}", own.chain, own.key.expose()), root.clone()];
        for (name, text) in OwnEtcd::FILES.into_iter().zip(texts) {
            let draft = folder.join("draft");
            let mut options = fs_err::OpenOptions::new();
            let mut file =
                options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs_err::rename(draft, folder.join(name))?;
        }
        Ok(())
    }
}
