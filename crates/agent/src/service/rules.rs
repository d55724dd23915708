//! The rules of a service's route, with hashes in place of its passwords.

use std::sync::LazyLock;

use cutover_protocol::rules::{BasicAuthHashes, Rules};
use cutover_spec::Proxy;

use super::ledger::Release;
use super::maintenance;
use super::picture::Picture;

/// It lasts as long as the agent, or every pass would find the route changed.
static SALT: LazyLock<[u8; 32]> = LazyLock::new(|| std::array::from_fn(|_| fastrand::u8(..)));

/// What the file alone decides.
pub fn declared(proxy: &Proxy) -> Rules {
    let rules = &proxy.rules;
    Rules {
        path: rules.path.clone(),
        strips_path: rules.strips_path,
        canonical_host: rules.canonical_host.clone(),
        logins: (!rules.passwords.is_empty())
            .then(|| BasicAuthHashes::new(*SALT, rules.passwords.iter())),
        compresses: rules.compresses,
        is_sticky: rules.is_sticky,
        assets: Vec::new(),
        pages: rules.pages.clone(),
        maintenance_page: None,
    }
}

impl Picture {
    pub fn rules(&self, serving: &Release) -> Option<Rules> {
        let proxy = serving.template.proxy.as_ref()?;
        let page = |maintenance| maintenance::page(maintenance, &proxy.rules.pages);
        Some(Rules {
            assets: self.asset_sets(serving),
            maintenance_page: self.ledger.maintenance.as_ref().map(page),
            ..declared(proxy)
        })
    }
}
