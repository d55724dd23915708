//! Tests the agent's races through its RPC interface, on a fake host with a paused clock.

mod blocked_disk;
mod fake_host;
mod harness;
mod health;
mod jobs;
mod rollouts;
mod upgrades;
