//! Renders the counters in Prometheus's text format. Service and revision names need no escaping.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cutover_plan::tally::{self, RequestStats};

use crate::routing::{RevisionCounters, Service};

pub const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each doubling from 1 ms to 67 s. These are bounds of the histogram too, so counts are exact.
fn bucket_bounds() -> impl Iterator<Item = u8> {
    (7..=23).map(|doublings| doublings * 8)
}

pub struct Metrics<'a> {
    services: &'a [Arc<Service>],
    revisions: Vec<Reading<'a>>,
}

/// One revision of one service.
struct Reading<'a> {
    labels: String,
    counters: &'a RevisionCounters,
    stats: RequestStats,
    replicas: usize,
    in_flight: usize,
}

impl<'a> Metrics<'a> {
    pub fn read(services: &'a [Arc<Service>]) -> Self {
        let mut revisions = BTreeMap::new();
        for target in services.iter().flat_map(|service| service.all_targets()) {
            let counters = &*target.counters;
            let RevisionCounters { service, revision, .. } = counters;
            let reading = revisions.entry((service, revision)).or_insert_with(|| Reading {
                labels: format!(r#"service="{service}",revision="{revision}""#),
                counters,
                stats: counters.read(),
                replicas: 0,
                in_flight: 0,
            });
            reading.replicas += usize::from(target.tunnel.is_none());
            reading.in_flight += target.in_flight();
        }
        Self { services, revisions: revisions.into_values().collect() }
    }

    fn write_responses(&self, f: &mut Formatter) -> fmt::Result {
        let name = write_header(f, "cutover_responses_total", "counter", "Responses of replicas.")?;
        for Reading { labels, counters, .. } in &self.revisions {
            for (class, count) in (1..).zip(counters.by_class()) {
                writeln!(f, r#"{name}{{{labels},class="{class}xx"}} {count}"#)?;
            }
        }
        Ok(())
    }

    fn write_latency(&self, f: &mut Formatter) -> fmt::Result {
        let help = "From the end of a request to the head of a replica's response.";
        let name = write_header(f, "cutover_response_seconds", "histogram", help)?;
        for Reading { labels, counters, stats, .. } in &self.revisions {
            for bound in bucket_bounds() {
                let seconds = tally::floor(bound).as_secs_f64();
                let count: u64 = stats.latency.range(..bound).map(|(_, count)| count).sum();
                writeln!(f, r#"{name}_bucket{{{labels},le="{seconds}"}} {count}"#)?;
            }
            writeln!(f, r#"{name}_bucket{{{labels},le="+Inf"}} {}"#, stats.answered)?;
            writeln!(f, "{name}_sum{{{labels}}} {}", counters.total_latency().as_secs_f64())?;
            writeln!(f, "{name}_count{{{labels}}} {}", stats.answered)?;
        }
        Ok(())
    }

    fn write_per_revision<T: Display>(
        &self,
        f: &mut Formatter,
        [name, kind, help]: [&str; 3],
        value: impl Fn(&Reading) -> T,
    ) -> fmt::Result {
        write_header(f, name, kind, help)?;
        self.revisions
            .iter()
            .try_for_each(|reading| writeln!(f, "{name}{{{}}} {}", reading.labels, value(reading)))
    }

    fn write_services(&self, f: &mut Formatter) -> fmt::Result {
        let all_counters = || self.services.iter().map(|service| &service.counters);
        let help = "Responses that the proxy made itself.";
        let name = write_header(f, "cutover_proxy_responses_total", "counter", help)?;
        for counters in all_counters() {
            let service = &counters.service;
            for (status, count) in counters.proxy_responses() {
                writeln!(f, r#"{name}{{service="{service}",status="{status}"}} {count}"#)?;
            }
        }
        let help = "Lines of the access log that could not be written.";
        let name = write_header(f, "cutover_access_log_dropped_total", "counter", help)?;
        for counters in all_counters() {
            let count = counters.dropped_lines.load(Relaxed);
            writeln!(f, r#"{name}{{service="{}"}} {count}"#, counters.service)?;
        }
        Ok(())
    }
}

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_responses(f)?;
        self.write_latency(f)?;
        let failures = ["cutover_failures_total", "counter", "Attempts that got no response."];
        self.write_per_revision(f, failures, |reading| reading.stats.failed)?;
        let in_flight = ["cutover_requests_in_flight", "gauge", "Open requests and streams."];
        self.write_per_revision(f, in_flight, |reading| reading.in_flight)?;
        let replicas = ["cutover_routed_replicas", "gauge", "Replicas in the route."];
        self.write_per_revision(f, replicas, |reading| reading.replicas)?;
        self.write_services(f)
    }
}

fn write_header<'a>(
    f: &mut Formatter,
    name: &'a str,
    kind: &str,
    help: &str,
) -> Result<&'a str, fmt::Error> {
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}").map(|()| name)
}
