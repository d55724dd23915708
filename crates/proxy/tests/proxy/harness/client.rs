//! A client that never retries.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use super::DEADLINE;
use super::message::{Message, chunk, read_chunk};

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    /// Sends a head for the host `a.test`. Each of `headers` ends its own line.
    pub fn start(&mut self, method_and_path: &str, headers: &str) -> &mut Self {
        self.send(&format!("{method_and_path} HTTP/1.1\r\nHost: a.test\r\n{headers}\r\n"))
    }

    pub fn send_chunk(&mut self, text: &str) -> &mut Self {
        self.send(&chunk(text))
    }

    pub fn head(&mut self) -> Message {
        Message::read_head(&mut self.0).unwrap()
    }

    pub fn chunk(&mut self) -> io::Result<String> {
        read_chunk(&mut self.0)
    }

    /// A chunk that need not be text. The last is empty.
    pub fn binary_chunk(&mut self) -> Vec<u8> {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let length = usize::from_str_radix(line.trim(), 16).unwrap();
        let mut chunk = vec![0; length + 2];
        io::Read::read_exact(&mut self.0, &mut chunk).unwrap();
        chunk[..length].to_vec()
    }

    pub fn get_with(&mut self, path: &str, headers: &str) -> Message {
        self.start(&format!("GET {path}"), headers).response()
    }

    pub fn response(&mut self) -> Message {
        let mut response = self.head();
        response.read_body(&mut self.0).unwrap();
        response
    }

    pub fn get(&mut self, path: &str) -> Message {
        self.start(&format!("GET {path}"), "").response()
    }

    pub fn get_from(&mut self, host: &str) -> Message {
        self.send(&format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).response()
    }

    pub fn post(&mut self, path: &str, body: &str) -> Message {
        let length = format!("Content-Length: {}\r\n", body.len());
        self.send(&format!("POST {path} HTTP/1.1\r\nHost: a.test\r\n{length}\r\n{body}")).response()
    }

    /// Waits for the next byte, or the end.
    pub fn is_closed(&mut self) -> bool {
        self.0.fill_buf().unwrap().is_empty()
    }

    /// Reads until the connection ends, in whichever way.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = io::Read::read_to_end(&mut self.0, &mut bytes) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        bytes
    }

    /// Does not wait.
    pub fn has_ended(&mut self) -> bool {
        self.0.get_ref().set_nonblocking(true).unwrap();
        let ended = self.0.fill_buf().is_ok_and(|bytes| bytes.is_empty());
        self.0.get_ref().set_nonblocking(false).unwrap();
        ended
    }

    pub fn try_send(&mut self, text: &str) -> bool {
        self.0.get_mut().write_all(text.as_bytes()).is_ok()
    }

    pub fn websocket(self, host: &str) -> tungstenite::WebSocket<TcpStream> {
        tungstenite::client(format!("ws://{host}/socket"), self.0.into_inner()).unwrap().0
    }
}
