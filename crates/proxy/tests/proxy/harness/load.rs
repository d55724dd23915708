//! Steady traffic in which any failure fails the test.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::message::Message;
use super::{Client, wait_until};

const MAX_REQUESTS: usize = 100_000;

pub struct Load {
    stop: Arc<AtomicBool>,
    clients: Vec<(Arc<AtomicUsize>, JoinHandle<()>)>,
}

fn get(client: &mut Client) -> Message {
    client.get("/")
}

fn post(client: &mut Client) -> Message {
    client.post("/", "body")
}

fn slow_post(client: &mut Client) -> Message {
    client.start("POST /", "Content-Length: 4\r\n").send("bo");
    thread::sleep(Duration::from_millis(40));
    client.send("dy").response()
}

impl Load {
    /// GETs, POSTs and slow POSTs, each on kept-alive and on new connections.
    pub fn start(address: SocketAddr) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let mut clients = Vec::new();
        for request in [get, post, slow_post] {
            for keep_alive in [true, false] {
                let count = Arc::new(AtomicUsize::new(0));
                let (stop, answered) = (stop.clone(), count.clone());
                let run = move || {
                    let mut kept = None;
                    while !stop.load(SeqCst) && answered.load(SeqCst) < MAX_REQUESTS {
                        let mut client = kept.take().unwrap_or_else(|| Client::connect(address));
                        let response = request(&mut client);
                        assert_eq!(response.status(), 200, "{response:?}");
                        answered.fetch_add(1, SeqCst);
                        if keep_alive && response.header("connection") != Some("close") {
                            kept = Some(client);
                        } else {
                            // Spares the machine's supply of ports.
                            thread::sleep(Duration::from_millis(1));
                        }
                    }
                };
                clients.push((count, thread::spawn(run)));
            }
        }
        Self { stop, clients }
    }

    /// Waits until every client has had another answer.
    pub fn flow(&self) {
        let before: Vec<_> = self.clients.iter().map(|(count, _)| count.load(SeqCst)).collect();
        for ((count, thread), before) in self.clients.iter().zip(before) {
            wait_until(|| count.load(SeqCst) > before || thread.is_finished());
        }
    }

    pub fn assert_no_failure(mut self) {
        self.flow();
        self.stop.store(true, SeqCst);
        for (_, thread) in self.clients.drain(..) {
            thread.join().expect("a request failed");
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}
