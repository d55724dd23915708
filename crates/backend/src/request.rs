//! Says what a deploy is to do, beyond what its files say.

use cutover_protocol::{Code, Failure};
use cutover_spec::{ArtifactSource, Revision, RevisionSource, RuntimeKind, Service, ServiceName};

#[derive(Debug, Clone, Default)]
pub struct DeployRequest {
    /// `--rev`
    pub revision: Option<Revision>,
    /// `--hold`, for an app of one service.
    pub holds: bool,
    /// `--no-build`: each service keeps the image that it runs.
    pub keeps_image: bool,
    pub accessories: AccessoryPolicy,
    pub is_group_install: bool,
}

/// What becomes of an accessory that does not run. No deploy recreates one that exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AccessoryPolicy {
    /// It stops the deploy.
    Require,
    /// A stopped one is started, and an absent one is created unless the app has run with it before.
    #[default]
    CreateOnce,
    /// It is started or created.
    Create,
}

impl DeployRequest {
    /// The command that was run, as its locks name it.
    pub fn command(&self) -> &'static str {
        if self.is_group_install { "group install" } else { "deploy" }
    }

    /// Whether the service keeps the name of its running revision where nothing of it has changed.
    pub fn keeps_unchanged_name_of(&self, service: &Service) -> bool {
        self.revision.is_none() && service.revision == RevisionSource::GitIfChanged
    }

    /// Whether the service is to keep its image. Fails where it has none that could be kept.
    pub fn keeps_image_of(&self, service: &Service) -> Result<bool, Failure> {
        let is_in_place = service.template.runtime == RuntimeKind::Process
            && service.origin == ArtifactSource::Host;
        if self.keeps_image && is_in_place {
            let message = format!(
                "{} is a process with no `files`, so `--no-build` has nothing to keep",
                service.name
            );
            let hint = "leave the flag out; or, if its image comes from `--image`, write `runtime: docker`";
            return Err(Failure::new(Code::Usage, message).hint(hint));
        }
        Ok(self.keeps_image && !service.is_accessory())
    }
}

/// For `--no-build`. `why` ends the sentence.
pub fn no_image_to_keep(service: &ServiceName, why: &str) -> Failure {
    Failure::new(
        Code::Usage,
        format!("`--no-build` keeps the image that runs, but {service} {why}"),
    )
    .hint("deploy once without `--no-build`")
}
