//! One connection to an app.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::body::Upload;

pub type Sender = http1::SendRequest<Upload>;

/// The connection closes when its sender is dropped and its exchange is over, or at `cut`.
pub async fn connect(address: SocketAddr, cut: CancellationToken) -> io::Result<Sender> {
    let stream = TcpStream::connect(address).await?;
    // Where nothing listens on a local port, the kernel may connect that port to itself.
    if stream.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    let (sender, connection) =
        http1::handshake(TokioIo::new(AppStream(stream))).await.map_err(io::Error::other)?;
    tokio::task::spawn_local(cut.run_until_cancelled_owned(connection.with_upgrades()));
    Ok(sender)
}

/// Lets writes to a closed connection succeed. An app may answer and close before it has read the
/// body, and hyper would give up at the failed write with that answer unread. Where there is no
/// answer, the read fails.
struct AppStream(TcpStream);

fn discard_if_closed(error: io::Error, length: usize) -> io::Result<usize> {
    match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Ok(length),
        _ => Err(error),
    }
}

impl AsyncRead for AppStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for AppStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, bytes);
        written.map(|written| written.or_else(|error| discard_if_closed(error, bytes.len())))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = || slices.iter().map(|slice| slice.len()).sum();
        let written = Pin::new(&mut self.0).poll_write_vectored(cx, slices);
        written.map(|written| written.or_else(|error| discard_if_closed(error, length())))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
