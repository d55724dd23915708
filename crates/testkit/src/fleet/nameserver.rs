//! Runs the outside DNS server that the hosts of a fleet see.

use std::net::UdpSocket;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::Fleet;

const HEADER: usize = 12;

/// It says that every name is the operator's machine, and remembers who was asked for. It ends on drop.
pub struct Nameserver(Arc<Mutex<Vec<String>>>);

impl Nameserver {
    /// The names so far, in lower case.
    pub fn asked(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Fleet {
    /// Serves at the address in every host's resolv.conf.
    pub fn start_nameserver(&self) -> Nameserver {
        let socket = self.operator.namespaces.in_network(|| UdpSocket::bind("10.77.0.1:53"));
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let nameserver = Nameserver(Arc::default());
        let asked = Arc::downgrade(&nameserver.0);
        thread::spawn(move || {
            let mut query = [0; 1500];
            while let Some(asked) = asked.upgrade() {
                if let Ok((length, client)) = socket.recv_from(&mut query) {
                    let (name, reply) = answer(&query[..length]);
                    asked.lock().unwrap().push(name);
                    let _ = socket.send_to(&reply, client);
                }
            }
        });
        nameserver
    }
}

fn answer(query: &[u8]) -> (String, Vec<u8>) {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(query[at]) {
        labels.push(String::from_utf8_lossy(&query[at + 1..][..length]).to_lowercase());
        at += 1 + length;
    }
    let wants_address = query[at + 1..at + 3] == [0, 1];
    let flags_and_counts = [0x85, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0];
    let mut reply = [&query[..2], &flags_and_counts, &query[HEADER..at + 5]].concat();
    if wants_address {
        // The question's name, type A, class IN, no time to live, and four bytes.
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 10, 77, 0, 1]);
    }
    (labels.join("."), reply)
}
