//! Loads the file that a command is given: a service, a group, Compose files or manifests.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use cutover_backend::{AccessoryPolicy, DeployRequest};
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    File, GroupFile, ImageRef, Loaded, Merged, Problems, Purpose, Runnable, Selector, Service,
};

use crate::arguments::{Options, Plan};
use crate::output::{CommandError, Output};
use crate::selection::named;

pub const SERVICE_FILE: &str = "deploy.yml";
pub const GROUP_FILES: [&str; 2] = ["group.yml", "group.yaml"];

/// Whose files a command is given.
#[derive(PartialEq)]
pub enum Format {
    Own,
    Compose,
    Manifests,
}

pub fn warn(warnings: &[impl Display], output: &Output) {
    for warning in warnings {
        output.note(output.hints.complete(&format!("warning: {warning}")));
    }
}

fn group_file() -> Option<&'static Path> {
    GROUP_FILES.map(Path::new).into_iter().find(|path| path.exists())
}

/// The variables of the environment that are text.
pub fn shell_variables() -> HashMap<String, String> {
    let text = |name: OsString| name.into_string().ok();
    std::env::vars_os().filter_map(|(name, value)| text(name).zip(text(value))).collect()
}

impl Plan {
    pub fn request(&self, allows_empty: bool) -> DeployRequest {
        DeployRequest {
            revision: self.rev.clone(),
            holds: self.hold,
            keeps_image: self.no_build,
            is_group_install: false,
            accessories: if allows_empty {
                AccessoryPolicy::Create
            } else {
                AccessoryPolicy::CreateOnce
            },
        }
    }

    fn chosen_image(&self) -> Option<ImageRef> {
        self.local_image.clone().flatten().or(self.image.clone())
    }

    /// Applies `--local-image` to an app, which must have been loaded with [`Self::chosen_image`].
    fn use_local_image(&self, app: &mut GroupFile<Runnable>) -> Result<(), Failure> {
        let Some(local) = &self.local_image else { return Ok(()) };
        let usage = |message: &str| {
            Failure::new(Code::Usage, message).hint("name one image, as in `--local-image app:dev`")
        };
        if local.is_some() && self.image.is_some() {
            return Err(usage("--image and --local-image both name an image"));
        }
        let chosen = self.chosen_image();
        let mut services: Vec<_> =
            app.members.iter_mut().map(|member| &mut member.service).collect();
        services.retain(|service| {
            !service.is_accessory() && (chosen.is_none() || service.template.app.image == chosen)
        });
        let first = services.first().and_then(|service| service.template.app.image.clone());
        if first.as_ref().is_none_or(|image| *image == ImageRef::built()) {
            return Err(usage("--local-image names no image, and neither does the file"));
        }
        if services.iter().any(|service| service.template.app.image != first) {
            return Err(usage("--local-image names no image, and the members have several"));
        }
        services.into_iter().for_each(Runnable::use_local_image);
        Ok(())
    }
}

impl Options {
    /// The paths of `-f`, or else the default files. A deploy.yml that is part of the group beside it is
    /// not deployed by itself, since that could migrate and leave a worker on old code.
    fn paths(&self) -> Vec<PathBuf> {
        if !self.files.is_empty() {
            return self.files.clone();
        }
        let service = Path::new(SERVICE_FILE);
        let is_app =
            |group: &&Path| !service.exists() || cutover_spec::group_includes(group, service);
        let own = group_file().filter(is_app).unwrap_or(service);
        if !own.exists() {
            let project = cutover_import::compose_files(Path::new(""), &shell_variables());
            if !project.is_empty() {
                return project;
            }
        }
        vec![own.to_owned()]
    }

    /// The first of its files.
    pub fn path(&self) -> PathBuf {
        self.paths().swap_remove(0)
    }

    pub fn format(&self) -> Format {
        let path = self.path();
        if !self.files.is_empty() && cutover_import::is_manifest(&path) {
            Format::Manifests
        } else if cutover_import::is_compose_file(&path) {
            Format::Compose
        } else {
            Format::Own
        }
    }

    /// The one file of cutover's own.
    pub fn own_path(&self) -> Result<PathBuf, Problems> {
        let Some(second) = self.files.get(1) else { return Ok(self.path()) };
        let message = "`-f` is given twice, which is only for Compose files and manifests";
        Err(Problems::one(second, message, "lay one file over another with `-e` or `extends`"))
    }

    /// For the `group` commands, whose default file is the group's whatever it lists.
    pub fn with_group_file(&self) -> Self {
        let mut options = self.clone();
        if self.files.is_empty() && self.format() == Format::Own {
            options.files.push(group_file().unwrap_or(Path::new(GROUP_FILES[0])).to_owned());
        }
        options
    }

    pub fn load_options<S>(
        &self,
        purpose: Purpose<S>,
        image: Option<ImageRef>,
    ) -> cutover_spec::Options<S> {
        cutover_spec::Options {
            image,
            hosts: self.hosts.clone(),
            environment: self.environment.clone(),
            purpose,
        }
    }

