//! An app that answers with its name and the request's body. Some paths misbehave.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cutover_protocol::proxy::Target;
use tungstenite::protocol::Role;

use super::message::{Message, chunk, read_chunk};
use super::{target, wait_until};

/// More than sockets and a buffer's memory hold. No two of its blocks are alike.
pub static LARGE: LazyLock<String> =
    LazyLock::new(|| (0..24_000).map(|line| format!("{line:09}\n").repeat(100)).collect());

/// Dies at once when it is dropped.
pub struct App {
    pub target: Target,
    shared: Arc<Shared>,
    accepting: Option<JoinHandle<()>>,
}

struct Shared {
    name: String,
    idle_timeout: Option<Duration>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    requests: Vec<Message>,
    accepted: usize,
    open: HashMap<usize, TcpStream>,
    released: bool,
    dead: bool,
}

impl App {
    pub fn start(name: &str) -> Self {
        Self::at(name, ([127, 0, 0, 1], 0).into(), None)
    }

    /// Once a connection has been idle for `idle_timeout`, the app closes it just as the next
    /// request arrives, which is the worst moment.
    pub fn at(name: &str, address: SocketAddr, idle_timeout: Option<Duration>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let target = target(name, listener.local_addr().unwrap());
        let app = Arc::new(Shared { name: name.into(), idle_timeout, record: Mutex::default() });
        let shared = app.clone();
        let accepting = thread::spawn(move || {
            for (id, stream) in listener.incoming().flatten().enumerate() {
                let mut record = app.record.lock().unwrap();
                if record.dead {
                    return;
                }
                record.accepted += 1;
                record.open.insert(id, stream.try_clone().unwrap());
                let app = app.clone();
                thread::spawn(move || {
                    let _ = app.serve(stream);
                    app.record.lock().unwrap().open.remove(&id);
                });
            }
        });
        Self { target, shared, accepting: Some(accepting) }
    }

    /// The heads that it has read.
    pub fn requests(&self) -> Vec<Message> {
        self.shared.record.lock().unwrap().requests.clone()
    }

    pub fn wait_for(&self, path: &str) {
        wait_until(|| self.requests().iter().any(|request| request.path() == path));
    }

    pub fn accepted(&self) -> usize {
        self.shared.record.lock().unwrap().accepted
    }

    pub fn open(&self) -> usize {
        self.shared.record.lock().unwrap().open.len()
    }

    /// Lets `/held`, `/events` and `/download` finish.
    pub fn release(&self) {
        self.shared.record.lock().unwrap().released = true;
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let mut record = self.shared.record.lock().unwrap();
        (record.dead, record.released) = (true, true);
        for stream in record.open.values() {
            let _ = stream.shutdown(Shutdown::Both);
        }
        drop(record);
        let _ = TcpStream::connect(self.target.address);
        self.accepting.take().unwrap().join().unwrap();
    }
}

impl Shared {
    fn serve(&self, mut out: TcpStream) -> io::Result<()> {
        out.set_nodelay(true)?;
        let mut input = BufReader::new(out.try_clone()?);
        loop {
            let request = Message::read_head(&mut input)?;
            self.record.lock().unwrap().requests.push(request.clone());
            if !self.answer(request, &mut input, &mut out)? {
                return Ok(());
            }
            let idle = std::time::Instant::now();
            input.fill_buf()?;
            if self.idle_timeout.is_some_and(|timeout| idle.elapsed() >= timeout) {
                return Ok(());
            }
        }
    }

    /// Returns whether to keep the connection.
    fn answer(
        &self,
        mut request: Message,
        input: &mut BufReader<TcpStream>,
        out: &mut TcpStream,
    ) -> io::Result<bool> {
        const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";
        let mut send = |text: &str| out.write_all(text.as_bytes());
        let wait_for_release = || wait_until(|| self.record.lock().unwrap().released);
        match request.path() {
            "/crash" => return request.read_body(input).map(|()| false),
            "/early" => {
                send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")?;
                return Ok(false);
            }
            "/error" => send("HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n")?,
            "/old" => return send("HTTP/1.0 200 OK\r\n\r\nto the end").map(|()| false),
            "/hop" => send(concat!(
                "HTTP/1.1 200 OK\r\nConnection: x-private\r\nX-Private: 1\r\nKeep-Alive: timeout=5\r\n",
                "Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\n\r\n"
            ))?,
            path @ ("/events" | "/download") => {
                let kind = if path == "/events" { "event-stream" } else { "plain" };
                send(&format!("{CHUNKED}Content-Type: text/{kind}\r\n\r\n{}", chunk("first")))?;
                wait_for_release();
                send(&(chunk("last") + &chunk("")))?;
            }
            "/endless" => {
                send(&format!("{CHUNKED}\r\n"))?;
                let part = chunk(&"x".repeat(64 << 10));
                loop {
                    send(&part)?;
                }
            }
            "/large" => {
                send(&format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", LARGE.len()))?;
                send(&LARGE)?;
            }
            "/large-and-broken" => {
                return send(&format!("{CHUNKED}\r\n{}", chunk(&LARGE))).map(|()| false);
            }
            "/large-with-trailers" => {
                send(&format!(
                    "{CHUNKED}Trailer: sum\r\n\r\n{}0\r\nsum: 7\r\n\r\n",
                    chunk(&LARGE)
                ))?;
            }
            "/crash-in-head" => return send("HTTP/1.1 200 OK\r\n").map(|()| false),
            "/eager" => {
                send("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
                request.read_body(input)?;
            }
            "/broken" => {
                let start =
                    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n?\r\n";
                return send(start).map(|()| false);
            }
            "/half" => send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf")?,
            "/trailers" => {
                send(&format!(
                    "{CHUNKED}Trailer: sum\r\n\r\n{}0\r\nsum: 7\r\n\r\n",
                    chunk("body")
                ))?;
            }
            // Answers with the request's body, and with its `Reply-` headers less that prefix.
            "/mirror" => {
                request.read_body(input)?;
                let status = request.header("status").unwrap_or("200");
                send(&format!("HTTP/1.1 {status} \r\n"))?;
                for (name, value) in &request.headers {
                    if let Some(name) = name.strip_prefix("reply-") {
                        send(&format!("{name}: {value}\r\n"))?;
                    }
                }
                send(&format!("Content-Length: {}\r\n\r\n{}", request.body.len(), request.body))?;
            }
            "/duplex" => {
                send(&format!("{CHUNKED}\r\n"))?;
                loop {
                    let text = read_chunk(input)?;
                    send(&chunk(&text))?;
                    if text.is_empty() {
                        break;
                    }
                }
            }
            "/socket" => return echo_websocket(&request, out).map(|()| false),
            path => {
                if path == "/held" {
                    wait_for_release();
                }
                request.read_body(input)?;
                let body = format!("{}{}", self.name, request.body);
                let sent = if request.line.starts_with("HEAD") { "" } else { &body };
                send(&format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{sent}", body.len()))?;
            }
        }
        Ok(true)
    }
}

fn echo_websocket(request: &Message, stream: &mut TcpStream) -> io::Result<()> {
    assert_eq!(request.header("connection"), Some("upgrade"));
    let key = request.header("sec-websocket-key").unwrap();
    let accept = tungstenite::handshake::derive_accept_key(key.as_bytes());
    write!(
        stream,
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Accept: {accept}\r\n\r\n"
    )?;
    let mut socket = tungstenite::WebSocket::from_raw_socket(stream, Role::Server, None);
    while let Ok(message) = socket.read() {
        let _ = socket.send(message);
    }
    Ok(())
}
