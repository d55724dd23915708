//! Loads a service or a group from a path. Loading runs no command.

use std::path::Path;

use super::{group, secret_search, service};
use crate::parse::layers::Layered;
use crate::problem::Report;
use crate::yaml::{self, Node};
use crate::{GroupFile, Merged, Options, Problem, Problems, Purpose, Service};

#[derive(Debug, Clone)]
pub struct Loaded {
    pub service: Service,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Clone)]
pub struct LoadedGroup {
    pub group: GroupFile,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Clone)]
pub enum File {
    Service(Box<Loaded>),
    Group(LoadedGroup),
}

/// Reads the file of a service or an accessory, the files that it names, and its group's.
pub fn load(path: &Path, options: &Options) -> Result<Loaded, Problems> {
    let report = Report::default();
    let root = yaml::read(path, &report);
    if root.as_ref().is_some_and(group::is_group_file) {
        return Err(wrong_kind(path, "a group's file, not a service's", "group install", options));
    }
    Ok(finish_service(path, root, options, report)?.0)
}

/// Reads a group file and the file of every member.
pub fn load_group(path: &Path, options: &Options) -> Result<LoadedGroup, Problems> {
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
pub fn load_any(path: &Path, options: &Options) -> Result<File, Problems> {
    Ok(read_any(path, options)?.0)
}

/// As [`load_any`], and also gives the file as it was merged; for a group, then each member's.
pub fn load_merged(path: &Path, options: &Options) -> Result<(File, Vec<Merged>), Problems> {
    let (file, group, services) = read_any(path, options)?;
    let group = group.iter().map(|tree| Merged::new(tree, &group::VOCABULARY));
    let services = services.iter().map(|tree| Merged::new(tree, &service::VOCABULARY));
    Ok((file, group.chain(services).collect()))
}

fn read_any(
    path: &Path,
    options: &Options,
) -> Result<(File, Option<Layered>, Vec<Layered>), Problems> {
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

fn finish_service(
    path: &Path,
    root: Option<Node>,
    options: &Options,
    report: Report,
) -> Result<(Loaded, Layered), Problems> {
    let service = root.and_then(|root| {
        let layered = service::layered(&root, options, &report)?;
        let (group, membership, group_members) = group::find(path, options, &report);
        let service = service::read(&layered, &group, options, &report)?;
        let mut service = service.in_group(membership, &group_members);
        if options.purpose == Purpose::Release {
            secret_search::fill_in(&root, [&mut service].into_iter());
        }
        Some((service, layered))
    });
    let ((service, layered), warnings) = report.finish(path, service)?;
    Ok((Loaded { service, warnings }, layered))
}

fn finish_group(
    path: &Path,
    root: Option<Node>,
    options: &Options,
    report: Report,
) -> Result<(LoadedGroup, Layered, Vec<Layered>), Problems> {
    let options = Options { image: None, ..options.clone() };
    let group = root.as_ref().and_then(|root| group::read(root, &options, &report));
    let ((mut group, own, members), warnings) = report.finish(path, group)?;
    if let Some(root) = &root
        && options.purpose == Purpose::Release
    {
        secret_search::fill_in(root, group.members.iter_mut().map(|member| &mut member.service));
    }
    Ok((LoadedGroup { group, warnings }, own, members))
}

/// `release` is the command that deploys such a file. It is suggested only to one who came to deploy.
fn wrong_kind(path: &Path, what: &str, release: &str, options: &Options) -> Problems {
    let typed = path.to_string_lossy();
    let typed = shell_words::quote(&typed);
    let hint = match options.purpose {
        Purpose::Release => format!("use `cutover {release} -f {typed}`"),
        Purpose::Address if release.starts_with("group") => {
            "give a member's file to `-f`".to_owned()
        }
        Purpose::Address => format!("leave `group` out, as in `cutover status -f {typed}`"),
    };
    Problems::one(path, format!("this is {what}"), hint)
}
