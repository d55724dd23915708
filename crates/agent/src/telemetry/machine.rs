//! Reads the host's name, addresses, load, CPU time and memory from the kernel.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

/// Reserved for documentation. Connecting a UDP socket only looks a route up, and sends nothing.
const ELSEWHERE: [(&str, &str); 2] = [("0.0.0.0:0", "192.0.2.1:9"), ("[::]:0", "[2001:db8::1]:9")];

/// Those of its default routes come first.
pub fn addresses() -> Vec<IpAddr> {
    let outward = ELSEWHERE.into_iter().filter_map(|(any, elsewhere)| {
        let socket = UdpSocket::bind(any).ok()?;
        socket.connect(elsewhere).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    });
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let usable = interfaces
        .iter()
        .filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    outward.chain(usable.map(if_addrs::Interface::ip)).collect()
}

pub fn name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

pub fn load() -> Option<f64> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()
}

/// How long all cores together have been busy since the host booted.
pub fn cpu_time() -> Option<Duration> {
    let text = std::fs::read_to_string("/proc/stat").ok()?;
    let fields = text.lines().next()?.split_whitespace().skip(1);
    let ticks: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else { return None };
    // The file counts in hundredths of a second.
    Some(Duration::from_millis((user + nice + system + irq + softirq) * 10))
}

/// In bytes: what is in use, and all.
pub fn memory() -> Option<(u64, u64)> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |key: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    let total = bytes("MemTotal:")?;
    Some((total.saturating_sub(bytes("MemAvailable:")?), total))
}
