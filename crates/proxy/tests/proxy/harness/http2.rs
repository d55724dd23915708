//! A client and an app that speak HTTP/2.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cutover_protocol::proxy::Target;
use cutover_spec::AppProtocol;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use hyper::{HeaderMap, Request, Response};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::{DEADLINE, target};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

async fn dial(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// It never retries.
pub struct Http2 {
    sender: SendRequest<Bytes>,
    connection: JoinHandle<Result<(), h2::Error>>,
    runtime: Runtime,
}

impl Http2 {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(dial(address), 65_535)
    }

    /// To `a.test`, as a browser would: by ALPN, and with a large window.
    pub fn connect_tls(address: SocketAddr, config: &ClientConfig) -> Self {
        let mut config = config.clone();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let secured = async {
            let (connector, name) = (TlsConnector::from(Arc::new(config)), "a.test".try_into());
            let stream = connector.connect(name.unwrap(), dial(address).await).await.unwrap();
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
            stream
        };
        Self::over(secured, 1 << 20)
    }

    fn over<S>(stream: impl Future<Output = S>, stream_window: u32) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let runtime = runtime();
        let (sender, connection) = runtime.block_on(async {
            let mut builder = h2::client::Builder::new();
            builder.initial_connection_window_size(1 << 20).initial_window_size(stream_window);
            builder.handshake(stream.await).await.unwrap()
        });
        Self { sender, connection: runtime.spawn(connection), runtime }
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await.unwrap() })
    }

    /// A request for `a.test`, whose body is left open unless it is a GET. It fails, with nothing
    /// sent, after a GOAWAY.
    pub fn try_start(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        let mut request = Request::builder().method(method).uri(format!("http://a.test{path}"));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        self.wait(self.sender.clone().ready())?
            .send_request(request.body(()).unwrap(), method == "GET")
    }

    pub fn start(&self, method: &str, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        self.try_start(method, path, &[]).unwrap()
    }

    /// The status and the body.
    pub fn finish(&self, response: ResponseFuture) -> (u16, String) {
        let (head, mut body) = self.wait(response).unwrap().into_parts();
        (head.status.as_u16(), self.wait(read_body(&mut body)).unwrap())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.finish(self.start("GET", path).0)
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_finished()
    }
}

pub async fn read_body(body: &mut RecvStream) -> Result<String, h2::Error> {
    let mut text = String::new();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        text += str::from_utf8(&data).unwrap();
    }
    Ok(text)
}

/// Answers at once, echoes the body as it comes, and ends with the request's trailers and `status`.
pub struct H2cApp {
    pub target: Target,
    heads: Arc<Mutex<Vec<Request<()>>>>,
    _runtime: Runtime,
}

impl H2cApp {
    pub fn start(name: &str) -> Self {
        let (runtime, heads) = (runtime(), Arc::<Mutex<Vec<_>>>::default());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let seen = heads.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, seen.clone()));
            }
        });
        let target = Target { protocol: AppProtocol::H2c, ..target(name, address) };
        Self { target, heads, _runtime: runtime }
    }

    pub fn request_count(&self) -> usize {
        self.heads.lock().unwrap().len()
    }

    pub fn last_request(&self) -> Request<()> {
        self.heads.lock().unwrap().pop().unwrap()
    }
}

async fn serve(stream: TcpStream, seen: Arc<Mutex<Vec<Request<()>>>>) -> Result<(), h2::Error> {
    stream.set_nodelay(true).unwrap();
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let (head, body) = request.into_parts();
        let path = head.uri.path().to_owned();
        seen.lock().unwrap().push(Request::from_parts(head, ()));
        if path == "/crash" {
            return Ok(());
        }
        if path == "/reset" {
            respond.send_reset(h2::Reason::INTERNAL_ERROR);
            continue;
        }
        tokio::spawn(echo(body, respond));
    }
    Ok(())
}

async fn echo(mut body: RecvStream, mut respond: SendResponse<Bytes>) -> Result<(), h2::Error> {
    let head = Response::builder().header("trailer", "status").body(()).unwrap();
    let mut out = respond.send_response(head, false)?;
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        out.send_data(data, false)?;
    }
    let mut trailers: HeaderMap = body.trailers().await?.unwrap_or_default();
    trailers.insert("status", 0.into());
    out.send_trailers(trailers)
}
