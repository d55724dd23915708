//! A route's rules, in the form that requests need.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use cutover_protocol::proxy::Route;
use cutover_protocol::rules;
use cutover_state::ProxyDir;
use hyper::StatusCode;

pub struct Rules {
    pub given: rules::Rules,
    /// The folder of the service's sets of assets.
    pub asset_store: PathBuf,
    /// A browser sends a host's cookies to all of its ports, where other services may be.
    pub sticky_cookie: String,
    pub maintenance_page: Option<Bytes>,
    pages: Vec<(StatusCode, Bytes)>,
}

impl Rules {
    /// None for a route that has none, so that its requests pay for none.
    pub fn of(route: &Route, home: &ProxyDir) -> Option<Arc<Self>> {
        let given = Some(&route.rules).filter(|it| **it != rules::Rules::default())?;
        let page = |(status, page): (&String, &String)| {
            Some((status.parse().ok()?, Bytes::from(page.clone())))
        };
        Some(Arc::new(Self {
            asset_store: home.assets(&route.service.to_string()),
            sticky_cookie: format!("cutover_sticky_{}", route.service),
            maintenance_page: given.maintenance_page.clone().map(Bytes::from),
            pages: given.pages.by_status.iter().filter_map(page).collect(),
            given: given.clone(),
        }))
    }

    pub fn page(&self, status: StatusCode) -> Option<Bytes> {
        self.pages.iter().find(|(it, _)| *it == status).map(|(_, page)| page.clone())
    }
}
