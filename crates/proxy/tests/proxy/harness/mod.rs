//! A proxy, apps and clients, each on threads of the test's process.

mod app;
mod client;
mod http2;
mod load;
mod message;
mod proxy;
mod slow_link;

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use app::{App, LARGE};
pub use client::Client;
pub use http2::{H2cApp, Http2, read_body};
pub use load::Load;
pub use proxy::{Proxy, Site, target};
pub use slow_link::slow_link;

/// Longer than any test may take.
pub const LONG: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(20);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Below the range from which the kernel picks ports, so that it stays free.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id() % 40 * 250 + NEXT.fetch_add(1, Ordering::Relaxed);
        let address = SocketAddr::from(([127, 0, 0, 1], 21000 + offset as u16));
        if TcpListener::bind(address).is_ok() {
            return address;
        }
    }
}
