//! What the agent needs of anything that runs replicas.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use std::{fmt, io};

use async_trait::async_trait;
use cutover_protocol::cargo::{Digest, RegistryLogin, TransferManifest};
use cutover_protocol::console::Size;
use cutover_protocol::report::{Image, LogLine};
use cutover_protocol::{Failure, Progress};
use cutover_spec::{
    ImageRef, NamedContainer, Pull, ReplicaName, ReplicaSpec, Revision, ServiceName, StopSpec,
};
use futures_util::stream::BoxStream;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{AssetCopy, Console, ExecRequest, Storage};

/// Where a slow call tells how it is getting on.
pub type ProgressSink<'a> = &'a (dyn Fn(Progress) + Send + Sync);

/// Every call may be repeated. A runtime sees only the replicas of its own installation.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// Gets and keeps the image, if there is one, and checks what a replica will need.
    async fn prepare(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        wish: Option<ImageRequest>,
        report: ProgressSink<'_>,
    ) -> Result<Option<Image>, Failure>;

    /// The image that a wish stands for, if it is present. Nothing is changed.
    async fn find_image(
        &self,
        service: &ServiceName,
        wish: &ImageRequest,
    ) -> Result<Option<Image>, Failure>;

    /// The pieces that must still come to the service's [`crate::Dock`] before it can be prepared.
    async fn lacking(
        &self,
        service: &ServiceName,
        cargo: &TransferManifest,
    ) -> Result<Vec<Digest>, Failure>;

    /// Writes an image of the service for [`Self::load_image`] on another host.
    async fn save_image(
        &self,
        service: &ServiceName,
        image: &Image,
        to: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> io::Result<()>;

    /// Gives the image as this host knows it. Only `prepare` keeps it.
    async fn load_image(
        &self,
        service: &ServiceName,
        image: &Image,
        from: Box<dyn AsyncRead + Send + Unpin>,
    ) -> io::Result<Image>;

    /// The TCP ports that an image says it listens on.
    async fn exposed_ports(&self, _: &Image) -> Vec<u16> {
        Vec::new()
    }

    /// Lets go of the service's images that are not in `kept`, and names those that it removed.
    async fn release_images(
        &self,
        service: &ServiceName,
        kept: &[Image],
    ) -> Result<Vec<String>, Failure>;

    /// Copies a revision's static files, and answers with the name of the copy.
    async fn copy_assets(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        image: Option<&Image>,
        order: AssetCopy,
    ) -> Result<String, Failure>;

    /// Creates a replica and starts it. Both this and `start` wait for its `init` containers.
    async fn create(&self, launch: &Launch) -> Result<(), Failure>;

    /// Starts a replica that has exited.
    async fn start(&self, name: &ReplicaName) -> Result<(), Failure>;

    /// Returns once the replica has ended.
    async fn stop(&self, name: &ReplicaName, stop: StopSpec) -> Result<(), Failure>;

    /// Stops one container of a replica, and leaves its others running.
    async fn interrupt(&self, container: &ReplicaName, stop: StopSpec) -> Result<(), Failure> {
        self.stop(container, stop).await
    }

    /// Removes a replica, and no volume but its scratch ones.
    async fn remove(&self, name: &ReplicaName) -> Result<(), Failure>;

    async fn inspect(&self, name: &ReplicaName) -> Result<Option<Instance>, Failure>;

    async fn list(&self) -> Result<Vec<Instance>, Failure>;

    /// Names each replica that starts, ends or goes after this call. The stream ends when the
    /// runtime is lost, and changes may have been missed by then.
    fn watch(&self) -> BoxStream<'static, RuntimeEvent>;

    /// Starts a command whose input and output the caller holds.
    async fn open(&self, errand: ExecRequest, terminal: Option<Size>) -> Result<Console, Failure>;

    async fn meter(&self, name: &ReplicaName) -> Option<ResourceUsage>;

    /// None where replicas mount nothing.
    fn storage(&self) -> Option<&dyn Storage> {
        None
    }

    fn logs(&self, name: &ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine>;
}

#[derive(Debug, Clone)]
pub enum ImageRequest {
    Tag {
        image: ImageRef,
        pull: Pull,
        login: Option<RegistryLogin>,
    },
    /// This very image: by its ID where it is present, and otherwise by its digest.
    Exact {
        image: Image,
        login: Option<RegistryLogin>,
    },
    /// What is at the service's dock. A process's folder stands in for an image.
    Shipped(TransferManifest),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchKind {
    Replica,
    /// It runs once, and publishes no port.
    Job,
}

/// What a replica has used so far.
#[derive(Debug, Clone, Copy)]
pub struct ResourceUsage {
    pub cpu_time: Duration,
    pub memory_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Launch {
    pub name: ReplicaName,
    pub kind: LaunchKind,
    pub service: ServiceName,
    pub revision: Revision,
    pub index: u32,
    pub template: ReplicaSpec,
    pub image: Option<Image>,
    /// Those of its other containers, by their names.
    pub container_images: BTreeMap<String, Image>,
}

impl Launch {
    /// One of its sidecars or `init` containers, as if it ran alone.
    pub(crate) fn of_container(&self, container: &NamedContainer) -> Self {
        Self {
            name: container.name_in(&self.name),
            kind: LaunchKind::Job,
            template: self.template.of_container(container),
            image: self.container_images.get(&container.name).cloned(),
            ..self.clone()
        }
    }

    /// Its own container, and then each other one with its name.
    pub(crate) fn containers(&self) -> Vec<(Option<String>, Self)> {
        let mut all = vec![(None, self.clone())];
        for container in self.template.extra_containers() {
            all.push((Some(container.name.clone()), self.of_container(container)));
        }
        all
    }
}

#[derive(Debug, Clone)]
pub struct RuntimeEvent {
    pub service: ServiceName,
    pub name: ReplicaName,
}

/// A container or process that carries a service's labels.
#[derive(Debug, Clone, PartialEq)]
pub struct Instance {
    pub name: ReplicaName,
    pub kind: LaunchKind,
    pub service: ServiceName,
    /// None for a stray, whose name and labels are not those of a replica.
    pub revision: Option<Revision>,
    pub index: u32,
    pub life: InstanceState,
}

#[derive(Debug, Clone, PartialEq)]
pub enum InstanceState {
    /// `started` tells one run from the next.
    Running {
        started: Timestamp,
        address: Option<Address>,
    },
    Exited(Exit),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: Option<i32>,
    pub out_of_memory: bool,
    /// The index of the sidecar that exited, where the replica's own container did not.
    pub sidecar: Option<usize>,
    /// Others of its containers still run.
    pub lingers: bool,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.sidecar.is_some() { "has a sidecar that exited" } else { "exited" })?;
        self.code.iter().try_for_each(|code| write!(f, " with code {code}"))?;
        if self.out_of_memory { f.write_str(" (out of memory)") } else { Ok(()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// A container has all the ports of an address.
    NamedContainer(IpAddr),
    /// A process has one port of loopback.
    Loopback(u16),
    /// The host cannot reach a rootless container's address, so the engine forwards ports of loopback
    /// to those of the proxy and the checks.
    Forwarded { own: IpAddr, ports: [Forward; Forward::MAX] },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Forward {
    pub container: u16,
    pub host: u16,
}

impl Forward {
    /// For one replica.
    pub const MAX: usize = 8;
}

impl Address {
    /// Where the port that the file names is found.
    pub fn socket(self, port: u16) -> SocketAddr {
        match self {
            Self::NamedContainer(address) => (address, port).into(),
            Self::Loopback(port) => (Ipv4Addr::LOCALHOST, port).into(),
            Self::Forwarded { own, ports } => match ports.iter().find(|it| it.container == port) {
                Some(forward) => (Ipv4Addr::LOCALHOST, forward.host).into(),
                None => (own, port).into(),
            },
        }
    }

    /// Whether a connection to `socket` leads to this replica.
    pub fn has(self, socket: SocketAddr) -> bool {
        match self {
            Self::Forwarded { ports, .. } => {
                ports.iter().any(|it| self.socket(it.container) == socket)
            }
            _ => self.socket(socket.port()) == socket,
        }
    }

    /// Where the other containers of its group reach it.
    pub fn in_group(self) -> Option<IpAddr> {
        match self {
            Self::NamedContainer(own) | Self::Forwarded { own, .. } => Some(own),
            Self::Loopback(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum LogSpan {
    Last(u32),
    /// The lines after a time, until the replica ends.
    Follow(Timestamp),
}

/// Reads `<time> <text>`, the form of the engine's log lines and of a keeper's.
pub(crate) fn log_line(replica: &ReplicaName, stamped: &[u8]) -> Option<LogLine> {
    let stamped = String::from_utf8_lossy(stamped);
    let (time, text) = stamped.split_once(' ')?;
    let text = text.trim_end_matches(['\n', '\r']).to_owned();
    Some(LogLine { time: time.parse().ok()?, replica: replica.clone(), text })
}
