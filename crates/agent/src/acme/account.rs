//! Loads or creates the key by which certificate authorities know this host.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use cutover_protocol::{Code, Failure};
use cutover_spec::Secret;
use cutover_state::store::{self, Stored};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
use serde::{Deserialize, Serialize};

use crate::disk::Disk;

#[derive(Serialize, Deserialize)]
struct SavedKey {
    /// In base64url.
    pkcs8: Secret,
}

impl Stored for SavedKey {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct AccountKey {
    pub pkcs8: Vec<u8>,
    /// Known before any authority is asked, so that a route answers challenges from its start.
    pub thumbprint: String,
}

impl AccountKey {
    /// Nothing but an order in progress depends on the key, so a damaged one is replaced.
    pub fn load_or_create(folder: &Path, disk: &Disk) -> Result<Self, Failure> {
        let path = folder.join("account.json");
        let saved = store::read_or_set_aside::<SavedKey>(&path, |why| tracing::error!("{why}"))?;
        let pkcs8 = saved.and_then(|saved| BASE64.decode(saved.pkcs8.expose()).ok());
        if let Some(key) = pkcs8.and_then(Self::from_pkcs8) {
            return Ok(key);
        }
        if path.exists() {
            tracing::error!("{} holds no key, and is made anew", path.display());
        }
        let made = EcdsaKeyPair::generate_pkcs8(&P256, &SystemRandom::new()).ok();
        let key = made.and_then(|pkcs8| Self::from_pkcs8(pkcs8.as_ref().to_vec()));
        let key = key.ok_or_else(|| Failure::new(Code::Internal, "failed to make a key"))?;
        let (folder, saved) =
            (folder.to_owned(), SavedKey { pkcs8: Secret::new(BASE64.encode(&key.pkcs8)) });
        drop(disk.run(move || {
            let written =
                cutover_state::private_dir(&folder).and_then(|()| store::write(&path, &saved));
            written.inspect_err(|error| tracing::error!("failed to save the ACME account: {error}"))
        }));
        Ok(key)
    }

    /// The thumbprint is that of RFC 7638.
    fn from_pkcs8(pkcs8: Vec<u8>) -> Option<Self> {
        let pair = EcdsaKeyPair::from_pkcs8(&P256, &pkcs8, &SystemRandom::new()).ok()?;
        let (x, y) = pair.public_key().as_ref().get(1..)?.split_at_checked(32)?;
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        let jwk = format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#);
        Some(Self { pkcs8, thumbprint: BASE64.encode(digest(&SHA256, jwk.as_bytes())) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_opens() {
        cutover_testkit::stored::assert_formats::<SavedKey>(&[include_str!(
            "../../samples/account.1.json"
        )]);
    }

    #[tokio::test]
    async fn a_stored_key_keeps_its_thumbprint_and_a_damaged_one_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let thumbprint = |text: &str| {
            std::fs::write(folder.path().join("account.json"), text).unwrap();
            AccountKey::load_or_create(folder.path(), &Disk::start()).unwrap().thumbprint
        };
        let stored = thumbprint(include_str!("../../samples/account.1.json"));
        assert_eq!(stored, "Tg2vBJ5dLMs8j85WM9YrBPmrhbVt2jzM0h9d5U3VbMw");
        assert_ne!(thumbprint("{"), stored);
        assert!(folder.path().join("account.damaged").exists());
    }
}
