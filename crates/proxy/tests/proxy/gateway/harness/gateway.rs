//! The gateway under test, and the agent's calls to it.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::{self, JoinHandle};

use cutover_protocol::gateway::{GatewayEntry, Request};
use cutover_protocol::proxy::Route;
use cutover_protocol::{Failure, lines};
use cutover_proxy::gateway::{self, DnsSettings};
use tokio::sync::oneshot;

use super::{A, Answer, Transport, UpstreamDns, query};
use crate::harness::{App, LONG, Site, free_address, wait_until};

/// The route of `shop.<service>`, with no public listener.
pub fn internal(site: &Site, service: &str, apps: &[&App]) -> Route {
    let service = format!("shop.{service}").parse().unwrap();
    Route { service, listen: None, hosts: Vec::new(), ..site.route("a", apps) }
}

/// A home and a loopback network that no other test uses.
pub struct Network {
    pub site: Site,
    pub address: Ipv4Addr,
    pub outside: UpstreamDns,
    pub dns: DnsSettings,
    /// A port for services to list.
    pub port: u16,
}

impl Network {
    pub fn new() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(0);
        let process = (std::process::id() % 200 + 20) as u8;
        let address = Ipv4Addr::new(127, process, NEXT.fetch_add(1, Ordering::Relaxed), 1);
        let outside = UpstreamDns::start();
        let dns = DnsSettings { port: free_address().port(), upstreams: vec![outside.address] };
        Self { site: Site::new(), address, outside, dns, port: free_address().port() }
    }

    pub fn start(&self) -> Gateway {
        self.try_start().unwrap()
    }

    /// Fails where the gateway ends before it serves.
    pub fn try_start(&self) -> Result<Gateway, Failure> {
        let (stop, thread) = self.spawn();
        let socket = self.site.home.gateway_socket("shop");
        wait_until(|| thread.is_finished() || UnixStream::connect(&socket).is_ok());
        if thread.is_finished() {
            return Err(thread.join().unwrap().unwrap_err());
        }
        let dns = (self.address, self.dns.port).into();
        Ok(Gateway { socket, dns, port: self.port, running: Some((stop, thread)) })
    }

    pub fn spawn(&self) -> Running {
        let (stop, stopped) = oneshot::channel::<()>();
        let (home, group) = (self.site.home.clone(), "shop".parse().unwrap());
        let run = gateway::run_with(home, group, self.address, 24, self.dns.clone());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::select! {
                    outcome = run => outcome,
                    _ = stopped => Ok(()),
                }
            })
        });
        (stop, thread)
    }

    pub fn saved(&self) -> PathBuf {
        self.site.home.gateway("shop").join("listings.json")
    }
}

type Running = (oneshot::Sender<()>, JoinHandle<Result<(), Failure>>);

/// Dies at once when it is dropped.
pub struct Gateway {
    pub dns: SocketAddr,
    socket: PathBuf,
    port: u16,
    running: Option<Running>,
}

impl Gateway {
    pub fn begin(&self, request: &Request) -> BufReader<UnixStream> {
        let mut stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(Some(LONG)).unwrap();
        stream.write_all(&lines::encode(request).unwrap()).unwrap();
        BufReader::new(stream)
    }

    pub fn set(&self, service: &str, listing: Option<GatewayEntry>) -> Result<usize, Failure> {
        self.call(&Request::Set { service: service.parse().unwrap(), listing })
    }

    pub fn call(&self, request: &Request) -> Result<usize, Failure> {
        let mut answer = self.begin(request);
        let mut line = String::new();
        answer.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Lists `shop.<service>` on the network's port, with its own name and `others`. Gives the
    /// place that its name leads to.
    pub fn list(&self, service: &str, others: &[&str]) -> SocketAddr {
        let own = service.split('.').next().unwrap();
        let names = others.iter().chain([&own]).map(|name| name.parse().unwrap()).collect();
        let listing = GatewayEntry { names, ports: [self.port].into(), ..GatewayEntry::default() };
        self.set(&format!("shop.{service}"), Some(listing)).unwrap();
        self.place(own)
    }

    pub fn ask(&self, transport: Transport, name: &str, kind: u16) -> Answer {
        let query = query(name, kind);
        Answer::read(&query, &transport.exchange(self.dns, &[&query]).unwrap())
    }

    /// The address of `shop.<name>`, with the network's port.
    pub fn place(&self, name: &str) -> SocketAddr {
        match self.ask(Transport::Udp, &format!("shop.{name}"), A) {
            Answer::Address(address) => (address, self.port).into(),
            other => panic!("{name}: {other:?}"),
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().unwrap();
        drop(stop);
        assert!(matches!(thread.join(), Ok(Ok(()))) || thread::panicking());
    }
}