    /// Loads any kind of file. Call it only once if the file may be manifests on standard input.
    pub fn load<S: From<Runnable>>(
        &self,
        purpose: Purpose<S>,
        image: Option<ImageRef>,
    ) -> Result<File<S>, Problems> {
        let options = self.load_options(purpose, image);
        let in_full = options.with_purpose(Purpose::RELEASE);
        let file = match self.format() {
            Format::Own => return cutover_spec::load_any(&self.own_path()?, &options),
            Format::Compose if !purpose.is_release() => {
                return cutover_import::address_compose(
                    &self.paths(),
                    &shell_variables(),
                    &options,
                );
            }
            Format::Compose => {
                cutover_import::load_compose(&self.paths(), &shell_variables(), &in_full)?.file
            }
            Format::Manifests => cutover_import::load_manifests(&self.paths(), &in_full)?.file,
        };
        Ok(file.map(S::from))
    }

    /// Loads any kind of file in full, and also gives it as `validate --print` shows it.
    pub fn load_merged(
        &self,
        image: Option<ImageRef>,
    ) -> Result<(File<Runnable>, Vec<Merged>), Problems> {
        let (paths, options) = (self.paths(), self.load_options(Purpose::RELEASE, image));
        match self.format() {
            Format::Own => cutover_spec::load_merged(&self.own_path()?, &options),
            Format::Compose => {
                cutover_import::load_compose(&paths, &shell_variables(), &options)?.with_merged()
            }
            Format::Manifests => cutover_import::load_manifests(&paths, &options)?.with_merged(),
        }
    }

    /// Loads the app to deploy, or the member that the flags name, with the image that they choose. Prints
    /// the warnings.
    pub fn load_app(
        &self,
        flags: &Plan,
        output: &Output,
    ) -> Result<GroupFile<Runnable>, CommandError> {
        let load = |image| match &flags.member {
            None => Ok(self.load(Purpose::RELEASE, image)?),
            Some(member) => self.load_named(member, image).map(|it| File::Service(it.into())),
        };
        let file = match load(flags.chosen_image()) {
            // The file may leave its image to `--image`. The one that runs then takes this one's place.
            Err(error) if flags.no_build => load(Some(ImageRef::built())).map_err(|_| error)?,
            file => file?,
        };
        warn(file.warnings(), output);
        let mut app = match file {
            File::Service(loaded) => GroupFile::of_one(loaded.service),
            File::Group(loaded) if flags.hold => {
                let message =
                    format!("--hold is for one service, and {} is a group", loaded.group.name);
                let hint = "put one member's name after the command";
                return Err(Failure::new(Code::Usage, message).hint(hint).into());
            }
            File::Group(loaded) => loaded.group,
        };
        flags.use_local_image(&mut app)?;
        Ok(app)
    }

    /// Loads one member of the file in full.
    fn load_named(
        &self,
        member: &Selector,
        image: Option<ImageRef>,
    ) -> Result<Loaded<Runnable>, CommandError> {
        if self.format() != Format::Own {
            let file = self.load(Purpose::RELEASE, image)?;
            return Ok(Loaded {
                service: named(&file, member)?.clone(),
                warnings: file.warnings().to_vec(),
            });
        }
        let file = self.load(Purpose::ADDRESS, None)?;
        let options = self.load_options(Purpose::RELEASE, image);
        Ok(cutover_spec::load_member(&self.path(), &named(&file, member)?.name, &options)?)
    }

    /// Loads in full a service that was read only to address it.
    pub fn load_in_full(&self, service: &Service) -> Result<Loaded<Runnable>, CommandError> {
        if self.format() != Format::Own {
            return self.load_named(&Selector::from(&service.name), None);
        }
        let options = self.load_options(Purpose::RELEASE, None);
        Ok(cutover_spec::load_member(&self.path(), &service.name, &options)?)
    }

    pub fn load_group<S: From<Runnable>>(
        &self,
        purpose: Purpose<S>,
        output: &Output,
    ) -> Result<GroupFile<S>, CommandError> {
        let is_translated = self.format() != Format::Own;
        let loaded = match is_translated.then(|| self.load(purpose, None)).transpose()? {
            None => cutover_spec::load_group(&self.own_path()?, &self.load_options(purpose, None))?,
            Some(File::Group(loaded)) => loaded,
            Some(File::Service(_)) => {
                let failure =
                    Failure::new(Code::Usage, "the manifests have one workload, and no group");
                let hint = if purpose.is_release() {
                    "use the command without `group`; `deploy` installs it"
                } else {
                    "use the command without `group`"
                };
                return Err(failure.hint(hint).into());
            }
        };
        if purpose.is_release() {
            warn(&loaded.warnings, output);
        }
        Ok(loaded.group)
    }

    /// Loads the accessories among these services in full, to compare them with what runs. One that
    /// cannot be loaded is skipped.
    pub fn load_accessories<'a>(
        &self,
        services: impl IntoIterator<Item = &'a Service>,
    ) -> Vec<Service> {
        let in_full = |file: &Service| {
            if self.format() == Format::Manifests {
                return Some(file.clone());
            }
            Some(self.load_in_full(file).ok()?.service.into())
        };
        let accessories = services.into_iter().filter(|file| file.is_accessory());
        accessories.filter_map(in_full).collect()
    }
}
