//! Pushes an image to a registry, and finds the digest that it got there.

use cutover_protocol::transfer::RegistryLogin;
use cutover_protocol::{Code, Failure};
use cutover_spec::{ImageRef, Redactor};

use crate::engine::EngineKind;
use crate::{Engine, LocalImage, OutputSink, temp_login};

/// How often a push is tried while others move its tag.
const MAX_PUSHES: usize = 3;

impl Engine {
    /// Pushes the image under `name`, and gives the name by which a host pulls this very image.
    pub async fn push(
        &self,
        image: &LocalImage,
        name: &ImageRef,
        login: Option<&RegistryLogin>,
        on_line: OutputSink<'_>,
    ) -> Result<ImageRef, Failure> {
        for _ in 0..MAX_PUSHES {
            self.tag(image, name).await?;
            let pushed = self.push_once(image, name, login, on_line).await?;
            if self.kind == EngineKind::Podman {
                return Ok(pushed);
            }
            // Docker pushes only by a tag, which another build may have moved meanwhile. With
            // containerd's image store, an image's ID is its digest.
            let LocalImage { id, digests, .. } = self.inspect(&image.id).await?;
            if id == pushed.version() || digests.iter().any(|own| own.version() == pushed.version())
            {
                return Ok(pushed);
            }
        }
        let message = format!("{name} stood for another image each time that it was pushed");
        Err(Failure::new(Code::PushFailed, message)
            .hint("let the other build that uses this tag end, then run the command again"))
    }

    async fn push_once(
        &self,
        image: &LocalImage,
        name: &ImageRef,
        login: Option<&RegistryLogin>,
        on_line: OutputSink<'_>,
    ) -> Result<ImageRef, Failure> {
        let mut command = self.command(&["push"]);
        let digest_file = tempfile::NamedTempFile::new()?;
        if self.kind == EngineKind::Podman {
            command.arg("--digestfile").arg(digest_file.path()).arg(&image.id);
        }
        command.arg(name.to_string());
        let _login =
            login.map(|login| temp_login::apply(login, self.kind, &mut command)).transpose()?;
        let hint =
            format!("log in to {} on this machine, or add a `registry` block", name.registry());
        let failure = Failure::new(Code::PushFailed, format!("could not push {name}")).hint(hint);
        let redactor = Redactor::new(login.into_iter().map(temp_login::secret));
        let (status, output) = Self::follow(command, &redactor, on_line).await?;
        if !status.success() {
            return Err(failure.details(output));
        }
        // Podman writes the digest to a file, and Docker prints it.
        let written = fs_err::read_to_string(digest_file.path())?;
        let printed = output.iter().rev().find_map(|line| Some(line.split_once("digest: ")?.1));
        let words =
            written.split_whitespace().chain(printed.unwrap_or_default().split_whitespace());
        let mut names = words.flat_map(|digest| format!("{}@{digest}", name.repository()).parse());
        names.next().ok_or_else(|| failure.details(["the engine reported no digest".to_owned()]))
    }
}
