//! Records and reports events, logs, metrics, problems and alerts.

pub mod access_log;
pub mod alerts;
mod chart_log;
pub mod events;
mod figures;
pub mod health;
mod line_log;
pub mod logs;
pub mod machine;
pub mod metrics_history;
mod outbox;
pub mod sampler;
pub mod status;
