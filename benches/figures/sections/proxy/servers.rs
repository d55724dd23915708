//! Starts the app and the three proxies.
//!
//! All do the same work: they keep their connections to the app, set the same forwarding headers,
//! and log nothing. nginx buffers bodies as cutover does, up to 1 MiB in memory and the rest in a
//! file. HAProxy cannot, and streams them.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use cutover_testkit::{BareProxy, FreePort, Running, json, until};
use tempfile::TempDir;

use crate::process::Process;

const PROXY_CORE: &str = "0";
const NGINX: &str = "/usr/sbin/nginx";
const HAPROXY: &str = "/usr/sbin/haproxy";

pub struct Bench {
    binary: String,
    cores: usize,
    app_port: FreePort,
    app: Option<Running>,
    folder: TempDir,
}

pub struct Contender {
    pub plain: FreePort,
    pub secure: FreePort,
    server: Server,
}

enum Server {
    Ours(BareProxy),
    Peer(Running),
}

impl Bench {
    pub fn start(binary: String) -> Self {
        let cores = thread::available_parallelism().unwrap().get();
        assert!(cores >= 2, "the benchmark needs two cores");
        let folder = tempfile::tempdir().unwrap();
        let mut bench = Self { binary, cores, app_port: FreePort::reserve(), app: None, folder };
        let app = bench.app_port.address();
        bench.make_certificate();
        bench.write("large", &"x".repeat(1_000_000));
        bench.write("upload.lua", r#"wrk.method = "POST"; wrk.body = string.rep("x", 4000000)"#);
        // `return` answers before it has read a body, so the app passes an upload on, without its body.
        let server = format!(
            "sendfile on; client_body_buffer_size 8m;
             server {{
               listen {app} backlog=4096;
               root {};
               location = / {{ return 200 {}; }}
               location = /upload {{
                 proxy_pass http://{app}/;
                 proxy_pass_request_body off;
                 proxy_set_header Content-Length '';
               }}
             }}",
            bench.folder.path().display(),
            "x".repeat(1000)
        );
        bench.app = Some(bench.nginx(bench.beside_the_proxy(NGINX), "app", &server));
        wait_for(&bench.app_port);
        bench
    }

    pub fn describe_peers(&self) -> String {
        let version = |program| Running::start(Command::new(program).arg("-v")).finish().printed();
        let [haproxy, nginx] = [HAPROXY, NGINX].map(version);
        let number = |text: &str| text.split_whitespace().nth(2).unwrap_or_default().to_owned();
        format!("HAProxy {} and {}", number(&haproxy), number(&nginx).replace('/', " "))
    }

    /// Fresh ones, in the order of the table's columns.
    pub fn contenders(&self) -> [Contender; 3] {
        [Self::start_cutover, Self::start_haproxy, Self::start_nginx].map(|start| {
            let (plain, secure) = (FreePort::reserve(), FreePort::reserve());
            let server = start(self, &plain, &secure);
            wait_for(&plain);
            Contender { plain, secure, server }
        })
    }

    pub fn beside_the_proxy(&self, program: &str) -> Command {
        pinned(&format!("1-{}", self.cores - 1), program)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start_cutover(&self, plain: &FreePort, secure: &FreePort) -> Server {
        let proxy = BareProxy::start(&["taskset", "-c", PROXY_CORE, &self.binary]);
        let [chain, key] =
            ["cert.pem", "cert.pem.key"].map(|it| fs::read_to_string(self.path(it)).unwrap());
        let (starts, expires) = (jiff::Timestamp::UNIX_EPOCH, jiff::Timestamp::MAX);
        let certificate = json!({
            "names": ["app.test"], "starts": starts, "expires": expires, "chain": chain, "key": key,
        });
        let mut route = BareProxy::route(plain.address(), self.app_port.address());
        let port = secure.address().port();
        route["https"] = json!({"port": port, "redirect": false, "certificates": [certificate]});
        proxy.set(route);
        Server::Ours(proxy)
    }

    fn start_haproxy(&self, plain: &FreePort, secure: &FreePort) -> Server {
        let (plain, secure, app) = (plain.address(), secure.address(), self.app_port.address());
        let certificate = self.path("cert.pem").display().to_string();
        let settings = format!(
            "global
               nbthread 1
               maxconn 10100
               no strict-limits
             listen proxy
               mode http
               bind {plain}
               bind {secure} ssl crt {certificate} alpn h2,http/1.1
               timeout connect 5s
               timeout client 620s
               timeout server 60s
               http-reuse always
               option forwardfor
               http-request set-header X-Forwarded-Host %[req.hdr(host)]
               http-request set-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
               server app {app}\n"
        );
        let file = self.write("haproxy.cfg", &settings);
        Server::Peer(Running::start(pinned(PROXY_CORE, HAPROXY).args(["-db", "-f"]).arg(file)))
    }

    fn start_nginx(&self, plain: &FreePort, secure: &FreePort) -> Server {
        let (plain, secure, app) = (plain.address(), secure.address(), self.app_port.address());
        let server = format!(
            "upstream app {{ server {app}; keepalive 128; keepalive_requests 100000000; }}
             server {{
               listen {plain} backlog=4096;
               listen {secure} ssl http2;
               ssl_certificate cert.pem;
               ssl_certificate_key cert.pem.key;
               ssl_protocols TLSv1.3;
               location / {{
                 proxy_pass http://app;
                 proxy_http_version 1.1;
                 proxy_buffers 8 128k;
                 client_body_buffer_size 1m;
                 proxy_set_header Connection '';
                 proxy_set_header Host $http_host;
                 proxy_set_header X-Forwarded-For $remote_addr;
                 proxy_set_header X-Forwarded-Host $http_host;
                 proxy_set_header X-Forwarded-Proto $scheme;
               }}
             }}"
        );
        Server::Peer(self.nginx(pinned(PROXY_CORE, NGINX), "proxy", &server))
    }

    fn nginx(&self, mut command: Command, name: &str, http: &str) -> Running {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid {name}.pid; error_log stderr;
             events {{ worker_connections 12000; }}
             http {{ access_log off; keepalive_requests 100000000; keepalive_timeout 620s;
                     client_max_body_size 0;
                     {temporary} {http} }}"
        );
        let file = self.write(&format!("{name}.conf"), &settings);
        Running::start(command.arg("-p").arg(self.folder.path()).arg("-c").arg(file))
    }

    fn make_certificate(&self) {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
            -subj /CN=app.test -keyout cert.pem.key -out cert.pem";
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split(' ')).current_dir(self.folder.path());
        Running::start(&mut openssl).finish().ok();
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }
}

impl Contender {
    pub fn process(&self) -> Process {
        Process::here(match &self.server {
            Server::Ours(proxy) => proxy.pid(),
            Server::Peer(running) => running.pid(),
        })
    }

    /// The answers that cutover has counted for `verify`.
    pub fn tallied(&self) -> Option<u64> {
        let Server::Ours(proxy) = &self.server else { return None };
        Some(proxy.request_stats()["answered"].as_u64().unwrap())
    }
}

fn pinned(cores: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", cores, program]);
    command
}

fn wait_for(port: &FreePort) {
    until("the server listens", || TcpStream::connect(port.address()).is_ok());
}
