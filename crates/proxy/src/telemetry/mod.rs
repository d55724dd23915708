//! Reports on the traffic: access logs, Prometheus metrics, and statistics for the agent's charts.

mod access_log;
mod host_metrics;
mod metrics;
mod stats_delta;

pub use access_log::AccessLog;
pub use host_metrics::HostMetrics;
pub use metrics::{METRICS_CONTENT_TYPE, render_metrics};
pub use stats_delta::StatsDelta;
