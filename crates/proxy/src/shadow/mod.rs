//! Sends the requests of a rollout's shadow step, whose answers reach no client.
//!
//! A `recorder` sees a route's answered requests, and has some `kept` for replay, `redact`ed. While the
//! step runs, a `session` on a thread of its own copies and replays them through `exchange`. That uses
//! none of the route's targets, so no statistic, log or drain counts them.

mod exchange;
mod kept;
mod recorder;
mod redact;
mod registry;
mod session;

pub use exchange::SHADOW_HEADER;
pub use recorder::Recorder;
pub use registry::Shadows;
