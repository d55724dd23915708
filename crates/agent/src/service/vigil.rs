//! All checks of one run of a replica, and what comes of them.

use std::sync::{Arc, Mutex, PoisonError};

use cutover_plan::Condition;
use cutover_runtime::Address;
use cutover_spec::{ProbeSpec, Probes, ReplicaName, ReplicaSpec};
use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::Service;
use crate::probes::probe::{Probe, ProbeResult, Verdict};
use crate::telemetry::events::EventKind;

struct Vigil {
    service: Arc<Service>,
    replica: ReplicaName,
    address: Option<Address>,
    was_ready: bool,
    /// For each container. The replica is ready when all are.
    are_ready: Mutex<Vec<bool>>,
}

impl Vigil {
    fn tell(&self, at: usize, verdict: Verdict, reading: ProbeResult) {
        let mut are_ready = self.are_ready.lock().unwrap_or_else(PoisonError::into_inner);
        match verdict {
            Verdict::NotYet => {}
            Verdict::Unready => are_ready[at] = false,
            Verdict::Ready => {
                are_ready[at] = true;
                if are_ready.contains(&false) {
                    return;
                }
            }
        }
        self.service.heed(&self.replica, verdict, reading);
    }

    async fn attend(&self, at: usize, container: &ReplicaName, template: &ReplicaSpec) {
        let (runtime, service) = (&self.service.around.runtime, &self.service.name);
        let probe = |template| {
            Probe::new(runtime.clone(), service, container.clone(), self.address, template)
        };
        let of_watch = |watch: &ProbeSpec| {
            Probe::new(
                runtime.clone(),
                service,
                container.clone(),
                self.address,
                &Probe::template_for(watch, template),
            )
        };
        let Probes { liveness, startup, .. } = &template.app.health.probes;
        if let Some(probe) = startup.as_ref().filter(|_| !self.was_ready).and_then(of_watch) {
            let tell = |reading| self.tell(at, Verdict::NotYet, reading);
            while let Err(reading) = probe.until_it_passes(tell).await {
                self.end(container, template, "startup", reading).await;
            }
        }
        let readiness = async {
            match probe(template) {
                Some(probe) => {
                    probe.watch(self.was_ready, |it, read| self.tell(at, it, read)).await
                }
                None => {
                    let reading =
                        ProbeResult { asked: container.to_string(), answer: "running".into() };
                    self.tell(at, Verdict::Ready, reading);
                }
            }
        };
        let liveness = async {
            let Some(probe) = liveness.as_ref().and_then(of_watch) else { return };
            loop {
                self.end(container, template, "liveness", probe.until_it_fails().await).await;
            }
        };
        tokio::join!(readiness, liveness);
    }

    /// Its exit ends this vigil, and is then treated as any other.
    async fn end(
        &self,
        container: &ReplicaName,
        template: &ReplicaSpec,
        key: &str,
        last: ProbeResult,
    ) {
        let why = format!("its {key} check has failed, so it is stopped: {last}");
        let why = self.service.look().redactor().apply(why);
        self.service.update(&self.replica, |tracked| tracked.is_interrupted = true);
        self.service.events.note(EventKind::Unready, Some(container), why);
        if let Err(failure) = self.service.around.runtime.interrupt(container, template.stop).await
        {
            tracing::warn!("{failure}");
        }
    }
}

impl Service {
    /// None where no container has a check.
    pub(super) fn probe(
        self: &Arc<Self>,
        name: &ReplicaName,
        address: Option<Address>,
        template: &ReplicaSpec,
        was_ready: bool,
    ) -> Option<AbortOnDropHandle<()>> {
        let sidecars = template.sidecars.iter();
        let sidecars = sidecars.map(|it| (it.name_in(name), template.of_container(it)));
        let mut checked: Vec<_> = sidecars.chain([(name.clone(), template.clone())]).collect();
        checked.retain(|(_, template)| template.app.health.checks().next().is_some());
        checked.first()?;
        let are_ready = Mutex::new(vec![was_ready; checked.len()]);
        let vigil =
            Vigil { service: self.clone(), replica: name.clone(), address, was_ready, are_ready };
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            join_all(checked.iter().enumerate().map(|(at, (name, it))| vigil.attend(at, name, it)))
                .await;
        })))
    }

    fn heed(&self, name: &ReplicaName, verdict: Verdict, result: ProbeResult) -> Option<()> {
        let since = self.now();
        let condition = {
            let mut picture = self.look();
            let redactor = picture.redactor();
            let result = ProbeResult {
                asked: redactor.apply(result.asked),
                answer: redactor.apply(result.answer),
            };
            let tracked = picture.replicas.get_mut(name)?;
            tracked.last_check = Some(result.clone());
            let (kind, condition) = match (verdict, tracked.planned.is_ready()) {
                (Verdict::Ready, false) => (EventKind::Ready, Condition::Ready { since }),
                (Verdict::Unready, true) => (EventKind::Unready, Condition::Unready { since }),
                _ => return None,
            };
            self.events.note(kind, Some(name), result.to_string());
            condition
        };
        self.amend(|picture| {
            picture.futile.take_if(|_| matches!(condition, Condition::Ready { .. }));
            picture.replicas.get_mut(name).map(|tracked| tracked.planned.condition = condition)
        })
    }
}
