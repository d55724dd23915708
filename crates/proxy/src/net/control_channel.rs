//! Exchanges JSON lines over a Unix socket, with file descriptors attached.

use std::future::poll_fn;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use cutover_protocol::lines;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};

use super::{listen, open_files};

const MAX_LINE: usize = 16 << 20;

pub struct ControlChannel {
    reader: lines::Reader<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl ControlChannel {
    pub fn new(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: lines::Reader::new(reader), writer }
    }

    /// Retries until a caller connects, with the reserve of open files if there is no other.
    pub async fn accept(socket: &UnixListener) -> Self {
        loop {
            let accepted = match socket.accept().await {
                Err(_) => poll_fn(|cx| open_files::with_reserve(|| socket.poll_accept(cx))).await,
                accepted => accepted,
            };
            match accepted {
                Ok((stream, _)) => return Self::new(stream),
                Err(_) => tokio::time::sleep(listen::ACCEPT_PAUSE).await,
            }
        }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        self.reader.next().await
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        lines::send(&mut self.writer, message).await
    }

    /// Attaches a socket to the next line. It is sent with a space, which JSON ignores.
    pub async fn attach(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let stream = self.writer.as_ref();
        let send = || {
            let sockets = [socket];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            attached.push(SendAncillaryMessage::ScmRights(&sockets));
            Ok(sendmsg(stream, &[IoSlice::new(b" ")], &mut attached, SendFlags::empty())?)
        };
        stream.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// Reads a line and its sockets, which [`Self::next`] would discard. The peer must send nothing
    /// more until it is answered.
    pub async fn next_with_sockets<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let stream = self.writer.as_ref();
        let (mut line, mut sockets) = (Vec::new(), Vec::new());
        while !line.ends_with(b"\n") {
            let receive = || {
                let mut bytes = [0; 4096];
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut attached = RecvAncillaryBuffer::new(&mut space);
                let slices = &mut [IoSliceMut::new(&mut bytes)];
                let length = recvmsg(stream, slices, &mut attached, RecvFlags::empty())?.bytes;
                line.extend_from_slice(&bytes[..length]);
                for message in attached.drain() {
                    if let RecvAncillaryMessage::ScmRights(received) = message {
                        sockets.extend(received);
                    }
                }
                Ok(length)
            };
            if stream.async_io(Interest::READABLE, receive).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if line.len() > MAX_LINE {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "too long a message"));
            }
        }
        let message = serde_json::from_slice(&line).map_err(io::Error::other)?;
        Ok((message, sockets))
    }
}
