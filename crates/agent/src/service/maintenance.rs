//! Putting a page in the app's place, while its replicas go on running.

use cutover_protocol::agent::SetMaintenance;
use cutover_protocol::report::Maintenance;
use cutover_protocol::{Code, Failure};
use cutover_spec::ErrorPages;
use jiff::Timestamp;

use super::Service;
use super::change::SWAP_TIMEOUT;
use crate::telemetry::events::EventKind;

const PAGE: &str = include_str!("maintenance.html");
const MESSAGE: &str = "This site is down for maintenance. Please try again soon.";

pub fn page(maintenance: &Maintenance, pages: &ErrorPages) -> String {
    let message = (maintenance.message.as_deref().unwrap_or(MESSAGE))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;");
    pages.maintenance.as_deref().unwrap_or(PAGE).replace("{{message}}", &message)
}

impl Service {
    pub async fn maintain(&self, call: SetMaintenance) -> Result<(), Failure> {
        let SetMaintenance { turn, user, is_on, message } = call;
        self.amend(|picture| {
            picture.check_turn(&turn)?;
            picture.ledger.current().ok_or_else(|| self.not_deployed())?;
            let before = picture.ledger.maintenance.as_ref();
            if before.map(|it| &it.message) == is_on.then_some(&message) {
                return Ok(());
            }
            let note = format!("maintenance {} by {user}", if is_on { "on" } else { "off" });
            let since = before.map_or_else(Timestamp::now, |it| it.since);
            let maintenance = is_on.then_some(Maintenance { since, user, message });
            picture.write(|ledger| ledger.maintenance = maintenance)?;
            self.events.note(EventKind::Change, None, note);
            Ok::<_, Failure>(())
        })?;
        self.route_is_sent().await
    }

    /// Waits until the proxy has the route as it should be now.
    pub(super) async fn route_is_sent(&self) -> Result<(), Failure> {
        let sent = self.until(SWAP_TIMEOUT, |picture| {
            let route = self.wanted_route(picture);
            (picture.sent_route.as_ref() == Some(&route)).then_some(())
        });
        sent.await.ok_or_else(|| {
            let silent = || Failure::new(Code::ProxyDown, "the proxy has not taken the route");
            self.look().obstacle().unwrap_or_else(silent)
        })
    }
}
