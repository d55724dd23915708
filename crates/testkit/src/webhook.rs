//! Runs a server that records what is posted to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::{Value, until};

pub struct Webhook {
    pub url: String,
    posts: Arc<Mutex<Vec<Value>>>,
}

fn read_body(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let length =
        head.iter().find_map(|it| it.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    serde_json::from_reader(reader.take(length?)).ok()
}

impl Webhook {
    /// It answers with these statuses in turn, and then with 200. For a 0 it gives no answer, and
    /// keeps the connection open.
    pub fn start(path: &str, statuses: &[u16]) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), path, statuses)
    }

    pub(crate) fn on(listener: TcpListener, path: &str, statuses: &[u16]) -> Self {
        let url = format!("http://{}/{path}", listener.local_addr().unwrap());
        let posts = Arc::new(Mutex::new(Vec::new()));
        let (kept, mut statuses) = (posts.clone(), Vec::from(statuses).into_iter());
        thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                kept.lock().unwrap().extend(read_body(&stream));
                match statuses.next().unwrap_or(200) {
                    0 => open.push(stream),
                    status => {
                        drop(write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"))
                    }
                }
            }
        });
        Self { url, posts }
    }

    pub fn posts(&self) -> Vec<Value> {
        self.posts.lock().unwrap().clone()
    }

    /// Waits for the post of this number, from 1.
    #[track_caller]
    pub fn post(&self, number: usize) -> Value {
        until("the webhook is told", || self.posts().len() >= number);
        self.posts().swap_remove(number - 1)
    }
}
