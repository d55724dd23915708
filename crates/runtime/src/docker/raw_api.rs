//! Makes the engine calls that bollard cannot.
//!
//! It knows only Docker's container states, so one of Podman's would fail a whole response.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error;
use bytes::Bytes;
use cutover_protocol::Failure;
use cutover_spec::Engine;
use cutover_state::socket;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Docker;
use super::engine::{engine_error, found};
use super::labels::Labels;
use crate::Exit;

const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// An engine answers a ping however busy it is, so one that does not for this long hangs.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How often the engine is pinged while a call is open.
const PING_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Listed {
    names: Option<Vec<String>>,
    pub labels: Option<Labels>,
}

impl Listed {
    pub fn name(&self) -> &str {
        self.names.iter().flatten().next().map_or("", |name| name.trim_start_matches('/'))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Inspected {
    pub name: String,
    pub config: Config,
    pub state: State,
    pub network_settings: Option<NetworkSettings>,
    pub mounts: Option<Vec<MountPoint>>,
    #[serde(default)]
    pub host_config: HostSettings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostSettings {
    pub restart_policy: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct MountPoint {
    /// Only a volume has one.
    pub name: Option<String>,
    #[serde(default)]
    pub source: String,
    pub destination: String,
    #[serde(default, rename = "RW")]
    pub is_writable: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    pub image: Option<String>,
    pub labels: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct State {
    status: String,
    running: bool,
    pub started_at: String,
    pub pid: Option<u32>,
    exit_code: Option<i64>,
    #[serde(rename = "OOMKilled")]
    oom_killed: bool,
    health: Value,
}

impl State {
    pub fn exit(&self) -> Exit {
        let code = self.exit_code.and_then(|code| code.try_into().ok());
        // One that has never run has the code 0.
        let has_run = !["created", "configured", "initialized"].contains(&self.status.as_str());
        Exit {
            code: code.filter(|code| has_run || *code != 0),
            // The engine also sets the flag when a child process was killed, however long ago.
            out_of_memory: self.oom_killed && code == Some(128 + 9),
            ..Exit::default()
        }
    }

    pub fn has_succeeded(&self) -> bool {
        !self.is_running() && self.exit().code == Some(0)
    }

    /// Whether it has a health check of the engine's, with no result yet.
    pub fn is_starting(&self) -> bool {
        self.is_running() && self.health["Status"] == "starting"
    }

    /// Podman does not count one that is paused or being stopped, whose process is still there.
    pub fn is_running(&self) -> bool {
        self.running || ["paused", "stopping"].contains(&self.status.as_str())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct NetworkSettings {
    pub networks: Option<HashMap<String, Endpoint>>,
    pub ports: Option<bollard::models::PortMap>,
}

impl NetworkSettings {
    pub fn address_in(&self, network: &str) -> Option<IpAddr> {
        self.networks.as_ref()?.get(network)?.address.as_ref()?.parse().ok()
    }
}

#[derive(Deserialize)]
pub struct Endpoint {
    #[serde(rename = "IPAddress")]
    pub address: Option<String>,
}

async fn exchange(at: &Path, path: &str, body: Option<Value>) -> Result<Response<Bytes>, Error> {
    let request = Request::builder()
        .method(if body.is_some() { Method::POST } else { Method::GET })
        .uri(path)
        .header(HOST, "engine")
        .header(CONTENT_TYPE, "application/json")
        .body(Full::<Bytes>::from(body.map(|body| body.to_string()).unwrap_or_default()))?;
    let stream = TokioIo::new(socket::connect(at).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let answer = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    };
    tokio::join!(answer, connection).0
}

/// Which engine answers at a socket.
pub async fn engine_at(socket: &Path) -> Option<Engine> {
    let answer = timeout(PING_TIMEOUT, exchange(socket, "/_ping", None)).await.ok()?.ok()?;
    let is_podman = answer.headers().contains_key("libpod-api-version");
    Some(if is_podman { Engine::Podman } else { Engine::Docker })
}

/// Whether an engine takes a connection, and then does not answer.
pub async fn is_silent(socket: &Path) -> bool {
    timeout(SILENCE_LIMIT, exchange(socket, "/_ping", None)).await.is_err()
}

fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

impl Docker {
    /// Gives up `work` when the engine hangs, which also frees the locks that it holds.
    pub(super) async fn unless_silent<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let silence = async {
            loop {
                tokio::time::sleep(PING_INTERVAL).await;
                if is_silent(&self.socket).await {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            () = silence => {
                if self.engine == Engine::Podman {
                    crate::podman::Service(&self.home).report_silence();
                }
                Err(Error::RequestTimeoutError)
            }
        }
    }

    /// Sends a POST if there is a body, and otherwise a GET.
    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, Error> {
        let answer = timeout(self.api.timeout(), exchange(&self.socket, path, body));
        let answer = self.unless_silent(answer).await?;
        let answer = answer.map_err(|_| Error::RequestTimeoutError)??;
        if answer.status().is_success() {
            return Ok(serde_json::from_slice(answer.body())?);
        }
        let output_text: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        Err(Error::DockerResponseServerError {
            status_code: answer.status().as_u16(),
            message: output_text["message"].as_str().unwrap_or("it gave no reason").to_owned(),
        })
    }

    /// All containers that pass one filter, running or not.
    pub(super) async fn listed(&self, filter: &str, value: &str) -> Result<Vec<Listed>, Failure> {
        let filters = json!({filter: [value]}).to_string();
        let path = format!("/containers/json?all=true&filters={}", escaped(&filters));
        // Podman fails the list where a container goes while it is made.
        for _ in 0..5 {
            match self.call(&path, None).await {
                Err(error) if error.to_string().contains("no such container") => {}
                other => return other.map_err(engine_error("list containers")),
            }
        }
        self.call(&path, None).await.map_err(engine_error("list containers"))
    }

    pub(super) async fn inspected(&self, name: &str) -> Result<Option<Inspected>, Failure> {
        found(self.call(&format!("/containers/{}/json", escaped(name)), None).await)
            .map_err(engine_error(format!("describe {name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exit_by_sigkill_is_blamed_on_a_lack_of_memory() {
        for (code, expected) in [(137, true), (0, false), (1, false), (143, false)] {
            let state = json!({"Status": "exited", "ExitCode": code, "OOMKilled": true});
            assert_eq!(State::deserialize(state).unwrap().exit().out_of_memory, expected);
        }
    }
}
