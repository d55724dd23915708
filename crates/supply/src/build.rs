//! Building an image for one platform.

use std::collections::BTreeMap;
use std::ffi::OsString;

use cutover_spec::{Build, ImageRef, Redactor, Secret, SecretSource, ServiceName};
use cutover_wire::cargo::Login;
use cutover_wire::{Code, Failure};
use tokio::process::Command;

use crate::engine::Make;
use crate::{Engine, LocalImage, Platform, Say, lending};

pub struct BuildOrder<'a> {
    pub service: &'a ServiceName,
    pub build: &'a Build,
    pub platform: &'a Platform,
    /// The values of the build's secrets. That of a file is only for masking, and may be missing.
    pub secrets: &'a BTreeMap<String, Secret>,
    /// For base images, beside the operator's own logins.
    pub login: Option<&'a Login>,
}

impl Engine {
    pub async fn build(&self, order: BuildOrder<'_>, say: Say<'_>) -> Result<LocalImage, Failure> {
        let BuildOrder { service, build, platform, secrets, login } = order;
        // A tag keeps the latest build from `image prune`, and with it the next one's cache.
        let tag =
            format!("{}:{:.100}-{}", ImageRef::built(), service.to_string(), platform.architecture);
        let folder = tempfile::tempdir()?;
        let note = folder.path().join("id");
        let mut command = self.command(&["build", "--platform", &platform.to_string(), "-t", &tag]);
        command.arg("--iidfile").arg(&note).arg("-f").arg(&build.dockerfile);
        self.choose_builder(&mut command);
        command.args(build.target.iter().map(|target| format!("--target={target}")));
        command.args(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        for (number, (name, source)) in build.secrets.iter().enumerate() {
            let mut option = OsString::from(format!("--secret=id={name},"));
            if let SecretSource::File(path) = source {
                option.extend(["src=".as_ref(), path.as_os_str()]);
            } else {
                let variable = format!("CUTOVER_BUILD_SECRET_{number}");
                command.env(&variable, secrets.get(name).map_or("", Secret::expose));
                option.push(format!("env={variable}"));
            }
            command.arg(option);
        }
        command.arg(&build.context);
        let _loan = login.map(|login| lending::lend(login, self.make, &mut command)).transpose()?;

        let redactor = Redactor::new(secrets.values().chain(login.map(lending::secret)));
        if let Err(said) = Self::follow(command, &redactor, say).await? {
            let hint = if said.iter().any(|line| line.contains("exec format error")) {
                format!(
                    "to build for {platform}, install QEMU's binfmt handlers, or point DOCKER_HOST at such a machine"
                )
            } else {
                format!("mend {}; no host was changed", build.dockerfile.display())
            };
            let failure = Failure::new(Code::BuildFailed, format!("could not build {service}"));
            return Err(self.blame(failure.details(said).hint(hint)).await);
        }
        // Another build may have moved the tag. But some builders note an ID that their engine does
        // not know the image by.
        let id = fs_err::read_to_string(&note).unwrap_or_default();
        match self.inspect(id.trim()).await {
            Ok(image) => Ok(image),
            Err(_) => self.inspect(&tag).await,
        }
    }

    fn choose_builder(&self, command: &mut Command) {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        match self.make {
            // Its default format drops some of a Dockerfile's instructions.
            Make::Podman => command.arg("--format=docker"),
            // Secrets need BuildKit. Later versions choose it wherever it is installed.
            Make::Docker { major: ..23 } if !is_set("DOCKER_BUILDKIT") => {
                command.env("DOCKER_BUILDKIT", "1")
            }
            Make::Docker { major: ..23 } => command,
            Make::Docker { .. } => {
                // An attestation has the time in it, and would give every push another digest.
                if !is_set("BUILDX_NO_DEFAULT_ATTESTATIONS") {
                    command.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
                }
                // Another builder keeps the image to itself unless asked.
                command.args(is_set("BUILDX_BUILDER").then_some("--load"))
            }
        };
    }
}
