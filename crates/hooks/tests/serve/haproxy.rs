//! Taking servers out of a real HAProxy.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cutover_protocol::hooks::{ListServers, RegisterUndo, Server, ServerName, Work};
use cutover_protocol::{Code, Failure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use crate::cli::{Cli, Machine, brief, until};
use crate::undo::undo;

const PROGRAM: &str = "/usr/sbin/haproxy";

/// What stands behind HAProxy. A request for `/held` waits for a permit.
struct App {
    is_healthy: AtomicBool,
    arrivals: Semaphore,
    releases: Semaphore,
}

impl App {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while stream.read_line(&mut head).await.is_ok_and(|length| length > 0) {
            if !head.ends_with("\r\n\r\n") {
                continue;
            }
            if std::mem::take(&mut head).contains("/held") {
                self.arrivals.add_permits(1);
                self.releases.acquire().await.unwrap().forget();
            }
            let status = if self.is_healthy.load(Ordering::SeqCst) { 200 } else { 500 };
            let response = format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n");
            stream.write_all(response.as_bytes()).await.ok();
        }
    }
}

struct Balancer {
    _process: Child,
    /// Its second socket with `level admin`.
    tcp: String,
    app: Arc<App>,
    cli: Cli,
    machine: Machine,
}

impl Balancer {
    /// Only the server `one` gets traffic, a request at a time.
    async fn start() -> Option<Self> {
        if !Path::new(PROGRAM).exists() {
            assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "CI needs {PROGRAM}");
            // Unlike `eprintln!`, this is shown for a test that passes.
            writeln!(std::io::stderr(), "left out: a test that needs {PROGRAM}").ok();
            return None;
        }
        let (arrivals, releases) = (Semaphore::new(0), Semaphore::new(0));
        let app = Arc::new(App { is_healthy: true.into(), arrivals, releases });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, served) = (listener.local_addr().unwrap().port(), app.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(served.clone().serve(stream));
            }
        });

        let machine = Machine::new();
        let folder = machine.path("").display().to_string();
        let settings = format!(
            "global
               maxconn 100
               stats socket {folder}admin.sock level admin
               stats socket {folder}operator.sock level operator
               stats socket fd@0 level admin
             defaults
               mode http
               timeout connect 1m
               timeout check 1m
               timeout client 1m
               timeout server 1m
             frontend web
               bind {folder}front.sock
               default_backend web
             backend web
               option httpchk
               server one 127.0.0.1:{port} check inter 50ms rise 2 fall 2 maxconn 1
               server named ipv4@localhost:{port} weight 0
               server off 127.0.0.1:{port} weight 0 disabled
             backend kinds
               server plain 127.0.0.1:{port}
               server spare 127.0.0.1:{port} backup
               server light 127.0.0.1:{port} weight 0
               server lightened 127.0.0.1:{port}
               server drained 127.0.0.1:{port}
               server stopping 127.0.0.1:{port}
               server off 127.0.0.1:{port} disabled
               server follower 127.0.0.1:{port} track web/one
             backend slow
               option httpchk
               server one 127.0.0.1:{port} check inter 10ms rise 1 fall 100000\n"
        );
        std::fs::write(machine.path("haproxy.cfg"), settings).unwrap();
        // Handed over as its input, so that no other test can take the port.
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let tcp = socket.local_addr().unwrap().to_string();
        let mut command = Command::new(PROGRAM);
        command.args(["-db", "-f"]).arg(machine.path("haproxy.cfg")).kill_on_drop(true);
        command.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null());
        let _process = command.spawn().unwrap();
        let mut balancer = Self { _process, tcp, app, cli: machine.connect(), machine };
        until("HAProxy answers", async || balancer.survey("admin.sock", "web").await.is_ok()).await;
        Some(balancer)
    }

    fn name(&self, backend: &str, server: &str) -> ServerName {
        let socket = self.machine.path("admin.sock").display().to_string();
        ServerName { socket, backend: backend.into(), server: server.into() }
    }

    async fn perform(&mut self, work: Work) -> Result<(), Failure> {
        self.cli.perform(self.machine.task(work)).await.map(drop)
    }

    async fn survey(&mut self, socket: &str, backend: &str) -> Result<Vec<Server>, Failure> {
        let socket = self.machine.path(socket).display().to_string();
        self.cli.ask(ListServers { socket, backend: backend.into() }).await
    }

    /// Whether a server of `web` is enabled, and whether it is up.
    async fn state(&mut self, name: &str) -> (bool, bool) {
        let servers = self.survey("admin.sock", "web").await.unwrap();
        let server = servers.iter().find(|server| server.name == name).unwrap();
        (server.is_enabled, server.is_up)
    }

    async fn send(&self, socket: &str, text: &str) -> UnixStream {
        let mut stream = UnixStream::connect(self.machine.path(socket)).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    async fn get(&self, path: &str) -> UnixStream {
        self.send("front.sock", &format!("GET {path} HTTP/1.1\r\nHost: web\r\n\r\n")).await
    }

    async fn ask(&self, command: &str) -> String {
        let (mut stream, mut answer) = (self.send("admin.sock", command).await, String::new());
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }
}

