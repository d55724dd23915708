//! Records and reports events, logs, metrics and alerts.

pub mod access_log;
pub mod alerts;
pub mod events;
pub mod logs;
pub mod machine;
pub mod metrics_history;
pub mod sampler;
pub mod status;
