//! Runs the operator's `docker` or `podman` to inspect and tag images.
//!
//! It uses the command, not the API, so that contexts, `DOCKER_HOST`, builders and logins apply.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use cutover_backend::Cleanup;
use cutover_protocol::transfer::Digest;
use cutover_protocol::{Code, Failure};
use cutover_spec::{ImageRef, Redactor};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

use crate::Platform;

/// How many of a command's last lines its failure shows.
const LAST_LINES: usize = 20;
/// A longer line is split.
const MAX_LINE: u64 = 1 << 20;

/// Takes each line that the engine prints.
pub(crate) type OutputSink<'a> = &'a (dyn Fn(String) + Sync);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EngineKind {
    Docker { major: u32 },
    Podman,
}

#[derive(Debug, Clone)]
pub struct Engine {
    program: OsString,
    pub(crate) kind: EngineKind,
}

#[derive(Debug, Clone)]
pub struct LocalImage {
    pub id: String,
    /// A hash of its layers and settings. Unlike its ID, it has no time of a build in it.
    pub key: Digest,
    pub layers: Vec<Digest>,
    pub platform: Platform,
    /// Where it has been pushed to or pulled from.
    pub digests: Vec<ImageRef>,
    pub(crate) is_tagged: bool,
    pub(crate) is_in_containerd: bool,
    /// Its ID stands for a list of images, of which the engine has described the one that it prefers.
    pub(crate) is_index: bool,
    /// The ID within such a list, once a platform has been chosen.
    pub(crate) variant_id: Option<String>,
    /// Set for an image that was just built.
    pub(crate) _tag: Option<Arc<TemporaryTag>>,
}

/// A tag that belongs to one build or export, and is removed on drop.
#[derive(Debug)]
pub(crate) struct TemporaryTag {
    program: OsString,
    pub name: String,
    _cleanup: Cleanup,
}

impl TemporaryTag {
    pub fn new(engine: &Engine) -> Self {
        Self::in_repository(engine, &ImageRef::built().to_string())
    }

    pub fn in_repository(engine: &Engine, repository: &str) -> Self {
        let name = format!("{repository}:tmp-{:016x}", fastrand::u64(..));
        let cleanup =
            Cleanup::run(&[engine.program.as_os_str(), OsStr::new("rmi"), OsStr::new(&name)]);
        Self { program: engine.program.clone(), name, _cleanup: cleanup }
    }
}

