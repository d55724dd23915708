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

const DEFAULT_IMAGE: &str = "quay.io/coreos/etcd:v3.6.16";
/// Those of earlier releases, which no user has chosen.
const FORMER_DEFAULTS: [&str; 1] = ["quay.io/coreos/etcd:v3.5.21"];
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

/// The image that is named, or else the one that was named before. Another image means another
/// etcd with empty volumes, so no version ever opens the data of one that is too far from it.
pub fn image(named: Option<&ImageRef>, old: Option<&ImageRef>) -> Result<ImageRef, Failure> {
    let chosen = old.filter(|old| !FORMER_DEFAULTS.contains(&old.to_string().as_str()));
    named.or(chosen).cloned().map_or_else(|| constant(DEFAULT_IMAGE), Ok)
}

/// Behind NAT a member's connections do not come from the address in its certificate, so that check
/// is skipped. Before 3.6 etcd has only the first name of the setting, and after it only the second;
/// 3.6 refuses to get both. As a variable, a name that etcd does not know does no harm.
fn skip_address_check(image: &ImageRef) -> &'static str {
    let text = image.to_string();
    let tagged = text.split('@').next().unwrap_or_default();
    let tag = tagged.rsplit_once(':').map_or("latest", |(_, tag)| tag);
    let mut numbers = tag.trim_start_matches('v').split(['.', '-']).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= (3, 6) => {
            "ETCD_PEER_SKIP_CLIENT_SAN_VERIFICATION"
        }
        _ => "ETCD_EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION",
    }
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
    let mount = |source: MountSource, target: &str, read_only| Mount {
        relabels: matches!(source, MountSource::Path(_)),
        read_only,
        ..Mount::new(source, target)
    };
    let folder = Path::to_string_lossy(&seen.etcd_folder).into_owned();
    let check =
        Check::Http { path: "/health".to_owned(), port: HEALTH_PORT, headers: Default::default() };
    let app = ContainerSpec {
        image: Some(etcd.image.clone()),
        command: command(etcd, own),
        vars: [(skip_address_check(&etcd.image).into(), "true".into())].into(),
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
        keeps_image: false,
        data: Default::default(),
        settings: Settings { hosts, ..Settings::default() },
    }))
}

pub fn revision(etcd: &OwnEtcd) -> Revision {
    Revision::of_content(etcd.token.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_gets_the_name_of_the_setting_that_it_knows() {
        let digest = format!("etcd:v3.7.0@sha256:{}", "a".repeat(64));
        for (image, is_experimental) in [
            ("etcd:3", true),
            ("registry.test:5000/etcd", true),
            (FORMER_DEFAULTS[0], true),
            (DEFAULT_IMAGE, false),
            ("registry.k8s.io/etcd:3.10.1-0", false),
            (&digest, false),
        ] {
            let name = skip_address_check(&image.parse().unwrap());
            assert_eq!(name.contains("EXPERIMENTAL"), is_experimental, "{image}");
        }
    }

    #[test]
    fn a_former_default_is_replaced_and_a_choice_is_kept() {
        let [former, own]: [ImageRef; 2] =
            [FORMER_DEFAULTS[0], "etcd:3"].map(|name| name.parse().unwrap());
        assert_eq!(image(None, Some(&former)).unwrap().to_string(), DEFAULT_IMAGE);
        assert_eq!(image(None, Some(&own)).unwrap(), own);
        assert_eq!(image(Some(&former), Some(&own)).unwrap(), former);
    }
}
