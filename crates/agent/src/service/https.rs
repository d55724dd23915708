//! A service's certificates, as its route and its user see them.

use std::time::Duration;

use cutover_protocol::Progress;
use cutover_protocol::proxy::{Https, Route};
use cutover_protocol::report::{CertificateState, CertificateStatus};
use cutover_runtime::ProgressSink;
use cutover_spec::{CertificateSource, Tls};

use super::Service;
use super::picture::Picture;

/// How long a command waits to tell how a first order went. The order goes on without it.
const FIRST_ORDER: Duration = Duration::from_secs(30);

/// Without what ACME has yet to add.
pub fn bare(tls: &Tls) -> Https {
    let (certificates, acme) = match &tls.source {
        CertificateSource::Own(certificate) => (vec![certificate.clone()], None),
        CertificateSource::Acme(acme) => (Vec::new(), Some(acme.clone())),
    };
    let port = tls.port.unwrap_or(Tls::PUBLIC_PORT);
    Https {
        port,
        redirect: tls.redirect,
        certificates,
        temporary: Default::default(),
        acme,
        thumbprint: None,
        thumbprints: Default::default(),
    }
}

impl Service {
    /// Has the loop see whether the route needs other certificates.
    pub fn review_route(&self) {
        self.amend(|_| ());
    }

    /// The route as the proxy should have it, certificates included.
    pub(super) fn wanted_route(&self, picture: &Picture) -> Option<Route> {
        picture.plan(self.now()).1.map(|route| self.around.certificates.add_certificates(route))
    }

    pub(super) fn certificates(&self, picture: &Picture) -> Vec<CertificateStatus> {
        let route = picture.sent_route.clone().unwrap_or_else(|| self.wanted_route(picture));
        route.map(|route| self.around.certificates.status(&route)).unwrap_or_default()
    }

    pub async fn tell_certificates(&self, report: ProgressSink<'_>) {
        let is_awaited =
            |it: &CertificateStatus| it.state == CertificateState::Missing && it.failure.is_none();
        let is_settled = |picture: &Picture| !self.certificates(picture).iter().any(is_awaited);
        if !is_settled(&self.look()) {
            self.until(FIRST_ORDER, |picture| is_settled(picture).then_some(())).await;
        }
        let statuses = self.certificates(&self.look());
        statuses.into_iter().map(Progress::Certificate).for_each(report);
    }
}
