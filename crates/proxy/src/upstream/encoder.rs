//! Encodes a request as HTTP/1.1. Framing is always written here, never copied from the headers.

use std::future::poll_fn;
use std::io::Write;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::body::Body;
use hyper::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TE, TRAILER,
    TRANSFER_ENCODING,
};
use hyper::http::request::Parts;

use super::socket::UpstreamSocket;
use crate::message::{BodyError, RequestBody, tokens};

/// Smaller pieces are combined into one write, unless the client pauses.
const MIN_WRITE: usize = 16 << 10;
/// An app that merges trailers into the head would let these change its meaning.
const FORBIDDEN_TRAILERS: [HeaderName; 7] =
    [AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TE, TRAILER, TRANSFER_ENCODING];

#[derive(Clone, Copy)]
pub enum Framing {
    Length(u64),
    Chunks,
}

/// `framing` is none where there is no body.
pub fn head(head: &Parts, mut framing: Option<Framing>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1000);
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    for part in [head.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        bytes.extend_from_slice(part.as_bytes());
    }
    for (name, value) in &head.headers {
        if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
            framing.get_or_insert(Framing::Length(0));
        } else {
            field(&mut bytes, name, value);
        }
    }
    match framing {
        Some(Framing::Length(length)) => _ = write!(bytes, "content-length: {length}\r\n"),
        Some(Framing::Chunks) => bytes.extend_from_slice(b"transfer-encoding: chunked\r\n"),
        None => {}
    }
    bytes.extend_from_slice(b"\r\n");
    bytes
}

fn field(bytes: &mut Vec<u8>, name: &HeaderName, value: &HeaderValue) {
    bytes.extend_from_slice(name.as_str().as_bytes());
    bytes.extend_from_slice(b": ");
    bytes.extend_from_slice(value.as_bytes());
    bytes.extend_from_slice(b"\r\n");
}

/// Sends a request that has a body. If the body fails, the connection is aborted, or the app could
/// take a part for the whole.
pub fn send(
    socket: Rc<UpstreamSocket>,
    parts: &Parts,
    body: RequestBody,
) -> impl Future<Output = ()> + use<> {
    let length =
        body.size_hint().exact().filter(|_| !parts.headers.contains_key(TRANSFER_ENCODING));
    let framing = length.map_or(Framing::Chunks, Framing::Length);
    let announced = tokens(&parts.headers, &TRAILER).flat_map(HeaderName::from_bytes);
    let trailers = announced.filter(|name| !FORBIDDEN_TRAILERS.contains(name)).collect();
    let encoder = Encoder { pending: head(parts, Some(framing)), framing, trailers };
    async move {
        if encoder.send(&socket, body).await.is_err() {
            socket.abort();
        }
    }
}

struct Encoder {
    pending: Vec<u8>,
    /// A length counts the bytes that are still to be sent.
    framing: Framing,
    trailers: Vec<HeaderName>,
}

impl Encoder {
    async fn send(
        mut self,
        socket: &UpstreamSocket,
        mut body: RequestBody,
    ) -> Result<(), BodyError> {
        let mut trailers = None;
        while trailers.is_none() && !body.is_end_stream() {
            let at_once = poll_fn(|cx| Poll::Ready(Pin::new(&mut body).poll_frame(cx))).await;
            let frame = match at_once {
                Poll::Ready(frame) => frame,
                Poll::Pending => {
                    self.flush(socket).await?;
                    poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
                }
            };
            match frame.transpose()?.map(|frame| frame.into_data()) {
                Some(Ok(data)) => self.data(socket, &data).await?,
                Some(Err(frame)) => trailers = frame.into_trailers().ok(),
                None => break,
            }
        }
        match self.framing {
            Framing::Length(0) => {}
            Framing::Length(_) => return Err("the body is shorter than it said".into()),
            Framing::Chunks => {
                self.pending.extend_from_slice(b"0\r\n");
                let fields = trailers.iter().flatten();
                for (name, value) in fields.filter(|(name, _)| self.trailers.contains(name)) {
                    field(&mut self.pending, name, value);
                }
                self.pending.extend_from_slice(b"\r\n");
            }
        }
        self.flush(socket).await
    }

    async fn data(&mut self, socket: &UpstreamSocket, data: &[u8]) -> Result<(), BodyError> {
        match &mut self.framing {
            // An empty chunk would end the body.
            _ if data.is_empty() => return Ok(()),
            Framing::Length(left) => {
                *left =
                    left.checked_sub(data.len() as u64).ok_or("the body is longer than it said")?;
            }
            Framing::Chunks => write!(self.pending, "{:x}\r\n", data.len())?,
        }
        if self.pending.len() + data.len() < MIN_WRITE {
            self.pending.extend_from_slice(data);
        } else {
            self.flush(socket).await?;
            socket.write(data).await?;
        }
        if let Framing::Chunks = self.framing {
            self.pending.extend_from_slice(b"\r\n");
        }
        Ok(())
    }

    async fn flush(&mut self, socket: &UpstreamSocket) -> Result<(), BodyError> {
        socket.write(&self.pending).await?;
        self.pending.clear();
        Ok(())
    }
}
