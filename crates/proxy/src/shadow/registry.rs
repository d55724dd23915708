//! Holds each service's kept requests and shadow session, across changes of its route.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwapOption;
use cutover_plan::analysis::shadow::RoundReport;
use cutover_protocol::Failure;
use cutover_protocol::proxy::{Route, ShadowRound};
use cutover_spec::ServiceName;

use super::Recorder;
use super::kept::KeptRequests;
use super::session::SessionHandle;

#[derive(Default)]
pub struct Shadows(BTreeMap<ServiceName, Arc<ServiceShadow>>);

#[derive(Default)]
pub struct ServiceShadow {
    pub(super) kept: Mutex<KeptRequests>,
    pub(super) session: ArcSwapOption<SessionHandle>,
}

impl Shadows {
    /// A service needs no route for this: in its first deploy it has none yet.
    pub fn of(&mut self, service: &ServiceName) -> Arc<ServiceShadow> {
        self.0.entry(service.clone()).or_default().clone()
    }

    /// Forgets what was kept, if the route no longer asks for that.
    pub fn recorder(&mut self, route: &Route) -> Option<Recorder> {
        let Some(settings) = route.shadow.as_ref().filter(|settings| settings.copies_traffic)
        else {
            if let Some(shadow) = self.0.get(&route.service) {
                *shadow.kept() = KeptRequests::default();
            }
            return None;
        };
        Some(Recorder { shadow: self.of(&route.service), excluded: settings.excluded.clone() })
    }

    pub fn remove(&mut self, service: &ServiceName) {
        self.0.remove(service);
    }
}

impl ServiceShadow {
    fn kept(&self) -> MutexGuard<'_, KeptRequests> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a session with the first round, and ends it with one that has no new replicas.
    pub async fn run_round(&self, round: ShadowRound) -> Result<RoundReport, Failure> {
        if round.new.is_empty() {
            self.session.store(None);
            return Ok(RoundReport::default());
        }
        let running = self.session.load_full().filter(|session| session.continues_with(&round));
        let session = match running {
            Some(session) => session,
            None => {
                let kept = self.kept().all();
                let session = Arc::new(SessionHandle::start(&round, kept)?);
                self.session.store(Some(session.clone()));
                session
            }
        };
        Ok(session.run_round(round).await)
    }
}
