//! Tests the agent's races through its RPC interface, on a fake host with a paused clock.

mod blocked_disk;
mod failing_containers;
mod fake_host;
mod harness;
mod jobs;
mod rollouts;
mod upgrades;
