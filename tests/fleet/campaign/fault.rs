//! Injects each fault, and repairs it as an operator would. No part of cutover is restarted by
//! hand.

use cutover_testkit::{Host, Running, Signal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Cli,
    /// The host's end of every SSH connection.
    Link,
    Agent,
    Proxy,
    Engine,
    Power,
    Cable,
    FullDisk,
}

impl Fault {
    pub const ALL: [Self; 8] = {
        use Fault::*;
        [Cli, Link, Agent, Proxy, Engine, Power, Cable, FullDisk]
    };

    pub fn of_round(seed: u64) -> Self {
        let Ok(name) = std::env::var("FAULT") else {
            return Self::ALL[seed as usize % Self::ALL.len()];
        };
        let named = Self::ALL.into_iter().find(|fault| format!("{fault:?}") == name);
        named.unwrap_or_else(|| panic!("FAULT must be one of {:?}", Self::ALL))
    }

    /// Whether requests to the host may fail.
    pub fn stops_traffic(self) -> bool {
        matches!(self, Self::Proxy | Self::Engine | Self::Power | Self::Cable)
    }

    /// Whether it stays until it is repaired.
    pub fn lasts(self) -> bool {
        matches!(self, Self::Engine | Self::Power | Self::Cable | Self::FullDisk)
    }

    pub fn strike(self, host: &Host, command: &Running) {
        let kill = |kind| {
            let pid = host.inspect(&host.own_container(kind), ".State.Pid");
            assert_ne!(pid, "0", "the {kind} was not running");
            host.run(&format!("kill -KILL {pid}"));
        };
        match self {
            Self::Cli => command.signal(Signal::KILL),
            Self::Link => host.kill_ssh_sessions(),
            Self::Agent => kill("agent"),
            Self::Proxy => kill("proxy"),
            Self::Engine => host.kill_engine(),
            Self::Power => host.power_off(),
            Self::Cable => host.cut(),
            Self::FullDisk => host.fill_state_disk(),
        }
    }

    pub fn hint(self, host: &Host) {
        match self {
            Self::Cli | Self::Link | Self::Agent | Self::Proxy => {}
            Self::Engine => host.start_engine(),
            Self::Power => host.boot(),
            Self::Cable => host.join(),
            Self::FullDisk => host.free_state_disk(),
        }
    }
}
