//! Loads a service or a group from a path. Loading runs no command.

use std::path::Path;

use super::{group, secret_search, service};
use crate::parse::layers::Layered;
use crate::problem::Report;
use crate::yaml::{self, Node};
use crate::{GroupFile, Merged, Options, Problem, Problems, Service};

#[derive(Debug, Clone)]
pub struct Loaded<S = Service> {
    pub service: S,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Clone)]
pub struct LoadedGroup<S = Service> {
    pub group: GroupFile<S>,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Clone)]
pub enum File<S = Service> {
    Service(Box<Loaded<S>>),
    Group(LoadedGroup<S>),
}

impl<S> File<S> {
    /// The service, or the members of the group.
    pub fn services(&self) -> Vec<&S> {
        match self {
            Self::Service(loaded) => vec![&loaded.service],
            Self::Group(loaded) => loaded.group.services().collect(),
        }
    }

    pub fn warnings(&self) -> &[Problem] {
        match self {
            Self::Service(loaded) => &loaded.warnings,
            Self::Group(loaded) => &loaded.warnings,
        }
    }

    pub fn map<T>(self, convert: fn(S) -> T) -> File<T> {
        match self {
            Self::Service(loaded) => {
                let Loaded { service, warnings } = *loaded;
                File::Service(Loaded { service: convert(service), warnings }.into())
            }
            Self::Group(LoadedGroup { group, warnings }) => {
                File::Group(LoadedGroup { group: group.map(convert), warnings })
            }
        }
    }
}

/// Reads the file of a service or an accessory, the files that it names, and its group's.
pub fn load<S>(path: &Path, options: &Options<S>) -> Result<Loaded<S>, Problems> {
    let report = Report::default();
    let root = yaml::read(path, &report);
    if root.as_ref().is_some_and(group::is_group_file) {
        return Err(wrong_kind(path, "a group's file, not a service's", "group install", options));
    }
    Ok(finish_service(path, root, options, report)?.0)
}

/// Reads a group file and the file of every member.
pub fn load_group<S>(path: &Path, options: &Options<S>) -> Result<LoadedGroup<S>, Problems> {
    let report = Report::default();
    let root = yaml::read(path, &report);
    if let Some(root) = root.as_ref().filter(|root| group::is_service_file(root)) {
        return Err(match root.get("kind").and_then(Node::text) {
            Some("accessory") => {
                wrong_kind(path, "an accessory's file, not a group's", "start", options)
            }
            _ => wrong_kind(path, "a service's file, not a group's", "deploy", options),
        });
    }
    Ok(finish_group(path, root, options, report)?.0)
}

/// Reads a file as whichever of the two it is.
pub fn load_any<S>(path: &Path, options: &Options<S>) -> Result<File<S>, Problems> {
    Ok(read_any(path, options)?.0)
}

/// As [`load_any`], and also gives the file as it was merged; for a group, then each member's.
pub fn load_merged<S>(
    path: &Path,
    options: &Options<S>,
) -> Result<(File<S>, Vec<Merged>), Problems> {
    let (file, group, services) = read_any(path, options)?;
    let group = group.iter().map(|tree| Merged::new(tree, &group::VOCABULARY));
    let services = services.iter().map(|tree| Merged::new(tree, &service::VOCABULARY));
    Ok((file, group.chain(services).collect()))
}

/// A file, with the merged tree of its group's own keys and those of its services.
type WithTrees<S> = (File<S>, Option<Layered>, Vec<Layered>);

fn read_any<S>(path: &Path, options: &Options<S>) -> Result<WithTrees<S>, Problems> {
    let report = Report::default();
    let root = yaml::read(path, &report);
    if root.as_ref().is_some_and(group::is_group_file) {
        let (loaded, own, members) = finish_group(path, root, options, report)?;
        Ok((File::Group(loaded), Some(own), members))
    } else {
        let (loaded, own) = finish_service(path, root, options, report)?;
        Ok((File::Service(loaded.into()), None, vec![own]))
    }
}

fn finish_service<S>(
    path: &Path,
    root: Option<Node>,
    options: &Options<S>,
    report: Report,
) -> Result<(Loaded<S>, Layered), Problems> {
    let wrap = options.purpose.wrap;
    let options = &options.with_purpose(options.purpose.unwrapped());
    let service = root.and_then(|root| {
        let layered = service::layered(&root, options, &report)?;
        let (group, membership, group_members) = group::find(path, options, &report);
        let service = service::read(&layered, &group, options, &report)?;
        let mut service = service.in_group(membership, &group_members);
        if options.purpose.is_release() {
            secret_search::fill_in(&root, [&mut service].into_iter());
        }
        Some((service, layered))
    });
    let ((service, layered), warnings) = report.finish(path, service)?;
    Ok((Loaded { service: wrap(service), warnings }, layered))
}

fn finish_group<S>(
    path: &Path,
    root: Option<Node>,
    options: &Options<S>,
    report: Report,
) -> Result<(LoadedGroup<S>, Layered, Vec<Layered>), Problems> {
    let wrap = options.purpose.wrap;
    let options = Options { image: None, ..options.with_purpose(options.purpose.unwrapped()) };
    let group = root.as_ref().and_then(|root| group::read(root, &options, &report));
    let ((mut group, own, members), warnings) = report.finish(path, group)?;
    if let Some(root) = &root
        && options.purpose.is_release()
    {
        secret_search::fill_in(root, group.members.iter_mut().map(|member| &mut member.service));
    }
    Ok((LoadedGroup { group: group.map(wrap), warnings }, own, members))
}

/// `release` is the command that deploys such a file. It is suggested only if a deploy was asked for.
fn wrong_kind<S>(path: &Path, what: &str, release: &str, options: &Options<S>) -> Problems {
    let typed = path.to_string_lossy();
    let typed = shell_words::quote(&typed);
    let hint = if options.purpose.is_release() {
        format!("use `cutover {release} -f {typed}`")
    } else if release.starts_with("group") {
        "give a member's file to `-f`".to_owned()
    } else {
        format!("leave `group` out, as in `cutover status -f {typed}`")
    };
    Problems::one(path, format!("this is {what}"), hint)
}
