//! Runs all probes of one run of a replica, and acts on their results.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cutover_plan::Condition;
use cutover_runtime::Address;
use cutover_spec::{ProbeSpec, Probes, ReplicaName, ReplicaSpec};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::plain_http::{self, Finding};
use super::probe::{FailedProbe, Probe, ProbeResult, Verdict};
use crate::locked;
use crate::service::Service;
use crate::state::Transition;
use crate::telemetry::events::EventKind;

const IF_NOT_HTTP: &str = "if the port is not for plain HTTP, write `app_protocol: tcp` in its long \
    form in Compose, `appProtocol: tcp` in a manifest, or `proxy.tcp` in cutover's own file";
/// How long a port may be silent before that counts as its last result. It is still waited for.
const SILENCE: Duration = Duration::from_secs(5);

/// None where no container has a probe.
pub fn start(
    service: &Arc<Service>,
    name: &ReplicaName,
    address: Option<Address>,
    template: &ReplicaSpec,
    was_ready: bool,
) -> Option<AbortOnDropHandle<()>> {
    let sidecars = template.sidecars.iter();
    let sidecars = sidecars.map(|sidecar| (sidecar.name_in(name), template.of_container(sidecar)));
    let mut probed: Vec<_> = sidecars.chain([(name.clone(), template.clone())]).collect();
    probed.retain(|(_, template)| {
        let health = &template.app.health;
        health.checks().next().is_some() || health.probes.requires_http
    });
    if probed.is_empty() {
        return None;
    }
    let are_ready = Mutex::new(vec![was_ready; probed.len()]);
    let prober =
        Prober { service: service.clone(), replica: name.clone(), address, was_ready, are_ready };
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        let containers = probed.iter().enumerate();
        join_all(containers.map(|(index, (name, spec))| prober.run(index, name, spec))).await;
    })))
}

struct Prober {
    service: Arc<Service>,
    replica: ReplicaName,
    address: Option<Address>,
    was_ready: bool,
    /// For each container. The replica is ready when all are.
    are_ready: Mutex<Vec<bool>>,
}

impl Prober {
    async fn run(&self, index: usize, container: &ReplicaName, template: &ReplicaSpec) {
        let (runtime, service) = (&self.service.deps.runtime, &self.service.name);
        let probe = |template: &ReplicaSpec| {
            Probe::new(runtime.clone(), service, container.clone(), self.address, template)
                .map(|probe| probe.noting(self.service.kept_logs.probes_of(&self.replica)))
        };
        let probe_of = |spec: &ProbeSpec| probe(&Probe::template_for(spec, template));
        let Probes { liveness, startup, requires_http, .. } = &template.app.health.probes;
        if !self.was_ready
            && let Some(probe) = startup.as_ref().and_then(probe_of)
        {
            let report = |result| self.report(index, Verdict::NotYet, result);
            while let Err(result) = probe.until_it_passes(report).await {
                self.stop(container, template, "startup", result).await;
            }
        }
        let readiness = async {
            if *requires_http && !self.was_ready {
                self.until_it_speaks_http(index, container, template).await;
            }
            let Some(probe) = probe(template) else {
                let result = ProbeResult {
                    asked: container.to_string(),
                    answer: "running".into(),
                    hint: None,
                };
                return self.report(index, Verdict::Ready, result);
            };
            probe.watch(self.was_ready, |verdict, result| self.report(index, verdict, result)).await
        };
        let liveness = async {
            let Some(probe) = liveness.as_ref().and_then(probe_of) else { return };
            loop {
                self.stop(container, template, "liveness", probe.until_it_fails().await).await;
            }
        };
        tokio::join!(readiness, liveness);
    }

    /// An answer in another protocol stops the container, since waiting would not change it.
    async fn until_it_speaks_http(
        &self,
        index: usize,
        container: &ReplicaName,
        template: &ReplicaSpec,
    ) {
        let (Some(proxy), Some(address)) = (&template.proxy, self.address) else { return };
        let (socket, began) = (address.socket(proxy.port), Instant::now());
        let host = template.probe_host(&self.service.name).unwrap_or_else(|| socket.to_string());
        // A first page may be slow, and silence must still be reported before the gate ends.
        let limit = template.app.health.timeout / 4;
        let result = |answer: String, hint: Option<&'static str>| ProbeResult {
            asked: format!("GET http://{socket}/"),
            answer,
            hint,
        };
        let silent =
            result(format!("port {} gives no answer in HTTP", proxy.port), Some(IF_NOT_HTTP));
        loop {
            let mut asking = pin!(plain_http::ask(socket, &host, limit));
            let finding = match timeout(SILENCE, &mut asking).await {
                Ok(finding) => finding,
                Err(_) => {
                    self.report(index, Verdict::NotYet, silent.clone());
                    asking.await
                }
            };
            match finding {
                Finding::Http => return,
                Finding::NoConnection(why) => {
                    self.report(index, Verdict::NotYet, result(why, None))
                }
                Finding::Silent => self.report(index, Verdict::NotYet, silent.clone()),
                Finding::Other(protocol) => {
                    let answer = format!("port {} speaks {protocol}", proxy.port);
                    let result = result(answer, Some(IF_NOT_HTTP));
                    self.report(index, Verdict::NotYet, result.clone());
                    self.stop(container, template, "HTTP", result).await;
                }
            }
            let pause = began.elapsed() / 8;
            sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250))).await;
        }
    }

    fn report(&self, index: usize, verdict: Verdict, result: ProbeResult) {
        let mut are_ready = locked(&self.are_ready);
        if verdict != Verdict::NotYet {
            are_ready[index] = verdict == Verdict::Ready;
        }
        if verdict == Verdict::Ready && are_ready.contains(&false) {
            return;
        }
        let Self { service, replica, .. } = self;
        let result = self.redacted(result);
        let (mut state, since) = (service.state(), service.now());
        let (kind, condition) =
            match (verdict, state.replicas.get(replica).map(|own| own.planned.is_ready())) {
                (Verdict::Ready, Some(false)) => (EventKind::Ready, Condition::Ready { since }),
                (Verdict::Unready, Some(true)) => {
                    (EventKind::Unready, Condition::Unready { since })
                }
                // Nothing has changed, so the reconciler is not woken.
                _ => return state.replicas.apply(replica, Transition::Probed(result, None)),
            };
        drop(state);
        service.events.note(kind, Some(replica), result.to_string());
        service.update_replica(replica, Transition::Probed(result, Some(condition)));
    }

    fn redacted(&self, ProbeResult { asked, answer, hint }: ProbeResult) -> ProbeResult {
        let redactor = self.service.state().redactor();
        ProbeResult { asked: redactor.apply(asked), answer: redactor.apply(answer), hint }
    }

    /// The container's exit ends this prober, and is then treated as any other.
    async fn stop(
        &self,
        container: &ReplicaName,
        template: &ReplicaSpec,
        kind: &'static str,
        last: ProbeResult,
    ) {
        let (last, is_of_sidecar) = (self.redacted(last), *container != self.replica);
        let why = format!("its {kind} check has failed, so it is stopped: {last}");
        let probe = FailedProbe { kind, container: container.clone(), is_of_sidecar, last };
        self.service.update_replica(&self.replica, Transition::ProbeFailed(probe));
        self.service.events.note(EventKind::Unready, Some(container), why);
        if let Err(failure) = self.service.deps.runtime.interrupt(container, template.stop).await {
            tracing::warn!("{failure}");
        }
    }
}
