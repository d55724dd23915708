//! Reads the host's resolv.conf from the agent's container, for the gateways and a group's members.
//!
//! The engine gives each container a copy of that file at its start, and never updates it. So the
//! agent mounts the folders that hold the original, which is often a link, and replaced by a rename.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use cutover_protocol::resolv_conf::{DNS_PORT, ResolvConf};
use cutover_spec::Engine;

const PATH: &str = "/etc/resolv.conf";
const HOST_ROOT: &str = "/host";
const MAX_LINKS: usize = 8;
/// Where systemd-resolved listens, and where it lists the servers that it asks.
const RESOLVED_STUB: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
const RESOLVED_PATH: &str = "/run/systemd/resolve/resolv.conf";

/// The mounts that the agent's container needs for this.
pub fn binds() -> [String; 2] {
    ["/etc", "/run"].map(|folder| format!("{folder}:{HOST_ROOT}{folder}:ro"))
}

pub struct HostDns {
    root: PathBuf,
    engine: Engine,
    /// What the engine gave the agent: the host's file, under any settings of the engine's own.
    own: ResolvConf,
    /// False if the engine is set to give containers other servers than the host's.
    uses_host_servers: bool,
}

impl HostDns {
    /// Call this at the agent's start, while its own file is up to date.
    pub fn new(engine: Engine) -> Self {
        let own = ResolvConf::parse(&std::fs::read_to_string(PATH).unwrap_or_default());
        Self::below(HOST_ROOT.into(), engine, own)
    }

    fn below(root: PathBuf, engine: Engine, own: ResolvConf) -> Self {
        let uses_host_servers = read(&root, PATH).is_none_or(|host| host.servers == own.servers);
        Self { root, engine, own, uses_host_servers }
    }

    /// The host's servers as they are now, for a gateway to ask. Empty if the first is on the host's
    /// loopback, to which only the engine leads.
    pub fn servers(&self) -> Option<Vec<SocketAddr>> {
        if !self.uses_host_servers {
            return None;
        }
        let mut servers = read(&self.root, PATH)?.servers;
        // Docker asks systemd-resolved, while Podman gives a container the servers behind it.
        if self.engine == Engine::Podman && servers == [RESOLVED_STUB] {
            servers = read(&self.root, RESOLVED_PATH)?.servers;
        }
        if servers.first()?.is_loopback() {
            return Some(Vec::new());
        }
        servers.retain(|server| !server.is_loopback());
        Some(servers.into_iter().map(|server| SocketAddr::new(server, DNS_PORT)).collect())
    }

    /// The resolver options that give a member `ndots:0`, so that it asks for a name as it stands before
    /// it tries a search domain. `wanted` is its `dns_opt`. None where the engine's default does that.
    pub fn member_options(&self, wanted: &[String]) -> Option<Vec<String>> {
        let mut options = wanted.to_vec();
        if options.is_empty() {
            options.clone_from(&self.own.options);
            let newer = read(&self.root, PATH).unwrap_or_default().options;
            options.extend(newer.into_iter().filter(|option| !self.own.options.contains(option)));
        }
        let count = options.len();
        options.retain(|option| !option.starts_with("ndots"));
        match self.engine {
            Engine::Podman => options.push("ndots:0".to_owned()),
            // Docker adds `ndots:0` by itself. If it is given any `ndots`, even that, its DNS server
            // forwards no name without a dot, and so no bare name reaches the gateway.
            Engine::Docker if wanted.is_empty() && options.len() == count => return None,
            // An empty list would bring the host's options back. This one is every resolver's default.
            Engine::Docker if options.is_empty() => options.push("timeout:5".to_owned()),
            Engine::Docker => {}
        }
        Some(options)
    }
}

/// Reads a file of the host. An absolute link leads where it does on the host.
fn read(root: &Path, path: &str) -> Option<ResolvConf> {
    let mut path = root.join(path.trim_start_matches('/'));
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else {
            return Some(ResolvConf::parse(&std::fs::read_to_string(path).ok()?));
        };
        // /var/run is a link to /run.
        path = match target.strip_prefix("/var").or_else(|_| target.strip_prefix("/")) {
            Ok(absolute) => root.join(absolute),
            Err(_) => path.parent()?.join(&target),
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(root: &Path, path: &str, text: &str) {
        let path = root.join(path.trim_start_matches('/'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn servers(dns: &HostDns) -> Option<String> {
        Some(dns.servers()?.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_servers_follow_the_hosts_file_unless_the_engine_has_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        write(root, PATH, "nameserver 192.0.2.1");
        write(root, RESOLVED_PATH, "nameserver 192.0.2.9");
        let start = |engine, own| HostDns::below(root.into(), engine, ResolvConf::parse(own));
        let docker = start(Engine::Docker, "nameserver 192.0.2.1");
        let podman = start(Engine::Podman, "nameserver 192.0.2.1");
        assert_eq!(servers(&start(Engine::Docker, "nameserver 192.0.2.7")), None);

        for (text, on_docker, on_podman) in [
            ("nameserver 192.0.2.2\nnameserver ::1", Some("192.0.2.2:53"), Some("192.0.2.2:53")),
            ("nameserver 127.0.0.1\nnameserver 192.0.2.2", Some(""), Some("")),
            ("nameserver 127.0.0.53", Some(""), Some("192.0.2.9:53")),
            ("", None, None),
        ] {
            write(root, PATH, text);
            assert_eq!(servers(&docker).as_deref(), on_docker, "{text}");
            assert_eq!(servers(&podman).as_deref(), on_podman, "{text}");
        }

        write(root, "/run/dhcp.conf", "nameserver 192.0.2.3");
        let link = root.join("etc/resolv.conf");
        for target in ["../run/dhcp.conf", "/run/dhcp.conf", "/var/run/dhcp.conf"] {
            std::fs::remove_file(&link).unwrap();
            symlink(target, &link).unwrap();
            assert_eq!(servers(&docker).as_deref(), Some("192.0.2.3:53"), "{target}");
        }
    }

    #[test]
    fn a_member_gets_ndots_0_whatever_its_file_the_host_or_the_engine_says() {
        let folder = tempfile::tempdir().unwrap();
        // The options of the agent's own file, of the host's, and of `dns_opt`.
        for (engine, own, host, wanted, expected) in [
            (Engine::Docker, "edns0", "edns0", "", None),
            (Engine::Docker, "edns0", "edns0 ndots:1", "", Some("edns0")),
            (Engine::Docker, "ndots:0", "", "", Some("timeout:5")),
            (Engine::Docker, "edns0", "edns0", "ndots:2", Some("timeout:5")),
            (Engine::Docker, "ndots:1", "ndots:1", "rotate", Some("rotate")),
            (Engine::Podman, "edns0", "edns0", "", Some("edns0 ndots:0")),
            (Engine::Podman, "", "", "ndots:2 rotate", Some("rotate ndots:0")),
        ] {
            let parse = |options: &str| ResolvConf::parse(&format!("options {options}"));
            write(folder.path(), PATH, &format!("options {host}"));
            let dns = HostDns::below(folder.path().into(), engine, parse(own));
            let options = dns.member_options(&parse(wanted).options).map(|all| all.join(" "));
            assert_eq!(options.as_deref(), expected, "{engine}: {own}, {host}, {wanted}");
        }
    }
}
