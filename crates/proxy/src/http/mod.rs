//! Serves clients over HTTP/1 and HTTP/2.
//!
//! A connection goes from `accept` to `http1` or `http2`. For each request, `handler` runs
//! `match_route`, `rules`, `canary`, `select_upstream` and `send`, and returns a `response_body`.
//!
//! Rarely used futures are boxed throughout. Each connection would otherwise reserve room for them.

mod accept;
mod canary;
mod client;
mod client_socket;
mod handler;
mod head_scan;
mod http1;
mod http2;
mod https;
mod match_route;
mod peer_tunnel;
mod request_context;
mod response_body;
mod responses;
mod rules;
mod select_upstream;
mod send;
mod shadow;
mod status_endpoints;
mod tracked_body;
mod upgrade;
mod websocket;

pub use accept::{AcceptedConnection, serve_connection};
