//! The proxy between real clients and real apps, on loopback.

mod balancing;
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
mod restart;
mod rig;
mod routing;
mod seeing;
mod streams;
mod tallies;
mod trials;
