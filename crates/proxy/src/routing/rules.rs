//! Prepares a route's rules for use by requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use cutover_protocol::proxy::Route;
use cutover_protocol::rules;
use cutover_state::ProxyDir;
use hyper::StatusCode;

pub struct Rules {
    pub config: rules::Rules,
    /// The folder of the service's sets of assets.
    pub asset_store: PathBuf,
    /// A browser sends a host's cookies to all of its ports, where other services may be.
    pub sticky_cookie: String,
    pub maintenance_page: Option<Bytes>,
    pub error_pages: BTreeMap<StatusCode, Bytes>,
}

impl Rules {
    /// Returns `None` for a route without rules, so that its requests skip them at no cost.
    pub fn of(route: &Route, dir: &ProxyDir) -> Option<Arc<Self>> {
        let config = &route.rules;
        if *config == rules::Rules::default() {
            return None;
        }
        let page = |(status, page): (&String, &String)| {
            Some((status.parse().ok()?, Bytes::from(page.clone())))
        };
        Some(Arc::new(Self {
            asset_store: dir.assets(&route.service.to_string()),
            sticky_cookie: format!("cutover_sticky_{}", route.service),
            maintenance_page: config.maintenance_page.clone().map(Bytes::from),
            error_pages: config.pages.by_status.iter().filter_map(page).collect(),
            config: config.clone(),
        }))
    }
}
