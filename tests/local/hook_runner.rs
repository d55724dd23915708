//! Tests the hook runner as a process: its environment, its signals, and what it leaves on a host.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_protocol::bridge::MARKER;
use cutover_protocol::call::{Answer, Body, Call, Method};
use cutover_protocol::hooks::{RegisterUndo, RunTask, Task, Undo, Work};
use cutover_spec::{HttpBody, HttpCall};
use cutover_testkit::{FreePort, Running, Signal, until};
use rustix::process::{Pid, kill_process};

use crate::ARTIFACTS;

/// The bridge, as a launcher would start it under `nohup`.
fn bridge(home: &Path, access: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"trap '' HUP INT QUIT USR1; exec "$0" bridge "$1""#, ARTIFACTS.cutover]);
    command.arg(format!("{access}/process")).env_clear().env("PATH", "/usr/bin:/bin");
    command.env("HOME", home).env("CUTOVER_HOME", home.join("own"));
    command.env("CUTOVER_BUNDLE", home.join("own/bin/this")).env("CUTOVER_BUILD", "this");
    command.env("DOCKER_HOST", format!("unix://{}/no-engine.sock", home.display()));
    command
}

fn task(work: Work) -> Task {
    Task { work, env: Default::default(), workdir: None, timeout: Duration::from_secs(15) }
}

struct Runner(Child, Lines<BufReader<ChildStdout>>);

impl Runner {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let opening: Vec<_> = lines.by_ref().take(3).map(Result::unwrap).collect();
        assert_eq!(opening, ["", MARKER, "\"ready\""]);
        Self(child, lines)
    }

    fn ask<M: Method>(&mut self, method: M) -> Result<M::Reply, Failure> {
        let call = cutover_protocol::lines::encode(&Call { id: 1, request: method.into_request() });
        self.0.stdin.as_ref().unwrap().write_all(&call.unwrap()).unwrap();
        loop {
            let answer: Answer = serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap();
            if let Body::Done(result) = answer.body {
                return result.map(|reply| serde_json::from_value(reply).unwrap());
            }
        }
    }

    fn perform(&mut self, work: Work) -> Result<String, Failure> {
        self.ask(RunTask { ticket: 1, task: task(work) }).map(|output| output.0.unwrap())
    }

    /// The undo makes this file.
    fn owe(&mut self, file: &str) {
        let (service, step) = ("default.shop.web".parse().unwrap(), "out".into());
        let task = task(Work::Run(format!("touch {file}")));
        let undo = Undo { service, host: None, step, task, retries: 0, delay: Duration::ZERO };
        self.ask(RegisterUndo { number: 1, undo }).unwrap();
    }

    fn end_with(mut self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        until("the runner ends", || self.0.try_wait().unwrap().is_some());
    }
}

impl Drop for Runner {
    /// Waiting closes its input first.
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
fn a_step_starts_at_home_without_cutovers_variables_or_ignored_signals() {
    let home = tempfile::tempdir().unwrap();
    let mut runner = Runner::start(&mut bridge(home.path(), "steps"));
    let said = runner.perform(Work::Run("touch here; env".into())).unwrap();
    assert!(said.contains("HOME=") && !said.contains("CUTOVER_B"), "{said}");
    assert!(home.path().join("here").exists());
    for signal in ["HUP", "INT", "PIPE", "USR1"] {
        let failure = runner.perform(Work::Run(format!("kill -{signal} $$"))).unwrap_err();
        assert!(failure.message.starts_with("was killed by signal"), "{failure}");
    }
}

#[test]
fn a_signal_makes_a_runner_pay_and_a_reset_pays_for_one_that_was_killed() {
    let home = tempfile::tempdir().unwrap();
    for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::KILL] {
        let mut runner = Runner::start(&mut bridge(home.path(), "steps"));
        runner.owe("paid");
        runner.end_with(signal);
        assert_eq!(fs::remove_file(home.path().join("paid")).is_ok(), signal != Signal::KILL);
    }
    Running::start(&mut bridge(home.path(), "reset")).finish().ok().says("absent");
    assert!(home.path().join("paid").exists() && !home.path().join("own").exists());
}

#[test]
fn a_delegate_keeps_three_builds() {
    let home = tempfile::tempdir().unwrap();
    let bundles = home.path().join("own/bin");
    for build in ["this", "a", "b", "c", "d"] {
        fs::create_dir_all(bundles.join(build).join("root")).unwrap();
        fs::write(bundles.join(build).join("root/cutover"), "").unwrap();
    }
    drop(Runner::start(&mut bridge(home.path(), "undos")));
    assert_eq!(fs::read_dir(&bundles).unwrap().count(), 3);
    assert!(bundles.join("this").exists());
}

#[test]
fn https_trusts_the_machines_roots_and_uses_no_proxy() {
    let home = tempfile::tempdir().unwrap();
    let openssl = |arguments: &str| {
        Running::start(Command::new("openssl").args(arguments.split(' ')).current_dir(&home))
    };
    for name in ["own", "other"] {
        let request = format!(
            "req -x509 -newkey ed25519 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        openssl(&request).finish().ok();
    }
    let (port, proxy) = (FreePort::reserve(), FreePort::reserve());
    let address = port.address();
    let server = openssl(&format!("s_server -www -cert own.pem -key own.key -accept {address}"));
    server.wait_for("ACCEPT");
    let get_trusting = |roots: &str| {
        let mut command = bridge(home.path(), "steps");
        command.env("SSL_CERT_FILE", home.path().join(roots));
        command.env("ALL_PROXY", format!("http://{}", proxy.address()));
        let (method, url) = ("GET".into(), format!("https://{address}/"));
        let (headers, statuses) = Default::default();
        let call = HttpCall { method, url, headers, body: HttpBody::None, statuses };
        Runner::start(&mut command).perform(Work::Http(call))
    };
    assert!(get_trusting("own.pem").unwrap().contains("s_server"));
    assert!(get_trusting("other.pem").unwrap_err().message.contains("UnknownIssuer"));
    assert!(get_trusting("none.pem").unwrap_err().message.contains("`ca-certificates`"));
}
