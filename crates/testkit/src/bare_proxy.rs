//! Runs the real proxy as a process without an agent, so that it can be measured.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::until;

pub struct BareProxy {
    child: Child,
    home: TempDir,
}

impl BareProxy {
    /// `launcher` is a command that ends in the binary, such as `taskset -c 0 cutover`.
    pub fn start(launcher: &[&str]) -> Self {
        let home = tempfile::tempdir().unwrap();
        // It leaves its session, so only this ends it with a test that is killed.
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).args(launcher).arg("proxy").arg(home.path());
        // What the bridge tells it in a deploy.
        command.env("CUTOVER_BUNDLE", home.path()).env("CUTOVER_BUILD", "bare");
        let proxy = Self { child: command.spawn().unwrap(), home };
        until("the proxy listens", || proxy.connect().is_some());
        proxy
    }

    /// A route of every name to one app.
    pub fn route(listen: SocketAddr, app: SocketAddr) -> Value {
        json!({
            "service": "default.app.web",
            "listen": {"address": listen.ip(), "port": listen.port()},
            "hosts": ["*"],
            "targets": [{"name": "default.app.web.v1", "revision": "v1", "address": app}],
            "hold": Duration::ZERO,
            "is_withdrawn": false,
        })
    }

    pub fn set(&self, route: Value) {
        self.call(json!({"set": route}));
    }

    /// What `verify` would read of the app.
    pub fn request_stats(&self) -> Value {
        self.call(json!({"tallies": "default.app.web"}))["v1"].take()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn call(&self, request: Value) -> Value {
        let (mut stream, mut line) = (self.connect().unwrap(), String::new());
        // As long as an agent waits.
        stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        BufReader::new(stream).read_line(&mut line).unwrap();
        let answer: Result<Value, Value> = serde_json::from_str(&line).unwrap();
        answer.unwrap()
    }

    fn connect(&self) -> Option<UnixStream> {
        let is_socket = |path: &PathBuf| path.extension().is_some_and(|it| it == "sock");
        // As the proxy sees it, since a launcher may mount a disk of its own there.
        let home = format!("/proc/{}/root{}", self.pid(), self.home.path().display());
        let mut paths = fs::read_dir(home).ok()?.flatten().map(|entry| entry.path());
        UnixStream::connect(paths.find(is_socket)?).ok()
    }
}

impl Drop for BareProxy {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// `field` is `VmRSS` for the resident memory of a process, or `VmHWM` for its peak.
pub fn memory_kib(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// For this process and those that it starts.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
