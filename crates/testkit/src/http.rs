//! Sends HTTP/1.1 requests with no retries, redirects or pooling, so that no failure is hidden.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::namespaces::Namespaces;
use crate::tls::{Authority, MaybeTls, client_trusting};
use crate::wait::{PATIENCE, until};

/// An address, and the host name to ask it for.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    host: String,
    from: Option<Namespaces>,
    tls: Option<Arc<rustls::ClientConfig>>,
    patience: Duration,
}

impl Endpoint {
    pub fn new(address: SocketAddr, host: &str) -> Self {
        Self { address, host: host.to_owned(), from: None, tls: None, patience: PATIENCE }
    }

    pub(crate) fn seen_from(self, machine: Namespaces) -> Self {
        Self { from: Some(machine), ..self }
    }

    pub fn named(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    /// Over TLS, trusting this authority alone.
    pub fn trusting(self, authority: &Authority) -> Self {
        Self { tls: Some(authority.client()), ..self }
    }

    /// Over TLS, trusting the root in this PEM file alone.
    pub fn trusting_file(self, root: &Path) -> Self {
        let root = CertificateDer::from_pem_file(root).unwrap();
        Self { tls: Some(client_trusting(root)), ..self }
    }

    /// Gives up on a silence of this length.
    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn port(mut self, port: u16) -> Self {
        self.address.set_port(port);
        self
    }

    pub fn connect(&self) -> io::Result<Connection> {
        let connect = || TcpStream::connect_timeout(&self.address, self.patience);
        let stream = self.from.as_ref().map_or_else(connect, |from| from.in_network(connect))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.patience))?;
        stream.set_write_timeout(Some(self.patience))?;
        let stream = MaybeTls::new(stream, self.tls.as_ref(), &self.host)?;
        Ok(Connection { stream: BufReader::new(stream), host: self.host.clone() })
    }

    pub fn try_get(&self, path: &str) -> io::Result<Reply> {
        self.connect()?.request("GET", path, b"")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.try_get(path).unwrap()
    }

    /// A GET with one more header line.
    #[track_caller]
    pub fn get_with(&self, path: &str, header: &str) -> Reply {
        let mut connection = self.connect().unwrap();
        connection.send_head("GET", path, header).unwrap();
        connection.read_reply().unwrap()
    }

    /// A POST of a form, with more header lines.
    #[track_caller]
    pub fn post_with(&self, path: &str, headers: &str, form: &str) -> Reply {
        let mut connection = self.connect().unwrap();
        let headers = format!("{headers}\r\nContent-Length: {}", form.len());
        connection.send_head("POST", path, &headers).unwrap();
        connection.send(form.as_bytes()).unwrap();
        connection.read_reply().unwrap()
    }

    /// The version that answers now.
    #[track_caller]
    pub fn version(&self) -> String {
        let reply = self.get("/");
        assert_eq!(reply.status, 200, "{reply:?}");
        reply.header("x-version").to_owned()
    }

    /// A POST that has reached the app and cannot end before [`HeldPost::finish`]. The service must
    /// have one replica, and get no other POST meanwhile.
    #[track_caller]
    pub fn hold_post(&self) -> HeldPost {
        let before = self.get("/posts").text();
        let mut connection = self.connect().unwrap();
        connection.send_head("POST", "/", "Content-Length: 2").unwrap();
        connection.send(b"<").unwrap();
        until("the POST reaches the app", || self.get("/posts").text() != before);
        HeldPost(connection)
    }

    #[track_caller]
    pub fn events(&self) -> Events {
        let mut connection = self.connect().unwrap();
        connection.send_head("GET", "/events", "Accept: text/event-stream").unwrap();
        assert_eq!(connection.read_head().unwrap().status, 200);
        Events(connection)
    }

    #[track_caller]
    pub fn websocket(&self) -> Socket {
        let mut connection = self.connect().unwrap();
        let headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";
        connection.send_head("GET", "/socket", headers).unwrap();
        assert_eq!(connection.read_head().unwrap().status, 101);
        Socket(WebSocket::from_raw_socket(connection.stream.into_inner(), Role::Client, None))
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Reply {
    /// By its name in lower case. Empty where there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

pub struct Connection {
    stream: BufReader<MaybeTls>,
    host: String,
}

impl Connection {
    pub fn request(&mut self, method: &str, path: &str, body: &[u8]) -> io::Result<Reply> {
        self.send_head(method, path, &format!("Content-Length: {}", body.len()))?;
        self.send(body)?;
        self.read_reply()
    }

    pub fn send_head(&mut self, method: &str, path: &str, headers: &str) -> io::Result<()> {
        let head = format!("{method} {path} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n\r\n", self.host);
        self.send(head.as_bytes())
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    pub fn read_reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.read_head()?;
        if reply.header("transfer-encoding") == "chunked" {
            while let Some(chunk) = self.read_chunk()? {
                reply.body.extend(chunk);
            }
        } else if let Ok(length) = reply.header("content-length").parse() {
            reply.body = self.read_bytes(length)?;
        } else {
            self.stream.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    fn read_head(&mut self) -> io::Result<Reply> {
        let first = self.read_line()?;
        let status = first.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| io::Error::other(format!("not HTTP: {first}")))?;
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = self.read_line()?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        Ok(Reply { status, headers, body: Vec::new() })
    }

    fn read_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let size = usize::from_str_radix(&self.read_line()?, 16).map_err(io::Error::other)?;
        let chunk = self.read_bytes(size)?;
        self.read_line()?;
        Ok((size > 0).then_some(chunk))
    }

    fn read_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line)? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            _ => Ok(line.trim_end().to_owned()),
        }
    }
}

pub struct HeldPost(Connection);

impl HeldPost {
    /// Sends the rest, and returns the version that echoed the whole body.
    #[track_caller]
    pub fn finish(mut self) -> String {
        self.0.send(b">").unwrap();
        let reply = self.0.read_reply().unwrap();
        assert_eq!((reply.status, reply.text().as_str()), (200, "<>"));
        reply.header("x-version").to_owned()
    }
}

pub struct Events(Connection);

impl Events {
    /// The next piece of the stream, or none at its proper end. A stream that is cut is an error.
    pub fn read(&mut self) -> io::Result<Option<String>> {
        Ok(self.0.read_chunk()?.map(|chunk| String::from_utf8_lossy(&chunk).into_owned()))
    }

    /// Whether the app sends an event after this call began.
    pub fn is_flowing(&mut self) -> bool {
        self.0.stream.get_ref().set_nonblocking(true).unwrap();
        while self.0.stream.fill_buf().is_ok_and(|waiting| !waiting.is_empty()) {
            self.0.stream.get_ref().set_nonblocking(false).unwrap();
            if !matches!(self.read(), Ok(Some(_))) {
                return false;
            }
            self.0.stream.get_ref().set_nonblocking(true).unwrap();
        }
        self.0.stream.get_ref().set_nonblocking(false).unwrap();
        matches!(self.read(), Ok(Some(_)))
    }
}

pub struct Socket(WebSocket<MaybeTls>);

impl Socket {
    /// Whether a message makes it to the app and back.
    pub fn echoes(&mut self) -> bool {
        let message = Message::text(fastrand::u64(..).to_string());
        self.0.send(message.clone()).is_ok() && self.0.read().is_ok_and(|echo| echo == message)
    }
}
