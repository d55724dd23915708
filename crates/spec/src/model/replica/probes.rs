//! Describes the readiness, liveness and startup probes of a container.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::is_default::is_default;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthSpec {
    /// The readiness probe. Without one, a replica is ready while it runs.
    pub check: Option<Check>,
    /// How long a new replica has to pass its check.
    pub timeout: Duration,
    pub probe_timeout: Duration,
    /// The time between probes once a replica has passed.
    pub interval: Duration,
    /// After this many failures in a row a replica leaves the route.
    pub unready_after: u32,
    /// After failing for this long a replica is replaced.
    pub restart_after: Duration,
    #[serde(default, rename = "refinements", skip_serializing_if = "is_default")]
    pub probes: Probes,
}

impl HealthSpec {
    /// The `restart_after` of a replica that its check never replaces.
    pub const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

    /// An image that is checked once an hour must not hold up a failed deploy for three.
    const MAX_IMAGE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

    pub fn replaces_after(&self) -> Option<Duration> {
        Some(self.restart_after).filter(|time| *time != Self::NEVER)
    }

    /// Makes an image's `HEALTHCHECK` the readiness probe, if the file asks for that.
    pub fn adopt(&mut self, image: &ImageCheck) {
        let Some(takes) = self.probes.from_image else { return };
        self.check = Some(Check::Command(image.command.clone()));
        if takes.timeout {
            // After this long, the engine would call a new container unhealthy.
            let failing = image.interval.saturating_mul(image.retries);
            self.timeout = self
                .timeout
                .max(image.start_period.saturating_add(failing).min(Self::MAX_IMAGE_TIMEOUT));
        }
        if takes.probe_timeout {
            self.probe_timeout = image.timeout;
        }
        if takes.interval {
            self.interval = image.interval;
        }
        if takes.unready_after {
            self.unready_after = image.retries;
        }
    }

    /// The readiness check, and the others.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        let Probes { liveness, startup, .. } = &self.probes;
        self.check.iter().chain(liveness.iter().chain(startup).map(|watch| &watch.check))
    }
}

impl Default for HealthSpec {
    fn default() -> Self {
        Self {
            check: None,
            timeout: Duration::from_secs(30),
            probe_timeout: Duration::from_secs(2),
            interval: Duration::from_secs(1),
            unready_after: 3,
            restart_after: Duration::from_secs(60),
            probes: Probes::default(),
        }
    }
}

/// The liveness and startup probes, and the rarely used settings of the readiness probe.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Probes {
    /// From the start until the first probe.
    pub delay: Duration,
    /// So many passes in a row make it ready.
    pub ready_after: u32,
    /// A 3xx answer passes too.
    pub allows_redirect: bool,
    /// The proxy's port must answer in plain HTTP/1 once, before the readiness probe begins.
    #[serde(skip_serializing_if = "is_default")]
    pub requires_http: bool,
    /// If it fails, the container is stopped, as if it had crashed.
    pub liveness: Option<ProbeSpec>,
    /// Like `liveness`, but it only has to pass once, and no other probe runs until then.
    pub startup: Option<ProbeSpec>,
    /// Present where the image's own `HEALTHCHECK`, if it has one, replaces the readiness probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_image: Option<ImageTimings>,
}

/// Which settings of the readiness probe the file leaves to the image's `HEALTHCHECK`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageTimings {
    pub timeout: bool,
    pub probe_timeout: bool,
    pub interval: bool,
    pub unready_after: bool,
}

/// An image's `HEALTHCHECK`, with the engine's defaults filled in. Hosts store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageCheck {
    pub command: Vec<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub start_period: Duration,
    pub retries: u32,
}

impl Default for Probes {
    fn default() -> Self {
        let (delay, allows_redirect, requires_http, liveness, startup, from_image) =
            Default::default();
        Self {
            delay,
            ready_after: 1,
            allows_redirect,
            requires_http,
            liveness,
            startup,
            from_image,
        }
    }
}

/// A liveness or startup probe. A 3xx answer passes it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProbeSpec {
    pub check: Check,
    pub delay: Duration,
    pub interval: Duration,
    pub probe_timeout: Duration,
    /// This many failures in a row stop the container.
    pub failures: u32,
}

/// A process has the one port that it is told in `$PORT`, and every check goes there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// Passes on a 2xx answer to a GET.
    Http {
        path: String,
        port: u16,
        headers: BTreeMap<String, String>,
    },
    Tcp {
        port: u16,
    },
    /// Asks `grpc.health.v1.Health/Check`, and passes on SERVING. An empty `service` is the whole server.
    Grpc {
        port: u16,
        service: String,
    },
    /// Runs inside the replica, and passes on exit code 0.
    Command(Vec<String>),
}

impl Check {
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Http { port, .. } | Self::Tcp { port } | Self::Grpc { port, .. } => Some(*port),
            Self::Command(_) => None,
        }
    }
}
