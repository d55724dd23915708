//! Reads `group_vars/NAME` and `host_vars/NAME`: a YAML file, or a folder of them.

use std::io;
use std::path::{Path, PathBuf};

use super::variables::Variables;
use super::{Diagnostics, yaml};
use crate::Problem;
use crate::problem::Report;
use crate::source::Source;

/// The first that exists is the only one read.
const ENDINGS: [&str; 4] = ["", ".yml", ".yaml", ".json"];
/// Folders count too, since links can make them endless.
const MAX_FILES: usize = 1000;
/// Each host of a group gets a copy of them.
const MAX_DIAGNOSTICS: usize = 5;

#[derive(Default)]
pub(super) struct VarsFiles {
    variables: Variables,
    diagnostics: Diagnostics,
}

pub(super) fn is_encrypted(source: &Source) -> bool {
    source.text.starts_with("$ANSIBLE_VAULT")
}

impl VarsFiles {
    pub fn read(folder: &Path, name: &str) -> Self {
        let mut paths = ENDINGS.iter().map(|ending| folder.join(format!("{name}{ending}")));
        let Some(path) = paths.find(|path| path.exists()) else { return Self::default() };
        let (mut variables, report) = (Variables::default(), Report::default());
        match files(&path) {
            Ok(files) => files.iter().for_each(|file| read_file(file, &mut variables, &report)),
            Err(error) => report.error(|| {
                let message = format!("the folder cannot be read: {error}");
                Problem::new(&path, message, "check its links and permissions")
            }),
        }
        let mut diagnostics = match report.finish(&path, Some(())) {
            Ok(((), warnings)) => Diagnostics { warnings, errors: Vec::new() },
            Err(errors) => Diagnostics { warnings: Vec::new(), errors: errors.0 },
        };
        diagnostics.errors.truncate(MAX_DIAGNOSTICS);
        diagnostics.warnings.truncate(MAX_DIAGNOSTICS);
        Self { variables, diagnostics }
    }

    pub fn apply(&self, variables: &mut Variables, diagnostics: &mut Diagnostics) {
        variables.overlay(&self.variables);
        diagnostics.errors.extend_from_slice(&self.diagnostics.errors);
        diagnostics.warnings.extend_from_slice(&self.diagnostics.warnings);
    }
}

/// By name, depth first.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut pending, mut files) = (vec![path.to_owned()], Vec::new());
    for _ in 0..=MAX_FILES {
        let Some(path) = pending.pop() else { return Ok(files) };
        if !path.is_dir() {
            files.push(path);
            continue;
        }
        let entries = path.read_dir()?.map(|entry| entry.map(|entry| entry.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.retain(|path| is_read(path));
        entries.sort();
        pending.extend(entries.into_iter().rev());
    }
    Err(io::Error::other(format!("it has over {MAX_FILES} files")))
}

fn is_read(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = name.rfind('.').map_or("", |dot| &name[dot..]);
    let is_wanted = if path.is_dir() { ending.is_empty() } else { ENDINGS.contains(&ending) };
    is_wanted && path.exists() && !name.starts_with('.') && !name.ends_with('~')
}

fn read_file(path: &Path, variables: &mut Variables, report: &Report) {
    let Some(source) = Source::read_or_report(path, report) else { return };
    if is_encrypted(&source) {
        let message = "this file is encrypted, so cutover cannot see if it says how to connect";
        let hint =
            "keep `ansible_host`, `ansible_user`, `ansible_port` and the like in a plain file";
        report.warn(Problem::new(path, message, hint).on_line(1));
    } else if let Some(root) = crate::yaml::parse_ansible(source, report) {
        variables.overlay(&yaml::variables(&root, report));
    }
}
