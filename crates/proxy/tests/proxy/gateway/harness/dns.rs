//! Speaks DNS with none of the gateway's code.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::harness::{LONG, free_address};

pub const A: u16 = 1;
pub const AAAA: u16 = 28;
pub const TLSA: u16 = 52;
pub const SERVFAIL: u8 = 2;
pub const REFUSED: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub const TRANSPORTS: [Transport; 2] = [Transport::Udp, Transport::Tcp];

pub fn query(name: &str, kind: u16) -> Vec<u8> {
    let mut bytes = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.').chain([""]) {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    [&bytes[..], &kind.to_be_bytes(), &[0, 1]].concat()
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).map(|()| message)
}

fn write_frame(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

impl Transport {
    /// Sends all of `queries` on one socket, and gives the first answer.
    pub fn exchange(self, server: SocketAddr, queries: &[&[u8]]) -> io::Result<Vec<u8>> {
        if self == Self::Tcp {
            let mut stream = TcpStream::connect(server)?;
            stream.set_read_timeout(Some(LONG))?;
            queries.iter().try_for_each(|query| write_frame(&mut stream, query))?;
            return read_frame(&mut stream);
        }
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.set_read_timeout(Some(LONG))?;
        socket.connect(server)?;
        queries.iter().try_for_each(|query| socket.send(query).map(drop))?;
        let mut answer = vec![0; 1 << 16];
        socket.recv(&mut answer).map(|length| answer[..length].to_vec())
    }
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Address(Ipv4Addr),
    Empty,
    Error(u8),
    UpstreamDns,
}

impl Answer {
    pub fn read(query: &[u8], answer: &[u8]) -> Self {
        if answer == UpstreamDns::answer(query) {
            return Self::UpstreamDns;
        }
        assert_eq!((&answer[..2], &answer[12..query.len()]), (&query[..2], &query[12..]));
        assert!(answer[2] & answer[3] & 0x80 != 0, "a response that offers recursion");
        match (answer[3] & 0xf, answer[7], answer) {
            (0, 0, _) => Self::Empty,
            // Type A, class IN, a TTL of 0.
            (0, 1, &[.., 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, a, b, c, d]) => {
                Self::Address([a, b, c, d].into())
            }
            (code, 0, _) => Self::Error(code),
            _ => panic!("{answer:?}"),
        }
    }
}

type Received = (Transport, Vec<u8>);

/// Stands for outside DNS. It ignores names that have `silent` in them.
pub struct UpstreamDns {
    pub address: SocketAddr,
    heard: Arc<Mutex<Vec<Received>>>,
}

impl UpstreamDns {
    pub fn start() -> Self {
        let outside = Self { address: free_address(), heard: Arc::default() };
        let heard = outside.heard.clone();
        let accept_tunnel = move |transport, query: &[u8]| {
            heard.lock().unwrap().push((transport, query.to_vec()));
            (!query.windows(6).any(|word| word == b"silent")).then(|| Self::answer(query))
        };
        let (udp, hear_udp) = (UdpSocket::bind(outside.address).unwrap(), accept_tunnel.clone());
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, client)) = udp.recv_from(&mut query) {
                if let Some(answer) = hear_udp(Transport::Udp, &query[..length]) {
                    udp.send_to(b"not the answer", client).unwrap();
                    udp.send_to(&answer, client).unwrap();
                }
            }
        });
        let tcp = TcpListener::bind(outside.address).unwrap();
        thread::spawn(move || {
            let mut ignored = Vec::new();
            for mut stream in tcp.incoming().flatten() {
                match accept_tunnel(Transport::Tcp, &read_frame(&mut stream).unwrap()) {
                    Some(answer) => write_frame(&mut stream, &answer).unwrap(),
                    None => ignored.push(stream),
                }
            }
        });
        outside
    }

    pub fn heard(&self) -> Vec<Received> {
        self.heard.lock().unwrap().clone()
    }

    /// Large, and with an end that no parser would keep.
    fn answer(query: &[u8]) -> Vec<u8> {
        let mut answer = [query, &[0xee; 5000]].concat();
        answer[2] |= 0x80;
        answer
    }
}
