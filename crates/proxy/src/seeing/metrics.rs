//! The counters of some services, in Prometheus's text format. Names of services and revisions hold
//! nothing that a label would have to escape.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cutover_plan::tally::{self, RequestStats};

use crate::routing::{Counters, Service};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Edges of the tally's own buckets, so that the counts are exact: each doubling from 1 ms to 67 s.
fn edges() -> impl Iterator<Item = u8> {
    (7..=23).map(|doublings| doublings * 8)
}

pub struct Metrics<'a> {
    services: &'a [Arc<Service>],
    revisions: Vec<Reading<'a>>,
}

/// One revision of one service.
struct Reading<'a> {
    labels: String,
    counters: &'a Counters,
    tally: RequestStats,
    replicas: usize,
    in_flight: usize,
}

impl<'a> Metrics<'a> {
    pub fn read(services: &'a [Arc<Service>]) -> Self {
        let mut revisions = BTreeMap::new();
        for target in services.iter().flat_map(|service| service.all_targets()) {
            let counters = &*target.counters;
            let Counters { service, revision, .. } = counters;
            let reading = revisions.entry((service, revision)).or_insert_with(|| Reading {
                labels: format!(r#"service="{service}",revision="{revision}""#),
                counters,
                tally: counters.read(),
                replicas: 0,
                in_flight: 0,
            });
            reading.replicas += usize::from(target.wish.is_none());
            reading.in_flight += target.in_flight();
        }
        Self { services, revisions: revisions.into_values().collect() }
    }

    fn write_responses(&self, f: &mut Formatter) -> fmt::Result {
        let name = family(f, "cutover_responses_total", "counter", "Answers of replicas.")?;
        for Reading { labels, counters, .. } in &self.revisions {
            for (class, count) in (1..).zip(counters.by_class()) {
                writeln!(f, r#"{name}{{{labels},class="{class}xx"}} {count}"#)?;
            }
        }
        Ok(())
    }

    fn write_latency(&self, f: &mut Formatter) -> fmt::Result {
        let help = "From the end of a request to the head of a replica's answer.";
        let name = family(f, "cutover_response_seconds", "histogram", help)?;
        for Reading { labels, counters, tally, .. } in &self.revisions {
            for edge in edges() {
                let seconds = tally::floor(edge).as_secs_f64();
                let count: u64 = tally.latency.range(..edge).map(|(_, count)| count).sum();
                writeln!(f, r#"{name}_bucket{{{labels},le="{seconds}"}} {count}"#)?;
            }
            writeln!(f, r#"{name}_bucket{{{labels},le="+Inf"}} {}"#, tally.answered)?;
            writeln!(f, "{name}_sum{{{labels}}} {}", counters.total_latency().as_secs_f64())?;
            writeln!(f, "{name}_count{{{labels}}} {}", tally.answered)?;
        }
        Ok(())
    }

    fn write_each<T: Display>(
        &self,
        f: &mut Formatter,
        [name, kind, help]: [&str; 3],
        value: impl Fn(&Reading) -> T,
    ) -> fmt::Result {
        family(f, name, kind, help)?;
        self.revisions
            .iter()
            .try_for_each(|it| writeln!(f, "{name}{{{}}} {}", it.labels, value(it)))
    }

    fn write_services(&self, f: &mut Formatter) -> fmt::Result {
        let meters = || self.services.iter().map(|service| &service.meter);
        let help = "Answers that the proxy gave itself.";
        let name = family(f, "cutover_proxy_responses_total", "counter", help)?;
        for meter in meters() {
            for (status, count) in meter.own_answers() {
                writeln!(f, r#"{name}{{service="{}",status="{status}"}} {count}"#, meter.service)?;
            }
        }
        let help = "Lines of the access log that could not be written.";
        let name = family(f, "cutover_access_log_dropped_total", "counter", help)?;
        for meter in meters() {
            let count = meter.dropped_lines.load(Relaxed);
            writeln!(f, r#"{name}{{service="{}"}} {count}"#, meter.service)?;
        }
        Ok(())
    }
}

impl Display for Metrics<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_responses(f)?;
        self.write_latency(f)?;
        let failures =
            ["cutover_failures_total", "counter", "Tries that a replica did not answer."];
        self.write_each(f, failures, |it| it.tally.failed)?;
        let in_flight = ["cutover_requests_in_flight", "gauge", "Open requests and streams."];
        self.write_each(f, in_flight, |it| it.in_flight)?;
        let replicas = ["cutover_routed_replicas", "gauge", "Replicas in the route."];
        self.write_each(f, replicas, |it| it.replicas)?;
        self.write_services(f)
    }
}

fn family<'a>(
    f: &mut Formatter,
    name: &'a str,
    kind: &str,
    help: &str,
) -> Result<&'a str, fmt::Error> {
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}").map(|()| name)
}
