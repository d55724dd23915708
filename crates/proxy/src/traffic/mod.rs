//! The path of a request: `client` reads it, `exchange` sends it on the connection that `search`
//! finds in the `pool`, and `body` or `tunnel` carries the rest.

mod body;
mod client;
mod exchange;
mod headers;
mod pool;
mod refusal;
mod search;
mod tunnel;
mod upstream;
mod websocket;
mod workers;

pub use workers::Workers;
