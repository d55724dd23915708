//! Decides how a name is served until its certificate has been issued.

use cutover_protocol::proxy::Route;
use cutover_spec::Certificate;

/// Whether `route` serves the name over plain HTTP and has no certificate for it. To send its clients
/// to a self-signed certificate would take such a name down.
pub fn is_served_in_clear(route: &Route, name: &str) -> bool {
    let matches = |host: &String| match host.strip_prefix('*') {
        Some(suffix) => name.ends_with(suffix),
        None => host == name,
    };
    let is_secure = route.https.as_ref().is_some_and(|https| https.temporary.contains(name))
        || certificate_in(route, name).is_some();
    route.hosts.iter().any(matches) && !is_secure
}

/// The one that `route` serves the name with. After a change from the user's own certificate to ACME,
/// clients still trust it.
pub fn certificate_in<'a>(route: &'a Route, name: &str) -> Option<&'a Certificate> {
    route.https.as_ref()?.certificates.iter().find(|certificate| certificate.covers(name))
}
