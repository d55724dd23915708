//! Renders the counters in Prometheus's text format. Service and revision names need no escaping.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cutover_plan::analysis::{self, RequestStats};

use crate::routing::{RevisionCounters, Service};

pub const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each doubling from 1 ms to 67 s. These are bounds of the histogram too, so counts are exact.
fn bucket_bounds() -> impl Iterator<Item = u8> {
    (7..=23).map(|doublings| doublings * 8)
}

/// One revision of one service.
struct Reading<'a> {
    labels: String,
    counters: &'a RevisionCounters,
    stats: RequestStats,
    replicas: usize,
    in_flight: usize,
}

fn read(services: &[Arc<Service>]) -> Vec<Reading<'_>> {
    let mut revisions = BTreeMap::new();
    for target in services.iter().flat_map(|service| service.http_targets()) {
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
    revisions.into_values().collect()
}

pub fn render_metrics(services: &[Arc<Service>]) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = write_revisions(&mut text, &read(services)).and(write_services(&mut text, services));
    text
}

fn write_revisions(out: &mut String, revisions: &[Reading]) -> fmt::Result {
    let name = header(out, "cutover_responses_total", "counter", "Responses of replicas.");
    for Reading { labels, counters, .. } in revisions {
        for (class, count) in (1..).zip(counters.by_class()) {
            writeln!(out, r#"{name}{{{labels},class="{class}xx"}} {count}"#)?;
        }
    }
    let help = "From the end of a request to the head of a replica's response.";
    let name = header(out, "cutover_response_seconds", "histogram", help);
    for Reading { labels, counters, stats, .. } in revisions {
        for bound in bucket_bounds() {
            let seconds = analysis::floor(bound).as_secs_f64();
            let count: u64 = stats.latency.range(..bound).map(|(_, count)| count).sum();
            writeln!(out, r#"{name}_bucket{{{labels},le="{seconds}"}} {count}"#)?;
        }
        writeln!(out, r#"{name}_bucket{{{labels},le="+Inf"}} {}"#, stats.answered)?;
        writeln!(out, "{name}_sum{{{labels}}} {}", counters.total_latency().as_secs_f64())?;
        writeln!(out, "{name}_count{{{labels}}} {}", stats.answered)?;
    }
    let name = header(out, "cutover_failures_total", "counter", "Attempts that got no response.");
    for Reading { labels, stats, .. } in revisions {
        writeln!(out, "{name}{{{labels}}} {}", stats.failed)?;
    }
    let name = header(out, "cutover_requests_in_flight", "gauge", "Open requests and streams.");
    for Reading { labels, in_flight, .. } in revisions {
        writeln!(out, "{name}{{{labels}}} {in_flight}")?;
    }
    let name = header(out, "cutover_routed_replicas", "gauge", "Replicas in the route.");
    for Reading { labels, replicas, .. } in revisions {
        writeln!(out, "{name}{{{labels}}} {replicas}")?;
    }
    Ok(())
}

fn write_services(out: &mut String, services: &[Arc<Service>]) -> fmt::Result {
    let help = "Responses that the proxy made itself.";
    let name = header(out, "cutover_proxy_responses_total", "counter", help);
    for counters in services.iter().map(|service| &service.counters) {
        let service = &counters.service;
        for (status, count) in counters.proxy_responses() {
            writeln!(out, r#"{name}{{service="{service}",status="{status}"}} {count}"#)?;
        }
    }
    let help = "Lines of the access log that could not be written.";
    let name = header(out, "cutover_access_log_dropped_total", "counter", help);
    for counters in services.iter().map(|service| &service.counters) {
        let count = counters.dropped_lines.load(Relaxed);
        writeln!(out, r#"{name}{{service="{}"}} {count}"#, counters.service)?;
    }
    Ok(())
}

/// Starts a metric family, and returns its name.
pub(super) fn header<'a>(out: &mut String, name: &'a str, kind: &str, help: &str) -> &'a str {
    *out += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
    name
}
