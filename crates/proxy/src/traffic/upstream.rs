//! One connection to an app.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use cutover_spec::AppProtocol;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::header::{CONNECTION, HOST};
use hyper::http::uri::{self, Authority, Scheme};
use hyper::rt::Executor;
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::body::{BUFFER, STREAM_WINDOW};
use super::upload::Upload;
use crate::routing::Target;

pub type Sent = Result<Response<Incoming>, TrySendError<Request<Upload>>>;

/// Either carries one request at a time. Streams that shared a connection would share its window, so
/// that slow clients could stop the others, and would queue behind the app's limit on streams.
pub enum Sender {
    Http1(http1::SendRequest<Upload>),
    H2c(http2::SendRequest<Upload>),
}

impl Sender {
    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_ready(),
            Self::H2c(sender) => sender.is_ready(),
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::H2c(sender) => sender.is_closed(),
        }
    }

    /// A request that came back unsent may be in the form of the other protocol.
    pub fn send(&mut self, mut request: Request<Upload>) -> impl Future<Output = Sent> + use<> {
        match self {
            Self::Http1(sender) => {
                name_host_in_header(&mut request);
                *request.version_mut() = Version::HTTP_11;
                Either::Left(sender.try_send_request(request))
            }
            Self::H2c(sender) => {
                name_host_in_target(&mut request);
                // hyper would take out the `TE` that it names, which gRPC requires.
                request.headers_mut().remove(CONNECTION);
                *request.version_mut() = Version::HTTP_2;
                Either::Right(sender.try_send_request(request))
            }
        }
    }
}

fn name_host_in_header(request: &mut Request<Upload>) {
    let Some(authority) = request.uri().authority() else { return };
    if let Ok(host) = authority.as_str().parse() {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
}

fn name_host_in_target(request: &mut Request<Upload>) {
    let Some(host) = request.headers_mut().remove(HOST) else { return };
    let mut parts = uri::Parts::from(std::mem::take(request.uri_mut()));
    parts.scheme = Some(Scheme::HTTP);
    // HTTP/1.0 needs no name, and HTTP/2 does.
    let name = Authority::try_from(host.as_bytes());
    parts.authority = Some(name.unwrap_or_else(|_| Authority::from_static("localhost")));
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}

/// The connection closes when its sender is dropped and its exchange is over, or at `cut`.
pub async fn connect(target: &Target, cut: CancellationToken) -> io::Result<Sender> {
    let stream = TcpStream::connect(target.address).await?;
    // Where nothing listens on a local port, the kernel may connect that port to itself.
    if stream.local_addr()? == target.address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    let (stream, tasks) = (TokioIo::new(AppStream(stream)), UntilCut(cut));
    match target.protocol {
        AppProtocol::Http1 => {
            let handshake = http1::Builder::new().max_buf_size(BUFFER).handshake(stream);
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            tasks.execute(connection.with_upgrades());
            Ok(Sender::Http1(sender))
        }
        AppProtocol::H2c => {
            let handshake = http2::Builder::new(tasks.clone())
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(STREAM_WINDOW)
                .max_header_list_size(BUFFER as u32)
                .max_send_buf_size(BUFFER)
                .handshake(stream);
            let (sender, connection) = handshake.await.map_err(io::Error::other)?;
            tasks.execute(connection);
            Ok(Sender::H2c(sender))
        }
    }
}

#[derive(Clone)]
struct UntilCut(CancellationToken);

impl<F: Future + 'static> Executor<F> for UntilCut {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(self.0.clone().run_until_cancelled_owned(task));
    }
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
