//! Builds a route's rules: its path, hashed passwords, assets and maintenance page.

use std::sync::LazyLock;

use cutover_protocol::rules::{AssetSet, BasicAuthHashes, Rules};
use cutover_protocol::status::Maintenance;
use cutover_spec::{ErrorPages, Proxy};

use crate::state::{Release, ServiceState};

/// It lasts as long as the agent, or every pass would find the route changed.
static SALT: LazyLock<[u8; 32]> = LazyLock::new(|| std::array::from_fn(|_| fastrand::u8(..)));
const PAGE: &str = include_str!("maintenance.html");
const MESSAGE: &str = "This site is down for maintenance. Please try again soon.";

fn maintenance_page(maintenance: &Maintenance, pages: &ErrorPages) -> String {
    let message = (maintenance.message.as_deref().unwrap_or(MESSAGE))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;");
    pages.maintenance.as_deref().unwrap_or(PAGE).replace("{{message}}", &message)
}

/// The rules that the file alone decides.
pub fn declared(Proxy { rules, .. }: &Proxy) -> Rules {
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

pub fn current(state: &ServiceState, serving: &Release, proxy: &Proxy) -> Rules {
    let page = |maintenance| maintenance_page(maintenance, &proxy.rules.pages);
    let maintenance_page = state.record.maintenance.as_ref().map(page);
    Rules { assets: asset_sets(state, serving), maintenance_page, ..declared(proxy) }
}

/// The serving revision's assets come first. Where it has none, its app serves the files, and older
/// ones must not hide them.
fn asset_sets(state: &ServiceState, serving: &Release) -> Vec<AssetSet> {
    let pending = state.rollout.active().ok().map(|pending| &pending.release);
    let held = state.record.hold.as_ref().map(|hold| &hold.release);
    let in_use = [Some(serving), state.record.current(), pending, held].into_iter().flatten();
    let stored = serving.assets.iter().flat_map(|_| state.record.asset_sets());
    let mut sets = Vec::new();
    for set in in_use.filter_map(|release| release.assets.as_ref()).chain(stored) {
        if !sets.contains(set) {
            sets.push(set.clone());
        }
    }
    sets
}
