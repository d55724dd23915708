//! HTTPS to a certificate authority. The roots are built in, since the agent's container has none.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::HOST;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For each address, so that a broken IPv6 route leaves time for IPv4.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY: usize = 1 << 20;

pub type Reason = Box<dyn Error + Send + Sync>;

pub struct Client(TlsConnector);

impl Client {
    /// Trusts only `root`, if there is one.
    pub fn new(root: Option<&str>) -> Result<Self, Reason> {
        let mut roots = RootCertStore::empty();
        match root {
            None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
            Some(pem) => {
                for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
                    roots.add(certificate?)?;
                }
            }
        }
        let config = ClientConfig::builder_with_provider(cutover_spec::crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }
}

impl HttpClient for Client {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let (connector, uri) = (self.0.clone(), request.uri().clone());
        Box::pin(async move {
            let answer = timeout(REQUEST_TIMEOUT, exchange(connector, request)).await;
            answer
                .unwrap_or_else(|_| Err("no answer in time".into()))
                .map_err(|reason| instant_acme::Error::Other(format!("{uri}: {reason}").into()))
        })
    }
}

async fn exchange(
    connector: TlsConnector,
    mut request: Request<BodyWrapper<Bytes>>,
) -> Result<BytesResponse, Reason> {
    let uri = request.uri().clone();
    let authority = uri.authority().filter(|_| uri.scheme_str() == Some("https"));
    let authority = authority.ok_or("not an HTTPS address")?;
    let host = authority.host().trim_matches(['[', ']']);
    let stream = connect(host, authority.port_u16().unwrap_or(443)).await?;
    let stream = connector.connect(ServerName::try_from(host.to_owned())?, stream).await?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));

    request.headers_mut().insert(HOST, authority.as_str().try_into()?);
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let (parts, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await?.to_bytes();
    // The library would report a page of HTML as a syntax error.
    if !parts.status.is_success() && !body.trim_ascii_start().starts_with(b"{") {
        return Err(format!("the answer is {}", parts.status).into());
    }
    Ok(BytesResponse { parts, body: Box::new(body) })
}

async fn connect(host: &str, port: u16) -> Result<TcpStream, Reason> {
    let mut reason = Reason::from("the name has no address");
    for address in lookup_host((host, port)).await? {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => reason = error.into(),
            Err(_) => reason = format!("{address} does not answer").into(),
        }
    }
    Err(reason)
}
