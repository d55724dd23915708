//! The path of a request: `client` reads it, `placement` gives it its side of a trial, `exchange`
//! makes an `attempt` on the connection that `search` finds in the `pool`, and `body` or `tunnel`
//! carries the rest.

mod attempt;
mod body;
mod client;
mod exchange;
mod headers;
mod https;
mod placement;
mod pool;
mod readiness;
mod refusal;
mod search;
mod tunnel;
mod upstream;
mod websocket;
mod workers;

pub use workers::Workers;
