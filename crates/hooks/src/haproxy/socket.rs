//! Sends commands to HAProxy's runtime API, one for each connection.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: u64 = 16 << 20;
const SOCKET_HINT: &str =
    "`load_balancer.haproxy.socket` must name a `stats socket` of haproxy.cfg";

/// An absolute path, or `ADDRESS:PORT`.
#[derive(Clone, Copy)]
pub struct Socket<'a>(pub &'a str);

impl Socket<'_> {
    pub async fn ask(self, command: &str) -> Result<String, Failure> {
        let asking = async {
            if self.0.starts_with('/') {
                exchange(cutover_state::socket::connect(Path::new(self.0)).await?, command).await
            } else {
                exchange(TcpStream::connect(self.0).await?, command).await
            }
        };
        let answer = timeout(ANSWER_TIMEOUT, asking).await;
        answer.unwrap_or(Err(ErrorKind::TimedOut.into())).map_err(|error| self.unreachable(&error))
    }

    pub async fn require_admin(self) -> Result<(), Failure> {
        match self.ask("show cli level").await?.as_str() {
            "admin" => Ok(()),
            level @ ("operator" | "user") => {
                let message = format!("HAProxy's socket {} has level {level}, not admin", self.0);
                Err(Failure::new(Code::Balancer, message)
                    .hint("add `level admin` to its `stats socket` line, and reload HAProxy"))
            }
            other => Err(self.unexpected(other)),
        }
    }

    pub fn unexpected(self, answer: &str) -> Failure {
        let start: String = answer.lines().next().unwrap_or_default().chars().take(200).collect();
        let message = format!("{} does not answer as HAProxy's runtime API does", self.0);
        Failure::new(Code::Balancer, message)
            .details([format!("it said `{}`", start.escape_debug())])
            .hint(SOCKET_HINT)
    }

    fn unreachable(self, error: &io::Error) -> Failure {
        let socket = self.0;
        let (message, hint) = match error.kind() {
            ErrorKind::NotFound => (
                format!("there is no socket at {socket}"),
                "start HAProxy with `stats socket PATH mode 660 level admin` under `global`, \
                 and give that path as `load_balancer.haproxy.socket`",
            ),
            ErrorKind::PermissionDenied => (
                format!("this user may not use HAProxy's socket {socket}"),
                "add the SSH user to the socket's group, and give `stats socket` `mode 660`",
            ),
            ErrorKind::ConnectionRefused => (
                format!("nothing listens at {socket}"),
                "start HAProxy, or correct `load_balancer.haproxy.socket`",
            ),
            _ => (format!("HAProxy does not answer at {socket}: {error}"), SOCKET_HINT),
        };
        Failure::new(Code::Balancer, message).hint(hint)
    }
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    command: &str,
) -> io::Result<String> {
    stream.write_all(format!("{command}\n").as_bytes()).await?;
    let mut answer = Vec::new();
    stream.take(MAX_ANSWER).read_to_end(&mut answer).await?;
    // Even a command that has nothing to say ends with an empty line.
    if answer.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(String::from_utf8_lossy(&answer).trim().to_owned())
}
