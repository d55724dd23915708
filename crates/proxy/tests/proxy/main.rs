//! The proxy between real clients and real apps, on loopback.

mod balancing;
mod draining;
mod failures;
#[cfg(target_os = "linux")]
mod gateway;
mod handover;
mod listeners;
mod messages;
mod restart;
mod rig;
mod routing;
mod streams;
mod tallies;
mod trials;
