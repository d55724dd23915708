//! Loads manifests for a command that is given them in place of deploy.yml. They are imported into
//! a temporary folder, so that deploying and importing them mean the same.

use std::path::{Path, PathBuf};

use cutover_spec::{File, Options, Problems, Runnable};

use super::{display_name, translate};
use crate::Result;
use crate::notes::{Note, Notes, refuse_left_out};

/// A group of one is that service.
pub fn load_manifests(source: &Path, options: &Options<Runnable>) -> Result<File<Runnable>> {
    let name = &display_name(source);
    let error = |message: &str, hint| Problems::one(name, message, hint);
    let Some(hosts) = &options.hosts else {
        return Err(error(
            "manifests name no hosts",
            "add `--hosts A,B`, or `--hosts local` for this machine",
        ));
    };
    if options.environment.is_some() {
        return Err(error(
            "manifests have no environments",
            "remove `-e`, or `cutover import` them first",
        ));
    }
    let notes = Notes::default();
    let (project, _) = translate(&[source.to_owned()], hosts, true, &notes)?;
    if options.image.is_some() && project.members.len() > 1 {
        return Err(error(
            "--image is for one workload, and there are several",
            "name the image in the manifest",
        ));
    }
    // Only its owner may enter it, and it is gone before any host is reached.
    let scratch = tempfile::tempdir()
        .map_err(|cause| error(&cause.to_string(), "set TMPDIR to a folder of yours"))?;
    let files = project.into_files(scratch.path(), &notes);
    let notes = notes.finish();
    refuse_left_out(&notes)?;
    let (files, warnings) = (files?, notes.iter().map(Note::to_problem).collect());
    files.write()?;
    let written = files.list();
    let services: Vec<_> =
        written.iter().filter(|file| ["service", "accessory"].contains(&file.kind)).collect();
    let main: &PathBuf = match (&services[..], written.last()) {
        ([only], _) if only.kind == "service" => &only.path,
        (_, last) => {
            &last.ok_or_else(|| error("there is nothing to run in it", "add a workload"))?.path
        }
    };
    let mut file = cutover_spec::load_any(main, &Options { hosts: None, ..options.clone() })?;
    let detach = |service: &mut Runnable| {
        service.detach(name).map_err(|cause| error(&cause.to_string(), "try again"))
    };
    match &mut file {
        File::Service(loaded) => {
            detach(&mut loaded.service)?;
            loaded.warnings = warnings;
        }
        File::Group(loaded) => {
            loaded.group.members.iter_mut().try_for_each(|member| detach(&mut member.service))?;
            loaded.warnings = warnings;
        }
    }
    Ok(file)
}
