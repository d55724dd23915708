//! Keeps the charts of all services filled, whether or not anybody watches.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use cutover_plan::tally::RequestStats;
use cutover_protocol::agent::{PollUpdates, UpdateCursor, Updates};
use cutover_protocol::charts::{Charts, Load, TRAFFIC_STEP, USAGE_STEP};
use cutover_runtime::ResourceUsage;
use cutover_spec::{ReplicaName, Revision, ServiceName};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::proxy::Proxies;
use crate::services::Services;

/// A slow engine leaves gaps in the replicas' charts, and none in those of the traffic.
const METER_PATIENCE: Duration = Duration::from_millis(2500);
/// An engine may take a second over each, so they cannot go one by one.
const METERS_AT_ONCE: usize = 128;

type Readings = BTreeMap<(ServiceName, ReplicaName), (Instant, ResourceUsage)>;

#[derive(Default)]
pub struct Sampler {
    /// The time of the last points.
    charted: AtomicI64,
}

impl Sampler {
    pub async fn run(&self, services: &Services, proxies: &Proxies) {
        // What was counted while no agent ran belongs to no one step.
        proxies.harvest().await;
        let mut before = Readings::new();
        loop {
            let at = next_step().await;
            let mut points = traffic(proxies.harvest().await, at);
            if at % USAGE_STEP == 0 {
                let now = read_meters(services).await;
                for (key @ (service, replica), reading) in &now {
                    let load = before.get(key).and_then(|earlier| load(earlier, reading));
                    let usage = &mut points.entry(service.clone()).or_default().usage;
                    usage.extend(load.map(|load| (replica.clone(), [(at, load)].into())));
                }
                before = now;
            }
            for service in services.all() {
                service.chart(points.remove(&service.name).unwrap_or_default(), at);
            }
            self.charted.store(at, Ordering::Relaxed);
        }
    }

    pub fn recall(
        &self,
        services: &Services,
        PollUpdates { selector, after }: &PollUpdates,
    ) -> Updates {
        let until =
            UpdateCursor { time: Timestamp::now(), charted: self.charted.load(Ordering::Relaxed) };
        let (mut charts, mut rollouts) = (Vec::new(), Vec::new());
        for service in services.select(selector) {
            let (points, changed) = service.recall(after);
            charts.extend((!points.is_empty()).then(|| (service.name.clone(), points)));
            rollouts.extend(changed.into_iter().map(|rollout| (service.name.clone(), rollout)));
        }
        Updates { until, charts, rollouts }
    }
}

async fn next_step() -> i64 {
    let (now, step) = (Timestamp::now().as_millisecond(), TRAFFIC_STEP * 1000);
    // A timer that ends early must not give the same step twice.
    let at = ((now + 100) / step + 1) * step;
    sleep(Duration::from_millis((at - now).unsigned_abs())).await;
    at / 1000
}

fn traffic(
    harvest: BTreeMap<(ServiceName, Revision), RequestStats>,
    at: i64,
) -> BTreeMap<ServiceName, Charts> {
    let mut points = BTreeMap::<_, Charts>::new();
    for ((service, revision), tally) in harvest {
        points.entry(service).or_default().traffic.insert(revision, [(at, (&tally).into())].into());
    }
    points
}

async fn read_meters(services: &Services) -> Readings {
    let of = |it: std::sync::Arc<crate::service::Service>| {
        it.running().into_iter().map(move |(replica, _)| (it.name.clone(), replica))
    };
    let read = async |key: (ServiceName, ReplicaName)| {
        let meter = services.runtime().meter(&key.1).await?;
        Some((key, (Instant::now(), meter)))
    };
    stream::iter(services.all().into_iter().flat_map(of))
        .map(read)
        .buffer_unordered(METERS_AT_ONCE)
        .take_until(sleep(METER_PATIENCE))
        .filter_map(std::future::ready)
        .collect()
        .await
}

/// None across a restart, which begins the count of CPU time afresh.
fn load(
    (then, before): &(Instant, ResourceUsage),
    (now, after): &(Instant, ResourceUsage),
) -> Option<Load> {
    let busy = after.cpu_time.checked_sub(before.cpu_time)?;
    Some(Load {
        cpu_percent: 100.0 * busy.div_duration_f32(now.duration_since(*then)),
        memory_kib: u32::try_from(after.memory_bytes >> 10).unwrap_or(u32::MAX),
    })
}
