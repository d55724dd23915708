//! Describes the rollout across hosts: its batches, and how many hosts may fail.

use std::time::Duration;

use crate::{Amount, Balancer, Host, Steps};

/// Hosts store none of this: each command that rolls out reads it from the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RolloutStrategy {
    pub batching: Batching,
    pub steps: Steps,
    pub balancer: Balancer,
}

impl RolloutStrategy {
    /// Every host that a step or a balancer is delegated to. Some may come twice.
    pub fn delegates(&self) -> impl Iterator<Item = &Host> {
        let balancers = self.balancer.haproxy.iter().flat_map(|haproxy| &haproxy.delegates);
        self.steps.all().flat_map(|(_, step)| &step.delegates).chain(balancers)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batching {
    /// The last size repeats. With none, all hosts are one batch.
    pub serial: Vec<Amount>,
    pub pause: Duration,
    pub forks: Option<u32>,
    pub strategy: BatchStrategy,
    pub min_hosts: u32,
    pub tolerance: FailureLimits,
    pub on_failure: OnFailure,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BatchStrategy {
    #[default]
    Linear,
    /// The last size of `serial` is a sliding window over the remaining hosts.
    Free,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Rollback,
    Stop,
}

/// How many hosts may fail before a rollout stops. With neither limit, none may.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FailureLimits {
    /// Of one batch.
    pub percentage: Option<u32>,
    /// Of the whole fleet.
    pub hosts: Option<u32>,
    /// The first failure stops the hosts in flight too.
    pub is_fatal: bool,
}

impl FailureLimits {
    pub fn allows_no_failure(&self) -> bool {
        self.is_fatal || self.percentage.max(self.hosts) <= Some(0)
    }
}

impl Batching {
    /// The size of each batch. Percentages are of all hosts, rounded to the nearest, halves up.
    pub fn sizes(&self, hosts: usize) -> Vec<usize> {
        let (mut sizes, mut left) = (Vec::new(), hosts);
        while left > 0 {
            let wanted = match self.serial.get(sizes.len()).or(self.serial.last()) {
                Some(Amount::Count(count)) => *count as usize,
                Some(Amount::Percent(percent)) => (hosts * *percent as usize + 50) / 100,
                None => hosts,
            };
            let size = wanted.clamp(1, left);
            sizes.push(size);
            left -= size;
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_sizes() {
        for (serial, hosts, expected) in [
            ("", 3, &[3][..]),
            ("2", 3, &[2, 1]),
            ("50%", 3, &[2, 1]),
            ("1 100%", 3, &[1, 2]),
            ("1%", 3, &[1, 1, 1]),
            ("25%", 10, &[3, 3, 3, 1]),
            ("24%", 10, &[2, 2, 2, 2, 2]),
            ("1 2", 6, &[1, 2, 2, 1]),
            ("9 1", 3, &[3]),
            ("1", 0, &[]),
        ] {
            let amounts = serial.split_whitespace().map(|text| text.parse().unwrap()).collect();
            let batching = Batching { serial: amounts, ..Batching::default() };
            assert_eq!(batching.sizes(hosts), expected, "{serial}");
        }
    }
}