impl Drop for TemporaryTag {
    fn drop(&mut self) {
        let mut command = std::process::Command::new(&self.program);
        command.args(["rmi", &self.name]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok();
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    os: String,
    architecture: String,
    repo_tags: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
    #[serde(default)]
    config: Value,
    /// Podman has it outside of `Config`.
    #[serde(default)]
    healthcheck: Value,
    /// Only containerd's store has it.
    #[serde(default)]
    descriptor: Value,
    #[serde(rename = "RootFS")]
    root: Root,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    layers: Option<Vec<String>>,
}

impl LocalImage {
    pub(crate) fn read(description: &[u8]) -> Option<Self> {
        let mut image = serde_json::from_slice::<Vec<Inspected>>(description).ok()?.pop()?;
        // The ID of the parent, in an image of Docker's first builder.
        if let Some(config) = image.config.as_object_mut() {
            config.remove("Image");
        }
        let ids = image.root.layers.unwrap_or_default();
        let content = json!([ids, image.os, image.architecture, image.config, image.healthcheck]);
        let kind = image.descriptor["mediaType"].as_str();
        Some(Self {
            id: image.id,
            key: Digest::of(blake3::hash(content.to_string().as_bytes())),
            layers: ids.iter().map(|id| Digest::of_layer(id)).collect::<Option<_>>()?,
            platform: Platform::new(&image.os, &image.architecture),
            digests: image.repo_digests.iter().flatten().flat_map(|name| name.parse()).collect(),
            is_tagged: image.repo_tags.is_some_and(|tags| !tags.is_empty()),
            is_in_containerd: kind.is_some(),
            is_index: kind.is_some_and(|kind| kind.contains("index") || kind.contains("list")),
            variant_id: None,
            _tag: None,
        })
    }
}

impl EngineKind {
    /// From what `--version` prints. Podman may be installed under the name `docker`.
    fn read(version: &str) -> Self {
        if version.to_lowercase().contains("podman") {
            return Self::Podman;
        }
        let major = version.split([' ', '.']).find_map(|word| word.parse().ok());
        Self::Docker { major: major.unwrap_or(u32::MAX) }
    }
}

impl Engine {
    pub async fn find() -> Result<Self, Failure> {
        let named = std::env::var_os("CUTOVER_BUILDER").filter(|name| !name.is_empty());
        let programs =
            named.map_or_else(|| vec!["docker".into(), "podman".into()], |name| vec![name]);
        for program in &programs {
            let mut command = Command::new(program);
            if let Ok(output) = command.arg("--version").stdin(Stdio::null()).output().await {
                let kind = EngineKind::read(&String::from_utf8_lossy(&output.stdout));
                return Ok(Self { program: program.clone(), kind });
            }
        }
        let names: Vec<_> = programs.iter().map(|name| format!("`{}`", name.display())).collect();
        let message = format!("this machine has no {} to get the image from", names.join(" or "));
        Err(Failure::new(Code::NoBuilder, message)
            .hint("install Docker or Podman, or deploy an image from a registry with `--image`"))
    }

    /// The name of the program, if there is one and its engine answers.
    pub async fn check() -> Result<String, Failure> {
        let engine = Self::find().await?;
        if !engine.answers().await {
            return Err(engine.unreachable());
        }
        Ok(engine.program.display().to_string())
    }

    async fn answers(&self) -> bool {
        self.command(&["version"]).output().await.is_ok_and(|output| output.status.success())
    }

    pub(crate) fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Replaces the failure if the engine does not answer, because then that is the cause.
    pub(crate) async fn explain(&self, failure: Failure) -> Failure {
        if self.answers().await { failure } else { self.unreachable().details(failure.details) }
    }

    fn unreachable(&self) -> Failure {
        let program = self.program.display();
        Failure::new(Code::NoBuilder, format!("`{program}` on this machine reaches no engine"))
            .hint(format!("start it, or set DOCKER_HOST or a context, until `{program} ps` works"))
    }

    /// Returns the command's output, or else the lines of its standard error.
    pub(crate) async fn ask(mut command: Command) -> Result<Vec<u8>, Vec<String>> {
        let output = async { command.stderr(Stdio::piped()).spawn()?.wait_with_output().await };
        match output.await {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => {
                Err(String::from_utf8_lossy(&output.stderr).lines().map(str::to_owned).collect())
            }
            Err(error) => Err(vec![error.to_string()]),
        }
    }

    /// Runs a long command, and returns its exit status and its last lines.
    pub(crate) async fn follow(
        mut command: Command,
        redactor: &Redactor,
        on_line: OutputSink<'_>,
    ) -> io::Result<(ExitStatus, Vec<String>)> {
        let (output, input) = io::pipe()?;
        let mut child = command.stdout(input.try_clone()?).stderr(input).spawn()?;
        drop(command);
        let _cleanup = child.id().map(Cleanup::terminate);
        let mut output = BufReader::new(pipe::Receiver::from_owned_fd(OwnedFd::from(output))?);
        let mut last = VecDeque::new();
        let relay = async {
            let mut line = Vec::new();
            while let Ok(1..) = (&mut output).take(MAX_LINE).read_until(b'\n', &mut line).await {
                let text = String::from_utf8_lossy(&line).trim_end().to_owned();
                let text = redactor.apply(text).replace(|c: char| c.is_control() && c != '\t', " ");
                line.clear();
                if !text.is_empty() {
                    last.drain(..last.len().saturating_sub(LAST_LINES - 1));
                    last.push_back(text.clone());
                    on_line(text);
                }
            }
        };
        let status = {
            let mut relay = std::pin::pin!(relay);
            tokio::select! {
                () = &mut relay => child.wait().await?,
                status = child.wait() => {
                    // The master of a shared ssh connection may keep the pipe open.
                    tokio::time::timeout(std::time::Duration::from_secs(1), relay).await.ok();
                    status?
                }
            }
        };
        Ok((status, last.into()))
    }

    pub(crate) async fn describe(&self, name: &str) -> Result<LocalImage, Vec<String>> {
        let mut command = self.command(&["image", "inspect", name]);
        command.stdout(Stdio::piped());
        let image = LocalImage::read(&Self::ask(command).await?);
        image.ok_or_else(|| vec!["its description could not be read".to_owned()])
    }

    pub async fn inspect(&self, name: &str) -> Result<LocalImage, Failure> {
        let output = match self.describe(name).await {
            Ok(image) => return Ok(image),
            Err(output) => output,
        };
        let message = format!("the image {name} is not on this machine");
        let failure = Failure::new(Code::ImageUnavailable, message).details(output);
        Err(self.explain(failure.hint("build or pull it here first")).await)
    }

    pub async fn tag(&self, image: &LocalImage, name: impl Display) -> Result<(), Failure> {
        let mut command = self.command(&["tag", &image.id, &name.to_string()]);
        command.stdout(Stdio::null());
        Self::ask(command).await.map(drop).map_err(|output| {
            Failure::new(Code::BuildFailed, format!("could not tag the image as {name}"))
                .details(output)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_is_known_by_what_it_says_of_itself() {
        let docker = EngineKind::read("Docker version 20.10.24+dfsg1, build 297e128");
        assert_eq!(docker, EngineKind::Docker { major: 20 });
        assert_eq!(EngineKind::read("podman version 4.3.1"), EngineKind::Podman);
    }

    #[test]
    fn the_key_follows_layers_and_settings_but_not_the_id() {
        let key = |id: &str, layer: char, command: &str| {
            let description = json!([{
                "Id": id, "Os": "linux", "Architecture": "amd64",
                "Config": {"Image": id, "Cmd": [command]},
                "RootFS": {"Layers": [format!("sha256:{}", layer.to_string().repeat(64))]},
            }]);
            LocalImage::read(description.to_string().as_bytes()).unwrap().key
        };
        assert_eq!(key("one", 'a', "serve"), key("two", 'a', "serve"));
        assert_ne!(key("one", 'a', "serve"), key("one", 'b', "serve"));
        assert_ne!(key("one", 'a', "serve"), key("one", 'a', "work"));
    }
}
