//! Defines the load scenarios, and runs wrk or h2load.

use std::fs;
use std::time::Duration;

use cutover_testkit::Running;

use super::servers::{Bench, Contender};

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    is_tls: bool,
    path: &'static str,
    tool: Tool,
}

enum Tool {
    Wrk(&'static [&'static str]),
    /// Also for TLS, over whose handshakes wrk spends much of a short run.
    H2load {
        protocol: &'static str,
        flags: &'static [&'static str],
    },
}

pub const SCENARIOS: [Scenario; 6] = [
    Scenario {
        name: "keep-alive",
        title: "HTTP/1.1, 64 kept connections, 1 kB",
        is_tls: false,
        path: "/",
        tool: Tool::Wrk(&["-c64"]),
    },
    Scenario {
        name: "tls",
        title: "The same over TLS 1.3",
        is_tls: true,
        path: "/",
        tool: Tool::H2load { protocol: "http/1.1", flags: &["--h1", "-c64"] },
    },
    Scenario {
        name: "http2",
        title: "HTTP/2 over TLS, 8 connections of 8 streams",
        is_tls: true,
        path: "/",
        tool: Tool::H2load { protocol: "h2", flags: &["-c8", "-m8"] },
    },
    Scenario {
        name: "large",
        title: "1 MB bodies, 16 connections",
        is_tls: false,
        path: "/large",
        tool: Tool::Wrk(&["-c16"]),
    },
    Scenario {
        name: "uploads",
        title: "4 MB uploads, 16 connections",
        is_tls: false,
        path: "/upload",
        tool: Tool::Wrk(&["-c16", "-supload.lua"]),
    },
    Scenario {
        name: "connections",
        title: "A new connection for each request",
        is_tls: false,
        path: "/",
        tool: Tool::Wrk(&["-c64", "-HConnection: close"]),
    },
];

pub struct Sample {
    pub rate_for_each_core: f64,
    pub p99: Duration,
}

pub struct Load<'a> {
    pub bench: &'a Bench,
    pub scenario: &'a Scenario,
}

impl Load<'_> {
    /// Any request that fails ends the benchmark.
    pub fn run(&self, contender: &Contender, seconds: u32) -> Sample {
        let Scenario { is_tls, path, tool, .. } = self.scenario;
        let url = match is_tls {
            true => format!("https://{}{path}", contender.secure.address()),
            false => format!("http://{}{path}", contender.plain.address()),
        };
        let (cpu_before, tallied_before) = (contender.process().cpu_seconds(), contender.tallied());
        let (requests, p99) = match tool {
            Tool::Wrk(flags) => self.wrk(flags, &url, seconds),
            Tool::H2load { protocol, flags } => self.h2load(protocol, flags, &url, seconds),
        };
        assert!(requests > 0, "no request to {url} was answered");
        let cpu = contender.process().cpu_seconds() - cpu_before;
        if let Some((before, after)) = tallied_before.zip(contender.tallied()) {
            assert!(after - before >= requests, "the tallies missed requests");
        }
        Sample { rate_for_each_core: requests as f64 / cpu, p99 }
    }

    fn wrk(&self, flags: &[&str], url: &str, seconds: u32) -> (u64, Duration) {
        let mut wrk = self.bench.beside_the_proxy("wrk");
        wrk.current_dir(self.bench.path(""));
        wrk.args(["-t1", "--latency", "--timeout=10", &format!("-d{seconds}")])
            .args(flags)
            .arg(url);
        let outcome = Running::start(&mut wrk).finish().ok();
        let report = outcome.never_says("Non-2xx").never_says("Socket errors").stdout;
        let words: Vec<_> = report.split_whitespace().collect();
        let requests = words.windows(2).find(|pair| pair[1] == "requests").unwrap()[0];
        let p99 = words.windows(2).find(|pair| pair[0] == "99%").unwrap()[1];
        let (number, unit) = p99.split_at(p99.find(char::is_alphabetic).unwrap());
        let scale = match unit {
            "us" => 1e-6,
            "ms" => 1e-3,
            _ => 1.0,
        };
        (requests.parse().unwrap(), Duration::from_secs_f64(number.parse::<f64>().unwrap() * scale))
    }

    fn h2load(&self, protocol: &str, flags: &[&str], url: &str, seconds: u32) -> (u64, Duration) {
        let (log, mut h2load) =
            (self.bench.path("h2load.log"), self.bench.beside_the_proxy("h2load"));
        // By count, since a run by time does not always end.
        h2load
            .args(flags)
            .args([&format!("-n{}", seconds * 25_000), url])
            .arg("--log-file")
            .arg(&log);
        let outcome = Running::start(&mut h2load).finish().ok();
        outcome.says(&format!("Application protocol: {protocol}")).says(" 0 failed, 0 errored");
        // Each line is a start, a status and a duration in microseconds.
        let micros = |line: &str| line.rsplit('\t').next().unwrap().parse().unwrap();
        let mut times: Vec<u64> = fs::read_to_string(&log).unwrap().lines().map(micros).collect();
        fs::remove_file(log).unwrap();
        times.sort_unstable();
        (times.len() as u64, Duration::from_micros(times[times.len() * 99 / 100]))
    }
}
