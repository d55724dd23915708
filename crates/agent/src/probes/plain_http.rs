//! Finds out whether a port speaks plain HTTP/1, for `healthcheck.require_http`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cutover_spec::crypto;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const STATUS_LINE: &str = "http/1.";
const MAX_ANSWER: u64 = 1 << 20;
/// How long the rest of an answer is read, so that the app logs no broken pipe.
const REST_TIMEOUT: Duration = Duration::from_millis(250);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Finding {
    Http,
    /// With the protocol that it has answered in.
    Other(&'static str),
    /// With the reason. The app may still be starting.
    NoConnection(String),
    /// It takes the connection. The app may be slow, or wait for a message of its own protocol.
    Silent,
}

/// Any status passes, since the app need not have a page at `/`. `limit` is for the answer to begin.
pub async fn ask(socket: SocketAddr, host: &str, limit: Duration) -> Finding {
    let request = format!(
        "GET / HTTP/1.1\r\nHost: {host}\r\nUser-Agent: cutover-health\r\nConnection: close\r\n\r\n"
    );
    let answer = match exchange(socket, request.as_bytes(), limit).await {
        Ok(answer) => answer,
        Err(error) => return Finding::NoConnection(error.kind().to_string()),
    };
    let text = String::from_utf8_lossy(answer.trim_ascii_start()).to_lowercase();
    let (is_http, is_absent) = (text.starts_with(STATUS_LINE), STATUS_LINE.starts_with(&text));
    // A TLS server closes the connection, or complains in plain HTTP, as those of Go and nginx do.
    let is_refusal = text.split(' ').nth(1) == Some("400");
    let may_be_tls = !is_http || is_refusal || text.contains("\nlocation: https://");
    // Kestrel complains in the same way on a port for gRPC. Other servers send a SETTINGS frame.
    let is_http2 = (is_refusal && text.contains("http/2 only"))
        || matches!(answer[..], [0, 0, _, 4, 0, 0, 0, 0, 0, ..]);
    if is_http2 {
        Finding::Other("HTTP/2, as gRPC does")
    } else if may_be_tls && speaks_tls(socket).await {
        Finding::Other("TLS")
    } else if is_http {
        Finding::Http
    } else if is_absent {
        Finding::Silent
    } else {
        Finding::Other("another protocol")
    }
}

/// Whether it answers a ClientHello with an alert or a handshake record.
async fn speaks_tls(socket: SocketAddr) -> bool {
    let Some(hello) = client_hello(socket) else { return false };
    let answer = exchange(socket, &hello, HANDSHAKE_TIMEOUT).await.unwrap_or_default();
    matches!(answer[..], [0x15 | 0x16, 3, ..])
}

fn client_hello(socket: SocketAddr) -> Option<Vec<u8>> {
    let builder = ClientConfig::builder_with_provider(crypto());
    let builder = builder.with_safe_default_protocol_versions().ok()?;
    let config = builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let name = ServerName::IpAddress(socket.ip().into());
    let (mut client, mut hello) = (ClientConnection::new(Arc::new(config), name).ok()?, Vec::new());
    client.write_tls(&mut hello).ok()?;
    Some(hello)
}

/// Fails only where no connection is made. What comes back may be empty.
async fn exchange(socket: SocketAddr, message: &[u8], limit: Duration) -> io::Result<Vec<u8>> {
    let mut stream = timeout(limit, TcpStream::connect(socket)).await??;
    // A server that speaks first may have closed by now.
    stream.write_all(message).await.ok();
    let (mut stream, mut answer) = (stream.take(MAX_ANSWER), Vec::new());
    if let Ok(Ok(1..)) = timeout(limit, stream.read_buf(&mut answer)).await {
        timeout(REST_TIMEOUT, stream.read_to_end(&mut answer)).await.ok();
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const ALERT: &str = "\x15\x03\x03\0\x02\x02\x28";
    const BAD_REQUEST: &str = "HTTP/1.0 400 Bad Request\r\n\r\n";

    /// The server has one answer to a request, and one to a ClientHello.
    async fn finding(to_request: &str, to_hello: &str) -> Finding {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = listener.local_addr().unwrap();
        let serve = async {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut message = Vec::with_capacity(4096);
                client.read_buf(&mut message).await.unwrap();
                let answer = if message.starts_with(b"\x16\x03") { to_hello } else { to_request };
                client.write_all(answer.as_bytes()).await.unwrap();
            }
        };
        tokio::select! {
            finding = ask(socket, "a.test", Duration::from_secs(60)) => finding,
            () = serve => panic!("the server has stopped"),
        }
    }

    #[tokio::test]
    async fn any_status_passes_and_no_other_protocol_does() {
        let redirect = "HTTP/1.1 301 Moved\r\nLocation: https://a.test/\r\n\r\n";
        let kestrel =
            format!("{BAD_REQUEST}An HTTP/1.x request was sent to an HTTP/2 only endpoint.");
        let (tls, http2) = (|| Finding::Other("TLS"), || Finding::Other("HTTP/2, as gRPC does"));
        for (to_request, to_hello, expected) in [
            ("HTTP/1.1 200 OK\r\n\r\n", "", Finding::Http),
            ("HTTP/1.1 404 Not Found\r\n\r\n", "", Finding::Http),
            ("HTTP/1.1 503 Unavailable\r\n\r\n", "", Finding::Http),
            (BAD_REQUEST, BAD_REQUEST, Finding::Http),
            (redirect, BAD_REQUEST, Finding::Http),
            (BAD_REQUEST, ALERT, tls()),
            (redirect, ALERT, tls()),
            ("", ALERT, tls()),
            (ALERT, ALERT, tls()),
            ("\0\0\0\x04\0\0\0\0\0", "", http2()),
            (kestrel.as_str(), "", http2()),
            ("SSH-2.0-a\r\n", "SSH-2.0-a\r\n", Finding::Other("another protocol")),
        ] {
            assert_eq!(finding(to_request, to_hello).await, expected, "{to_request:?}");
        }
        assert_eq!(finding("", "").await, Finding::Silent);
    }
}
