//! Pushes an image to a registry, for one platform or several, and finds the digest that it got there.

use std::path::{Path, PathBuf};

use cutover_protocol::transfer::RegistryLogin;
use cutover_protocol::{Code, Failure};
use cutover_spec::{ImageRef, Redactor};
use serde_json::Value;
use tokio::process::Command;

use crate::engine::{EngineKind, OutputSink, TemporaryTag};
use crate::temp_folder::TempFolder;
use crate::temp_login::TempLogin;
use crate::{Engine, LocalImage};

/// How often a push is tried while others move its tag.
const MAX_PUSHES: usize = 3;

struct Push<'a> {
    engine: &'a Engine,
    logins: TempLogin,
    on_line: OutputSink<'a>,
}

impl Engine {
    /// Pushes the images, one for each platform, under `name`. Gives the name by which any host pulls
    /// its own of these very images.
    pub(crate) async fn push(
        &self,
        images: &[LocalImage],
        name: &ImageRef,
        login: Option<&RegistryLogin>,
        on_line: OutputSink<'_>,
    ) -> Result<ImageRef, Failure> {
        if let [image] = images {
            let push = Push { engine: self, logins: TempLogin::new(login, self.kind)?, on_line };
            return push.image(image, name).await;
        }
        let push = Push { engine: self, logins: TempLogin::private(login, self.kind)?, on_line };
        // Each has a tag of its own, so that `name` never stands for only one of them.
        let mut digests = Vec::new();
        for image in images {
            let own =
                format!("{}:{}-{}", name.repository(), name.version(), image.platform.architecture);
            let own = own.parse().map_err(|_| failure(name).hint("use a shorter tag"))?;
            digests.push(push.image(image, &own).await?);
        }
        if let Some(first) = images.first() {
            self.tag(first, name).await?;
        }
        push.index(&digests, name).await
    }
}

fn failure(name: &ImageRef) -> Failure {
    let hint = format!("log in to {} on this machine, or add a `registry` block", name.registry());
    Failure::new(Code::PushFailed, format!("could not push {name}")).hint(hint)
}

/// An empty file, to which Podman writes the digest.
fn digest_file(folder: &TempFolder) -> std::io::Result<PathBuf> {
    let path = folder.path().join("digest");
    fs_err::write(&path, "")?;
    Ok(path)
}

impl Push<'_> {
    async fn image(&self, image: &LocalImage, name: &ImageRef) -> Result<ImageRef, Failure> {
        let engine = self.engine;
        for _ in 0..MAX_PUSHES {
            engine.tag(image, name).await?;
            let (mut command, folder) = (engine.command(&["push"]), TempFolder::new()?);
            let file = digest_file(&folder)?;
            if engine.kind == EngineKind::Podman {
                command.arg("--digestfile").arg(&file).arg(&image.id);
            }
            command.arg(name.to_string());
            let pushed = digest(name, &self.run(command, name).await?, &file)?;
            if engine.kind == EngineKind::Podman {
                return Ok(pushed);
            }
            // Docker pushes only by a tag, which another build may have moved meanwhile. With
            // containerd's image store, an image's ID is its digest.
            let LocalImage { id, digests, .. } = engine.inspect(&image.id).await?;
            if id == pushed.version() || digests.iter().any(|own| own.version() == pushed.version())
            {
                return Ok(pushed);
            }
        }
        let message = format!("{name} stood for another image each time that it was pushed");
        Err(Failure::new(Code::PushFailed, message)
            .hint("let the other build that uses this tag end, then run the command again"))
    }

    /// Lists images that the registry has under one name.
    async fn index(&self, digests: &[ImageRef], name: &ImageRef) -> Result<ImageRef, Failure> {
        let (engine, folder) = (self.engine, TempFolder::new()?);
        let file = digest_file(&folder)?;
        let mut create = engine.command(&["manifest", "create"]);
        let mut push = engine.command(&["manifest", "push"]);
        let (list, mut additions) = (TemporaryTag::new(engine), Vec::new());
        if engine.kind == EngineKind::Podman {
            // `create` takes images too, but no login for them.
            create.arg(&list.name);
            for digest in digests {
                let source = format!("docker://{digest}");
                additions.push(engine.command(&["manifest", "add", &list.name, &source]));
            }
            push.args(["--all=false", "--rm", "--digestfile"]).arg(&file);
            push.arg(&list.name).arg(format!("docker://{name}"));
        } else {
            let insecure = self.is_insecure(name.registry()).await.then_some("--insecure");
            create
                .args(insecure)
                .arg(name.to_string())
                .args(digests.iter().map(ImageRef::to_string));
            push.args(insecure).arg(name.to_string());
        }
        for command in [create].into_iter().chain(additions) {
            self.run(command, name).await?;
        }
        digest(name, &self.run(push, name).await?, &file)
    }

    /// `docker manifest` talks to the registry by itself, and does not know the daemon's settings.
    async fn is_insecure(&self, server: &str) -> bool {
        let mut info = self.engine.command(&["info", "--format", "{{json .RegistryConfig}}"]);
        let json = info.output().await.map(|output| output.stdout).unwrap_or_default();
        let config: Value = serde_json::from_slice(&json).unwrap_or_default();
        matches!(server.split(':').next(), Some("localhost" | "127.0.0.1"))
            || config["IndexConfigs"][server]["Secure"] == false
    }

    async fn run(&self, mut command: Command, name: &ImageRef) -> Result<Vec<String>, Failure> {
        self.logins.apply(&mut command);
        let redactor = Redactor::new(self.logins.secrets.iter());
        let (status, output) = Engine::follow(command, &redactor, self.on_line).await?;
        if status.success() {
            return Ok(output);
        }
        let failure = failure(name).details(output);
        Err(if self.logins.secrets.is_empty() {
            failure
        } else {
            failure.hint("check the login in the `registry` block or DOCKER_AUTH_CONFIG, which comes before any other")
        })
    }
}

/// Podman writes the digest to a file. Docker prints it after `digest:`, or on a line of its own.
fn digest(name: &ImageRef, output: &[String], file: &Path) -> Result<ImageRef, Failure> {
    let written = fs_err::read_to_string(file)?;
    let printed = output.iter().rev().map(|line| line.rsplit("digest: ").next().unwrap_or(line));
    let words =
        [written.as_str()].into_iter().chain(printed).flat_map(|text| text.split(' ').next());
    let mut names =
        words.flat_map(|digest| format!("{}@{}", name.repository(), digest.trim()).parse());
    names.next().ok_or_else(|| failure(name).details(["the engine reported no digest".to_owned()]))
}
