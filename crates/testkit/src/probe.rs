//! Polls an endpoint through an outage, and records who answered when.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::Endpoint;

const PACE: Duration = Duration::from_millis(10);
const MAX_REQUESTS: usize = 20_000;
const MAX_IN_FLIGHT: usize = 200;

/// A reply of the test app itself.
#[derive(Debug, Clone)]
pub struct Answer {
    pub time: Instant,
    pub version: String,
    pub instance: String,
}

/// Sends a GET every 10 ms, each on its own connection and thread, so that a lost packet or a held
/// request leaves no gap. It ends on drop, and by itself after 20,000.
pub struct Probe(Arc<Mutex<Vec<Answer>>>);

impl Probe {
    pub fn start(endpoint: &Endpoint) -> Self {
        let probe = Self(Arc::default());
        let (answers, endpoint) = (Arc::downgrade(&probe.0), Arc::new(endpoint.clone()));
        thread::spawn(move || {
            for _ in (0..MAX_REQUESTS).take_while(|_| answers.strong_count() > 0) {
                if Arc::strong_count(&endpoint) <= MAX_IN_FLIGHT {
                    let (answers, endpoint) = (answers.clone(), endpoint.clone());
                    thread::spawn(move || {
                        let answer = ask(&endpoint)?;
                        answers.upgrade().map(|answers| answers.lock().unwrap().push(answer))
                    });
                }
                thread::sleep(PACE);
            }
        });
        probe
    }

    /// Oldest first.
    pub fn answers(&self) -> Vec<Answer> {
        self.0.lock().unwrap().clone()
    }

    /// When this many different replicas had answered, if they have.
    pub fn reached(&self, replicas: usize) -> Option<Instant> {
        let mut seen = BTreeSet::new();
        self.answers().into_iter().find_map(|answer| {
            seen.insert(answer.instance);
            (seen.len() == replicas).then_some(answer.time)
        })
    }
}

fn ask(endpoint: &Endpoint) -> Option<Answer> {
    let reply = endpoint.try_get("/").ok().filter(|reply| reply.status == 200)?;
    let [version, instance] = ["x-version", "x-instance"].map(|name| reply.header(name).to_owned());
    Some(Answer { time: Instant::now(), version, instance })
}
