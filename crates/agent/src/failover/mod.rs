//! Moves replicas between hosts as hosts fail and return.
//!
//! etcd only says which hosts are up. Each agent computes its own share from that, and while etcd
//! is unreachable, nothing moves.

mod catch_up;
mod etcd;
mod member;
mod presence;
mod rebalance;
pub mod sync;

pub use self::member::{etcd_members, run};
pub use self::rebalance::raise_sequence;