async fn status(client: &mut UnixStream) -> String {
    let mut start = [0; 12];
    client.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

fn put_back(server: &ServerName, was_up: bool) -> Work {
    Work::PutBack { server: server.clone(), was_up }
}

#[tokio::test]
async fn a_survey_gives_addresses_and_states_over_either_kind_of_socket() {
    let Some(mut lb) = Balancer::start().await else { return };
    let server = |name: &str, addresses: &[&str], is_on| Server {
        name: name.into(),
        addresses: addresses.iter().map(|it| it.to_string()).collect(),
        is_enabled: is_on,
        is_up: is_on,
        is_failing: false,
        has_weight: name == "one",
        is_backup: false,
        tracks: None,
    };
    let expected = [
        server("one", &["127.0.0.1"], true),
        server("named", &["127.0.0.1", "localhost"], true),
        server("off", &["127.0.0.1"], false),
    ];
    assert_eq!(lb.survey("admin.sock", "web").await.unwrap(), expected);
    let over_tcp = ListServers { socket: lb.tcp.clone(), backend: "web".into() };
    assert_eq!(lb.cli.ask(over_tcp).await.unwrap(), expected);

    lb.perform(Work::TakeOut(lb.name("web", "off"))).await.unwrap();
    assert_eq!(lb.state("off").await, (false, false), "it stays in maintenance");
    lb.ask("set server web/off state ready\n").await;
    assert_eq!(lb.state("off").await, (true, true));
}

#[tokio::test]
async fn only_a_server_that_gets_new_requests_counts_as_serving() {
    let Some(mut lb) = Balancer::start().await else { return };
    lb.ask("set weight kinds/lightened 0\n").await;
    lb.ask("set server kinds/drained state drain\n").await;
    lb.ask("set server kinds/stopping health stopping\n").await;
    let servers = lb.survey("admin.sock", "kinds").await.unwrap();
    let serving = servers.iter().filter(|server| server.is_serving());
    let serving: Vec<_> = serving.map(|server| (&*server.name, server.tracks.as_deref())).collect();
    assert_eq!(serving, [("plain", None), ("follower", Some("web/one"))]);

    lb.app.is_healthy.store(false, Ordering::SeqCst);
    until("a server that fails its checks does not count, though it is still up", async || {
        let server = lb.survey("admin.sock", "slow").await.unwrap().remove(0);
        server.is_up && !server.is_serving()
    })
    .await;
}

#[tokio::test]
async fn taking_out_waits_for_requests_but_not_for_idle_connections() {
    let Some(mut lb) = Balancer::start().await else { return };
    let one = lb.name("web", "one");
    let mut client = lb.get("/held").await;
    lb.app.arrivals.acquire().await.unwrap().forget();

    let impatient = lb.cli.begin(brief(lb.machine.task(Work::TakeOut(one.clone())))).await;
    let (lines, result) = lb.cli.finish(impatient).await;
    result.unwrap();
    assert_eq!(lines[0].text, "web/one still has 1 request after 200ms");
    assert_eq!(lb.state("one").await, (false, true));
    assert_eq!(status(&mut lb.get("/").await).await, "503");

    let patient = lb.cli.begin(lb.machine.task(Work::TakeOut(one.clone()))).await;
    assert!(lb.cli.is_waiting(&patient).await);
    lb.app.releases.add_permits(1);
    assert_eq!(status(&mut client).await, "200");
    let (lines, result) = lb.cli.finish(patient).await;
    assert!(lines.is_empty() && result.is_ok());

    for _ in 0..2 {
        lb.perform(put_back(&one, true)).await.unwrap();
        assert_eq!(status(&mut lb.get("/").await).await, "200");
    }
}

#[tokio::test]
async fn putting_back_waits_for_the_checks_only_if_it_was_up() {
    let Some(mut lb) = Balancer::start().await else { return };
    let one = lb.name("web", "one");
    lb.perform(Work::TakeOut(one.clone())).await.unwrap();
    lb.app.is_healthy.store(false, Ordering::SeqCst);
    until("its checks fail while it is out", async || !lb.state("one").await.1).await;

    let failure = lb.cli.perform(brief(lb.machine.task(put_back(&one, true)))).await.unwrap_err();
    assert_eq!(failure.message, "web/one is ready in HAProxy, but was not up within 200ms");
    assert_eq!(failure.details, ["its status is DOWN, and its last check gave L7STS"]);
    assert_eq!(lb.state("one").await, (true, false));
    lb.perform(Work::TakeOut(one.clone())).await.unwrap();
    lb.perform(put_back(&one, false)).await.unwrap();
    lb.perform(put_back(&lb.name("web", "named"), true)).await.unwrap();

    until("`slow` fails", async || lb.ask("show stat slow 4 -1\n").await.contains("L7STS")).await;
    let failing = lb.cli.begin(lb.machine.task(put_back(&lb.name("slow", "one"), true))).await;
    let down = lb.cli.begin(lb.machine.task(put_back(&one, true))).await;
    assert!(lb.cli.is_waiting(&failing).await && lb.cli.is_waiting(&down).await);
    lb.app.is_healthy.store(true, Ordering::SeqCst);
    lb.cli.finish(failing).await.1.unwrap();
    lb.cli.finish(down).await.1.unwrap();
    assert_eq!(lb.state("one").await, (true, true));
}

#[tokio::test]
async fn a_server_is_back_when_the_cli_goes_in_the_middle_of_a_drain() {
    let Some(mut lb) = Balancer::start().await else { return };
    let (one, mut doomed) = (lb.name("web", "one"), lb.machine.connect());
    let _client = lb.get("/held").await;
    lb.app.arrivals.acquire().await.unwrap().forget();
    let undo = undo(Some("h1"), lb.machine.task(put_back(&one, true)));
    doomed.ask(RegisterUndo { number: 1, undo }).await.unwrap();
    doomed.begin(lb.machine.task(Work::TakeOut(one))).await;
    until("it is out", async || !lb.state("one").await.0).await;
    doomed.close().await;
    assert_eq!(lb.state("one").await, (true, true));
}

#[tokio::test]
async fn each_mistake_has_its_own_message_and_hint() {
    let Some(mut lb) = Balancer::start().await else { return };
    drop(UnixListener::bind(lb.machine.path("stale.sock")).unwrap());
    for (socket, backend, server, message, hint) in [
        ("none.sock", "web", "one", "there is no socket at /", "`stats socket PATH"),
        ("stale.sock", "web", "one", "nothing listens at /", "start HAProxy"),
        ("front.sock", "web", "one", "does not answer as HAProxy's runtime API", "`stats socket`"),
        ("operator.sock", "web", "one", "has level operator, not admin", "add `level admin`"),
        ("admin.sock", "wbe", "one", "has no backend `wbe`", "haproxy.backend"),
        ("admin.sock", "web;help", "one", "has no backend `web;help`", "haproxy.backend"),
        ("admin.sock", "web", "one;help", "`web` has no server `one;help`", "haproxy.servers"),
    ] {
        let socket = lb.machine.path(socket).display().to_string();
        let name = ServerName { socket, ..lb.name(backend, server) };
        for work in [put_back(&name, true), Work::TakeOut(name)] {
            let failure = lb.perform(work).await.unwrap_err();
            assert_eq!(failure.code, Code::Balancer);
            assert!(failure.message.contains(message), "{failure}");
            assert!(failure.hint.unwrap().contains(hint), "{message}");
        }
    }
    assert_eq!(lb.state("one").await, (true, true));
}
