//! Runs an isolated installation on this machine: processes on loopback, with no root or engine.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::net::sockopt::socket_peercred;
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::cleanup::Cleanup;
use crate::{Artifacts, Endpoint, Project, Running, until};

/// A TCP port of loopback that nothing listens on, and that no other test will be given.
pub struct FreePort(UdpSocket);

impl FreePort {
    /// It lies below the ranges that replicas and outgoing connections use. Holding the UDP port of
    /// the same number keeps other test processes off it.
    pub fn reserve() -> Self {
        loop {
            let address = (Ipv4Addr::LOCALHOST, fastrand::u16(10_000..20_000));
            if let Ok(claim) = UdpSocket::bind(address)
                && TcpStream::connect(address).is_err()
            {
                return Self(claim);
            }
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Stands in for another program that has the port.
    pub fn occupy(&self) -> TcpListener {
        TcpListener::bind(self.address()).unwrap()
    }
}

/// On drop, or when the test is killed, `host reset` runs and the folder goes.
pub struct Local {
    artifacts: Artifacts,
    root: PathBuf,
    cleanup: Option<Cleanup>,
    listen: FreePort,
}

impl Local {
    /// It has this build already, since an upload would be most of a test's work.
    pub fn new(artifacts: Artifacts) -> Self {
        let (local, uploaded) = (Self::blank(artifacts), Self::uploaded(artifacts));
        fs::create_dir(local.home()).unwrap();
        let mut link = Command::new("cp");
        Running::start(link.arg("-Rs").arg(uploaded).arg(local.home())).finish().ok();
        local
    }

    /// The `bin` folder that a first deploy leaves, made once for each build.
    fn uploaded(artifacts: Artifacts) -> PathBuf {
        let (folder, _lock) = artifacts.locked_folder("uploaded", artifacts.cutover);
        let (bin, stamp) = (folder.join("bin"), folder.join("stamp"));
        let built = format!("{:?}", fs::metadata(artifacts.cutover).unwrap().modified().unwrap());
        if fs::read_to_string(&stamp).ok().as_ref() != Some(&built) {
            let local = Self::blank(artifacts);
            local.project("first").deploy("v1").ok();
            fs::remove_dir_all(&bin).ok();
            let mut copy = Command::new("cp");
            Running::start(copy.arg("-R").arg(local.home().join("bin")).arg(&bin)).finish().ok();
            fs::write(stamp, built).unwrap();
        }
        bin
    }

    /// A machine that has never seen cutover.
    pub fn blank(artifacts: Artifacts) -> Self {
        let folder = tempfile::Builder::new().prefix("cutover-local-").tempdir().unwrap();
        let root = folder.keep().canonicalize().unwrap();
        let mut local = Self { artifacts, root, cleanup: None, listen: FreePort::reserve() };
        let project = local.project("cleanup");
        let script = r#""$1" host reset --yes; rm -rf "$2""#;
        local.cleanup = Some(Cleanup::register(script, |shell| {
            shell.arg(artifacts.cutover).arg(&local.root).current_dir(project.path("."));
            shell.env_clear().envs(project.environment());
        }));
        local
    }

    /// One replica of the test app, as `default.SERVICE.web`.
    pub fn project(&self, service: &str) -> Project {
        let mut project = Project::new(&self.root, service, self.artifacts.cutover, None);
        project.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &self.root);
        project.env("CUTOVER_HOME", self.home());
        // This machine's own engine must stay out of it.
        project.env("DOCKER_HOST", format!("unix://{}/no-engine.sock", self.root.display()));
        fs::create_dir_all(self.roster(service)).unwrap();
        project.set("hosts", "[local]").set("command", json!([self.artifacts.app()]));
        project.set("proxy.listen", self.listen()).var("ROSTER", self.roster(service).display());
        project.var("LOOPBACK", 1);
        project
    }

    /// `CUTOVER_HOME`
    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// Ends this installation's agent with SIGKILL. The next command that changes something starts one.
    pub fn kill_agent(&self) {
        let socket = self.home().join("processes/agent.sock");
        let agent = socket_peercred(UnixStream::connect(&socket).unwrap()).unwrap().pid;
        kill_process(agent, Signal::KILL).unwrap();
        until("the agent is gone", || UnixStream::connect(&socket).is_err());
    }

    pub fn listen(&self) -> SocketAddr {
        self.listen.address()
    }

    /// The service, through the proxy.
    pub fn endpoint(&self, service: &str) -> Endpoint {
        Endpoint::new(self.listen(), &format!("{service}.test"))
    }

    /// The sorted versions of the service's live processes, by their own account.
    pub fn running(&self, service: &str) -> Vec<String> {
        let entries = fs::read_dir(self.roster(service)).unwrap().map(Result::unwrap);
        let mut versions: Vec<_> = entries
            .filter(|entry| File::open(entry.path()).unwrap().try_lock_shared().is_err())
            .map(|entry| entry.path().file_stem().unwrap().to_str().unwrap().to_owned())
            .collect();
        versions.sort();
        versions
    }

    fn roster(&self, service: &str) -> PathBuf {
        self.root.join("rosters").join(service)
    }
}
