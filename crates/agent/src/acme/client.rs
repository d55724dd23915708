//! Sends HTTPS requests to a certificate authority.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::HOST;
use hyper::{Request, Uri};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use cutover_net::http::{BoxError, Connection, connector};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;

pub struct Client(TlsConnector);

impl Client {
    /// Trusts only `root`, if there is one.
    pub fn new(root: Option<&str>) -> Result<Self, BoxError> {
        connector(root, None).map(Self)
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
) -> Result<BytesResponse, BoxError> {
    let uri = request.uri().clone();
    let authority = uri.authority().filter(|_| uri.scheme_str() == Some("https"));
    let authority = authority.ok_or("not an HTTPS address")?;
    let mut connection = Connection::open(&connector, &uri).await?;
    request.headers_mut().insert(HOST, authority.as_str().try_into()?);
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let (parts, body) = connection.sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await?.to_bytes();
    // The library would report a page of HTML as a syntax error.
    if !parts.status.is_success() && !body.trim_ascii_start().starts_with(b"{") {
        return Err(format!("the answer is {}", parts.status).into());
    }
    Ok(BytesResponse { parts, body: Box::new(body) })
}
