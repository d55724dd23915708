//! The path of a request: a `client` sends it over `http1` or `http2`, `admission` applies its
//! service's settings and `rules` its route's, `placement` gives it its side of a trial, `exchange` makes an `attempt` on the
//! connection that `search` finds in the `pool`, and `upload`, `body` or `tunnel` carries the rest.
//! A `buffer` keeps the app from waiting for the client.
//! The `relay` leads to and from other hosts. The `roster` ends the connections whose `pace` is too slow.

mod admission;
mod attempt;
mod body;
mod buffer;
mod caching;
mod client;
mod exchange;
mod framing;
mod headers;
mod http1;
mod http2;
mod https;
mod origin;
mod pace;
mod placement;
mod pool;
mod readiness;
mod refusal;
mod relay;
mod reply;
mod roster;
mod rules;
mod scrape;
mod search;
mod socket;
mod tunnel;
mod upload;
mod upstream;
mod visit;
mod websocket;
mod workers;

pub use workers::Workers;
