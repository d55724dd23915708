//! Describes etcd as an accessory, with mutual TLS on both of its ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use cutover_protocol::agent::{Declared, PrepareSource, Settings};
use cutover_protocol::peers::{OwnEtcd, PeerInfo};
use cutover_protocol::status::ServiceStatus;
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    Check, ContainerSpec, HealthSpec, Host, ImageRef, Mount, MountSource, Port, Protocol, Pull,
    ReplicaSpec, Revision, ServiceName, WorkloadKind,
};

const DEFAULT_IMAGE: &str = "quay.io/coreos/etcd:v3.5.21";
const NAME: &str = "default.cutover-etcd";
const PROGRAM: &str = "/usr/local/bin/etcd";
const CERTIFICATES: &str = "/cutover";
const DATA: &str = "/data";
/// In the container. The last serves `/health`, and is not published.
const CLIENT_PORT: u16 = 2379;
const MEMBER_PORT: u16 = 2380;
const HEALTH_PORT: u16 = 2381;

fn constant<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, Failure> {
    text.parse().map_err(|error: T::Err| Failure::new(Code::Internal, error.to_string()))
}

pub fn name() -> Result<ServiceName, Failure> {
    constant(NAME)
}

pub fn default_image() -> Result<ImageRef, Failure> {
    constant(DEFAULT_IMAGE)
}

/// The port for clients comes after that for peers, and the one for members after that.
pub fn next_port(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port().saturating_add(1))
}

fn volume(etcd: &OwnEtcd) -> String {
    format!("cutover-etcd-{}", etcd.token)
}

/// Whether it is a member of this very etcd, and no earlier one.
pub fn is_of(status: &ServiceStatus, etcd: &OwnEtcd) -> bool {
    status.volumes.contains(&volume(etcd))
}

fn command(etcd: &OwnEtcd, own: SocketAddr) -> Vec<String> {
    let name = |address: SocketAddr| address.to_string().replace(['[', ']'], "");
    let member = |address: SocketAddr| format!("{}=https://{}", name(address), next_port(address));
    let all: Vec<_> = etcd.members.iter().map(|it| member(it.address)).collect();
    let [pair, root] = OwnEtcd::FILES.map(|file| format!("{CERTIFICATES}/{file}"));
    let mut words = vec![
        PROGRAM.to_owned(),
        format!("--name={}", name(own)),
        format!("--data-dir={DATA}/etcd"),
        format!("--listen-client-urls=https://0.0.0.0:{CLIENT_PORT}"),
        format!("--advertise-client-urls=https://{own}"),
        format!("--listen-peer-urls=https://0.0.0.0:{MEMBER_PORT}"),
        format!("--initial-advertise-peer-urls=https://{}", next_port(own)),
        format!("--listen-metrics-urls=http://0.0.0.0:{HEALTH_PORT}"),
        format!("--initial-cluster={}", all.join(",")),
        format!("--initial-cluster-token={}", etcd.token),
        "--auto-compaction-retention=1h".to_owned(),
        // A member that returns from a partition then forces no election.
        "--pre-vote".to_owned(),
    ];
    for side in ["", "peer-"] {
        words.extend([
            format!("--{side}cert-file={pair}"),
            format!("--{side}key-file={pair}"),
            format!("--{side}trusted-ca-file={root}"),
            format!("--{side}client-cert-auth"),
        ]);
    }
    words
}

/// The member that serves clients at `own`, on the host that `seen` is of.
pub fn source(etcd: &OwnEtcd, own: SocketAddr, seen: &PeerInfo) -> PrepareSource {
    let address: IpAddr = match own.ip() {
        address if seen.addresses.contains(&address) => address,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let publish = |(host, container): (SocketAddr, u16)| Port {
        address,
        host: Some(host.port()),
        container,
        protocol: Protocol::Tcp,
    };
    let mount = |source, target: &str, read_only| Mount {
        source,
        target: target.to_owned(),
        read_only,
        driver: None,
    };
    let folder = Path::to_string_lossy(&seen.etcd_folder).into_owned();
    let check =
        Check::Http { path: "/health".to_owned(), port: HEALTH_PORT, headers: Default::default() };
    // Behind NAT a member's connections do not come from the address in its certificate. As a
    // variable, it does no harm to a release that has dropped the flag.
    let behind_nat = ("ETCD_EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION".into(), "true".into());
    let app = ContainerSpec {
        image: Some(etcd.image.clone()),
        command: command(etcd, own),
        vars: [behind_nat].into(),
        mounts: vec![
            mount(MountSource::Volume(volume(etcd)), DATA, false),
            mount(MountSource::Path(folder), CERTIFICATES, true),
        ],
        health: HealthSpec {
            check: Some(check),
            interval: Duration::from_secs(3),
            ..HealthSpec::default()
        },
        ..ContainerSpec::default()
    };
    let template = ReplicaSpec {
        kind: WorkloadKind::Accessory,
        ports: [(own, CLIENT_PORT), (next_port(own), MEMBER_PORT)].map(publish).into(),
        ..ReplicaSpec::new(app)
    };
    let hosts: Vec<Host> = etcd.members.iter().map(|member| member.host.clone()).collect();
    PrepareSource::File(Box::new(Declared {
        revision: revision(etcd),
        template,
        pull: Pull::Missing,
        exact_image: None,
        exact_container_images: Default::default(),
        transfer: None,
        login: None,
        replicas: 1,
        keeps_webhooks: false,
        settings: Settings { hosts, ..Settings::default() },
    }))
}

pub fn revision(etcd: &OwnEtcd) -> Revision {
    Revision::of_content(etcd.token.as_bytes())
}
