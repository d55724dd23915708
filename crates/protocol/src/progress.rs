//! What happens on one host, as it happens.

use cutover_spec::{ImageRef, Pull, ReplicaName, Revision, TrafficShare};
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::report::CertificateStatus;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Uploading {
        bytes: u64,
    },
    Installed {
        replaced: bool,
    },
    /// The host falls short in a way that does not stop the command.
    HostWarning(Failure),
    /// An agent of another build stays, because a command is at work in it.
    UpgradePostponed,
    /// The proxy of another build stays, until an earlier one of this build has drained.
    ProxyUpgradePostponed,
    WaitingForLock {
        holder: String,
    },
    Pulling {
        image: ImageRef,
    },
    Pulled {
        image: ImageRef,
    },
    PullSkipped {
        policy: Pull,
    },
    /// So many bytes have arrived, counted before compression.
    Shipping {
        sent: u64,
        total: u64,
    },
    /// So many layers or files were sent, in so many compressed bytes.
    Shipped {
        is_image: bool,
        pieces: usize,
        of: usize,
        bytes: u64,
    },
    ShipSkipped,
    /// What the host had of it was of no use, so all of it is sent.
    ShippingWhole {
        why: String,
    },
    Loading,
    /// The old replica stops before the new one starts: it holds this port of the host, or may run
    /// only once.
    StopsFirst {
        port: Option<u16>,
    },
    /// The image declares a volume that the file does not mount.
    UncoveredVolume {
        path: String,
        volume: String,
    },
    /// A rollback goes on mounting this volume or folder, which its revision did not have.
    MountKept {
        name: String,
        path: String,
    },
    /// New replicas cannot start until these have drained and stopped.
    WaitingForRoom {
        leaving: Vec<ReplicaName>,
    },
    Starting {
        count: u32,
    },
    Running {
        replicas: Vec<ReplicaName>,
    },
    GatePassed {
        targets: u32,
    },
    Shifted {
        share: TrafficShare,
    },
    Held,
    /// So many of the new replicas serve.
    Rolling {
        ready: u32,
        of: u32,
    },
    Swapped,
    OnStandby {
        count: u32,
        duration: std::time::Duration,
    },
    OldStopped,
    /// The agent goes on with these by itself.
    OldLeaving {
        replicas: Vec<ReplicaName>,
        trouble: Option<String>,
    },
    /// A cluster goes on with these by itself.
    PodsLeaving {
        replicas: Vec<ReplicaName>,
    },
    /// The change was given up, and this runs again.
    WentBack {
        revision: Option<Revision>,
        is_deployed: bool,
    },
    Certificate(CertificateStatus),
    Halted,
    Transferred {
        bytes: u64,
    },
    VolumesRemoved {
        volumes: Vec<String>,
    },
    Deleted,
}
