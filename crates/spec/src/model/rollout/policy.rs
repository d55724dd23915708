//! Describes the rolling update on one host: surge, canary traffic, verification and standby. Hosts
//! store this outside the revision, so changing it restarts nothing.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::invalid::not_a;
use crate::model::units::parse_count;
use crate::{Invalid, Shadow};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RolloutPolicy {
    pub max_surge: Amount,
    pub max_unavailable: Amount,
    /// Rising shares of the traffic, each verified, before the full swap.
    pub traffic: Vec<TrafficShare>,
    /// Present wherever there are `traffic` steps.
    pub verify: Option<Verify>,
    /// How long the old replicas stay, unrouted, after a deploy.
    pub standby: Duration,
    /// No new replica starts on any host until all old ones have stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recreates: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<Box<Shadow>>,
}

impl Default for RolloutPolicy {
    fn default() -> Self {
        Self {
            max_surge: Amount::Percent(100),
            max_unavailable: Amount::Count(0),
            traffic: Vec::new(),
            verify: None,
            standby: Duration::ZERO,
            recreates: false,
            shadow: None,
        }
    }
}

/// A number of replicas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    /// A surge may be over 100%, but no more than all replicas can be unavailable.
    pub fn parse_unavailable(text: &str) -> Result<Self, Invalid> {
        match text.parse()? {
            Self::Percent(101..) => Err(Invalid::new(
                format!("`{text}` is more than all replicas"),
                "use at most `100%`",
            )),
            amount => Ok(amount),
        }
    }

    /// Whether it is written as 0 or 0%. A small percentage may still round to 0.
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl FromStr for Amount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let amount = match text.strip_suffix('%') {
            Some(number) => parse_count(number, 0..=u32::MAX).map(Self::Percent),
            None => parse_count(text, 0..=u32::MAX).map(Self::Count),
        };
        amount.map_err(|_| not_a("a count or a whole percentage", text, "write it as `2` or `25%`"))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// A share of all requests, in hundredths of a percent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TrafficShare(pub u16);

impl TrafficShare {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(10_000);

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::ALL.0)
    }
}

impl fmt::Display for TrafficShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 100.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Verify {
    /// The file's `for`: how long each step is watched.
    pub duration: Duration,
    pub max_error_rate: TrafficShare,
    pub max_p99: Option<Duration>,
    /// With fewer requests to the new revision, over all hosts, there is no verdict.
    pub min_requests: u32,
    /// `on_low_traffic: fail`
    pub needs_traffic: bool,
}

impl Default for Verify {
    fn default() -> Self {
        Self {
            duration: Duration::from_secs(30),
            max_error_rate: TrafficShare(100),
            max_p99: None,
            min_requests: 20,
            needs_traffic: false,
        }
    }
}
