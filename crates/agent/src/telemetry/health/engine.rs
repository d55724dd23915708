//! Pings the engine, and follows its reports of out-of-memory kills.

use std::time::Duration;

use cutover_protocol::problem::{Evidence, Problem, ProblemKind};
use cutover_runtime::{EngineHealth, MemoryKill};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::monitor::INTERVAL;
use super::record::Kill;
use crate::service::{Dependencies, Service, Services};
use crate::telemetry::events::EventKind;

const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// With these, a frozen engine is noticed within 10 s, and one slow answer is not.
const MAX_MISSES: u32 = 2;

pub async fn ping(deps: &Dependencies, engine: &dyn EngineHealth) {
    let mut misses = 0_u32;
    loop {
        let why = match timeout(PING_TIMEOUT, engine.ping()).await {
            Ok(answer) => answer.err().map(|failure| failure.message),
            Err(_) => Some(format!("a ping got no answer within {PING_TIMEOUT:?}")),
        };
        misses = if why.is_some() { misses.saturating_add(1) } else { 0 };
        deps.health.host().engine = why.filter(|_| misses >= MAX_MISSES).map(|why| {
            let message = "the engine does not answer, so nothing is restarted or deployed";
            let evidence = Evidence { lines: vec![why], ..Evidence::default() };
            Problem::new(ProblemKind::Engine, message).with(evidence)
        });
        sleep(INTERVAL).await;
    }
}

pub async fn follow_kills(services: &Services, engine: &dyn EngineHealth) {
    loop {
        let mut kills = engine.memory_kills();
        while let Some(kill) = kills.next().await {
            note_kill(&services.get(&kill.service), kill);
        }
        sleep(INTERVAL).await;
    }
}

/// Only a kill in a replica of the current revision counts against the service.
fn note_kill(service: &Service, MemoryKill { replica, is_in_sidecar, .. }: MemoryKill) {
    let state = service.state();
    let release = state.replicas.get(&replica).and_then(|tracked| state.release_of(tracked));
    let limit_bytes = release
        .filter(|_| !is_in_sidecar)
        .and_then(|release| release.template.app.resources.memory_bytes);
    if let Some(release) = release.filter(|release| state.record.is_current(&release.revision)) {
        let kill = Kill { replica: replica.clone(), time: (service.deps.clock)(), limit_bytes };
        if !service.deps.health.record().of(&service.name, &release.revision).add_kill(kill) {
            return;
        }
    }
    let place = if is_in_sidecar { " of a sidecar" } else { "" };
    let limit = limit_bytes.map(|bytes| format!(", at a limit of {} MiB", bytes >> 20));
    let message =
        format!("a process{place} was killed: out of memory{}", limit.unwrap_or_default());
    service.events.note(EventKind::Oom, Some(&replica), message);
}
