//! The proxy between real clients and real apps, on loopback.

mod assets;
mod balancing;
mod buffering;
mod caching;
mod compression;
mod draining;
mod failures;
#[cfg(target_os = "linux")]
mod gateway;
mod handover;
mod http2;
mod limits;
mod listeners;
mod messages;
mod origin;
mod paths;
mod relay;
mod restart;
mod rig;
mod routing;
mod rules;
mod seeing;
mod streams;
mod tallies;
mod tls;
mod trials;
