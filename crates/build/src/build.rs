//! Builds an image for one platform, with `docker build` or `podman build`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use cutover_protocol::transfer::RegistryLogin;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Build, ImageRef, Redactor, Secret, SecretSource, Service};
use futures_util::future::join;
use tokio::process::Command;

use crate::context::Context;
use crate::engine::{EngineKind, OutputSink, TemporaryTag};
use crate::temp_folder::TempFolder;
use crate::temp_login::TempLogin;
use crate::{Engine, LocalImage, Platform, cache};

pub(crate) struct BuildRequest<'a> {
    pub service: &'a Service,
    pub build: &'a Build,
    pub platform: &'a Platform,
    /// The values of the build's secrets. That of a file is only for masking, and may be missing.
    pub secrets: &'a BTreeMap<String, Secret>,
    /// For base images, beside the operator's own logins.
    pub login: Option<&'a RegistryLogin>,
    /// The command builds the same for other platforms too.
    pub is_one_of_several: bool,
    pub writes_caches: bool,
}

impl Engine {
    pub(crate) async fn build(
        &self,
        request: BuildRequest<'_>,
        on_line: OutputSink<'_>,
    ) -> Result<LocalImage, Failure> {
        let BuildRequest { service, build, platform, .. } = request;
        let context = Context::without(&service.secret_paths, build, self.kind)?;
        if let Some(note) = context.note() {
            on_line(note);
        }
        // No other build can move this tag, and the image cannot be pruned while it has it.
        let tag = Arc::new(TemporaryTag::new(self));
        let folder = TempFolder::new()?;
        let id_file = folder.path().join("id");

        // A buildx builder keeps the image to itself unless it is given `--load`, which the classic
        // builder refuses. The first build shows which it is, and the second comes from its cache.
        let is_buildx =
            matches!(self.kind, EngineKind::Docker { major: 23.. }) && is_set("BUILDX_BUILDER");
        let mut output = Vec::new();
        for loads in [is_buildx, true] {
            output = self.run_build(&request, &context, (&tag, &id_file), loads, on_line).await?;
            // With containerd's image store, some builders note an ID that the engine does not know.
            let id = fs_err::read_to_string(&id_file).unwrap_or_default();
            let (by_id, by_tag) = join(self.describe(id.trim()), self.describe(&tag.name)).await;
            if let Ok(image) = by_id.or(by_tag) {
                if !platform.runs(&image.platform) {
                    let message =
                        format!("the engine built for {}, not for {platform}", image.platform);
                    let hint = "remove `--platform` from the last `FROM`, or use a builder for that platform; nothing was sent or changed";
                    return Err(Failure::new(Code::WrongArchitecture, message).hint(hint));
                }
                // This tag keeps the latest build from `image prune`, and so the next one's cache.
                let (name, architecture) = (service.name.to_string(), &platform.architecture);
                self.tag(&image, format!("{}:{name:.100}-{architecture}", ImageRef::built()))
                    .await?;
                return Ok(LocalImage { _tag: Some(tag), ..image });
            }
        }
        let message = format!("the build of {} left no image in the engine", service.name);
        let hint = "use a builder that can load its image, as with `docker buildx use default`";
        Err(self.explain(Failure::new(Code::BuildFailed, message).details(output).hint(hint)).await)
    }

    /// Returns the builder's last lines.
    async fn run_build(
        &self,
        request: &BuildRequest<'_>,
        context: &Context,
        (tag, id_file): (&TemporaryTag, &Path),
        loads: bool,
        on_line: OutputSink<'_>,
    ) -> Result<Vec<String>, Failure> {
        let &BuildRequest { service, build, platform, secrets, login, .. } = request;
        let mut command =
            self.command(&["build", "--platform", &platform.to_string(), "-t", &tag.name]);
        command.arg("--iidfile").arg(id_file).arg("-f").arg(&context.dockerfile);
        if loads {
            command.arg("--load");
        }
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
        for (id, key) in &build.ssh {
            let mut option = OsString::from(format!("--ssh={id}"));
            if let Some(path) = key {
                option.extend(["=".as_ref(), path.as_os_str()]);
            }
            command.arg(option);
        }
        command.args(self.cache_arguments(request, on_line)).arg(&context.folder);
        let logins = TempLogin::new(login, self.kind)?;
        logins.apply(&mut command);

        let own = secrets.values().chain(&logins.secrets);
        let redactor = Redactor::new(own.chain(service.template.secrets.values()));
        let (status, output) = Self::follow(command, &redactor, on_line).await?;
        if status.success() {
            return Ok(output);
        }
        let says = |text| output.iter().any(|line| line.contains(text));
        let hint = if says("exec format error") {
            format!(
                "to build for {platform}, install QEMU's binfmt handlers, or point DOCKER_HOST at such a machine"
            )
        } else if says("export is not supported") || says("unknown flag: --cache-to") {
            "`build.cache_to` needs containerd's image store, or a builder from `docker buildx create --use`"
                .to_owned()
        } else if output
            .last()
            .is_some_and(|line| line.contains("cache export") || line.contains("pushing cache"))
        {
            "check `build.cache_to`, and the login for it; no host was changed".to_owned()
        } else if says("SSH_AUTH_SOCK") {
            "start an SSH agent, or name a key in `build.ssh`, as in `default=~/.ssh/id_ed25519`"
                .to_owned()
        } else {
            format!("fix {}; no host was changed", build.dockerfile.display())
        };
        let failure = Failure::new(Code::BuildFailed, format!("could not build {}", service.name));
        Err(self.explain(failure.details(output).details(context.note()).hint(hint)).await)
    }

    fn cache_arguments(&self, request: &BuildRequest, on_line: OutputSink) -> Vec<String> {
        let BuildRequest { build, platform, .. } = request;
        let architecture = request.is_one_of_several.then_some(platform.architecture.as_str());
        let written = if request.writes_caches { &build.cache_to[..] } else { &[] };
        let mut arguments = Vec::new();
        for (flag, caches) in [("--cache-from", &build.cache_from[..]), ("--cache-to", written)] {
            for cache in caches {
                match cache::argument(cache, self.kind, architecture) {
                    Some(value) => arguments.push(format!("{flag}={value}")),
                    None => on_line(format!("Podman has no {} cache", cache.options["type"])),
                }
            }
        }
        arguments
    }

    fn choose_builder(&self, command: &mut Command) {
        match self.kind {
            // Its default format drops some of a Dockerfile's instructions.
            EngineKind::Podman => command.arg("--format=docker"),
            // Secrets need BuildKit. Later versions choose it wherever it is installed.
            EngineKind::Docker { major: ..23 } if !is_set("DOCKER_BUILDKIT") => {
                command.env("DOCKER_BUILDKIT", "1")
            }
            // An attestation has the time in it, and would give every push another digest.
            EngineKind::Docker { .. } if !is_set("BUILDX_NO_DEFAULT_ATTESTATIONS") => {
                command.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1")
            }
            EngineKind::Docker { .. } => command,
        };
    }
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}
