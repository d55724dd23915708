//! Loads Compose files or manifests for a command that is given them in place of cutover's own.
//!
//! They pass through the translation of `import`, so that deploying and importing them mean the same.
//! Its result stays in memory.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use cutover_spec::{
    File, Loaded, Merged, Options, Problems, Purpose, Revision, Runnable, Secret, Translated,
};

use crate::notes::{Note, Notes, refuse_left_out};
use crate::output::{Layout, Member, Project, Yaml, with_warnings};
use crate::{Result, Use, compose, display_name, kubernetes};

/// The errors of a Compose file and of manifests that need `--hosts`.
pub(crate) const NO_HOSTS: [&str; 2] =
    ["the Compose file names no server", "manifests name no hosts"];

/// Whether a load has failed for want of `--hosts`. It has then not read the standard input.
pub fn lacks_hosts(Problems(problems): &Problems) -> bool {
    problems.iter().any(|problem| NO_HOSTS.contains(&problem.message.as_str()))
}

/// What a deploy gets of another tool's files.
pub struct Translation {
    pub file: File<Runnable>,
    layout: Layout,
    /// As messages name them.
    sources: Vec<PathBuf>,
    options: Options,
}

impl Translation {
    /// Also gives it in cutover's own keys, with no secret.
    pub fn with_merged(self) -> Result<(File<Runnable>, Vec<Merged>)> {
        let merged = self.layout.into_merged(&self.sources, &self.options)?;
        Ok((self.file, merged))
    }
}

/// Each file is laid over those before it.
pub fn load_compose(
    sources: &[PathBuf],
    shell: &HashMap<String, String>,
    options: &Options<Runnable>,
) -> Result<Translation> {
    let notes = Notes::default();
    let project = translate_compose(sources, shell, options, &notes)?;
    let folder = sources[0].parent().unwrap_or(Path::new(""));
    load(project, sources.to_vec(), folder, options, notes)
}

/// For a command that only acts on what is deployed, and so works whatever a deploy would refuse.
pub fn address_compose<S>(
    sources: &[PathBuf],
    shell: &HashMap<String, String>,
    options: &Options<S>,
) -> Result<File<S>> {
    let notes = Notes::default();
    let project = translate_compose(sources, shell, options, &notes)?;
    let mut layout = project.into_layout(Path::new(""), Use::Direct);
    layout.path.clone_from(&sources[0]);
    layout.load(&without_hosts(options), &notes)
}

fn translate_compose<S>(
    sources: &[PathBuf],
    shell: &HashMap<String, String>,
    options: &Options<S>,
    notes: &Notes,
) -> Result<Project> {
    if options.environment.is_some() {
        let hint = "name its files with several `-f`, and give it a `name` of its own";
        return Err(Problems::one(&sources[0], "a Compose project has no environments", hint));
    }
    compose::translate(sources, options.hosts.as_deref(), shell, Use::Direct, notes)
}

/// A group of one is that service.
pub fn load_manifests(sources: &[PathBuf], options: &Options<Runnable>) -> Result<Translation> {
    let name = &display_name(&sources[0]);
    let error = |message, hint| Err(Problems::one(name, message, hint));
    let Some(hosts) = &options.hosts else {
        return error(NO_HOSTS[1], "add `--hosts A,B`, or `--hosts local` for this machine");
    };
    if options.environment.is_some() {
        return error(
            "manifests have no environments",
            "remove `-e`, or `cutover import` them first",
        );
    }
    let notes = Notes::default();
    let (mut project, _) = kubernetes::translate(sources, hosts, true, &notes)?;
    if options.image.is_some() && project.members.len() > 1 {
        return error(
            "--image is for one workload, and there are several",
            "name the image in the manifest",
        );
    }
    for Member { document, place, is_accessory, .. } in &mut project.members {
        if !*is_accessory {
            document.set("revision", Yaml::from("content"), place);
        }
    }
    let names = sources.iter().map(|path| display_name(path)).collect();
    let translation = load(project, names, Path::new(""), options, notes)?;
    let file = match translation.file {
        File::Group(mut loaded) if matches!(&loaded.group.members[..], [only] if !only.service.is_accessory()) =>
        {
            let service = loaded.group.members.remove(0).service;
            File::Service(Loaded { service, warnings: loaded.warnings }.into())
        }
        file => file,
    };
    Ok(Translation { file, ..translation })
}

/// The first of `sources` stands for the file in messages, and its paths start at `folder`.
fn load(
    project: Project,
    sources: Vec<PathBuf>,
    folder: &Path,
    options: &Options<Runnable>,
    notes: Notes,
) -> Result<Translation> {
    let mut extras: BTreeMap<_, _> =
        project.members.iter().map(|member| (member.name.clone(), extras(member))).collect();
    let first = project.members[0].name.clone();
    let mut layout = project.into_layout(folder, Use::Direct);
    let loaded = layout.load(&without_hosts(options), &notes);
    let notes = notes.finish();
    let mut file = match (loaded, refuse_left_out(&notes)) {
        (Ok(file), Ok(())) => file,
        (loaded, refused) => {
            let all = [refused.err(), loaded.err()].into_iter().flatten();
            let mut problems: Vec<_> = all.flat_map(|Problems(problems)| problems).collect();
            problems.sort_by_key(|problem| {
                (problem.file.clone(), problem.line, problem.message.clone())
            });
            problems
                .dedup_by(|a, b| (&a.file, a.line, &a.message) == (&b.file, b.line, &b.message));
            return Err(Problems(problems));
        }
    };
    let has_secrets =
        !layout.secrets.is_empty() || extras.values().any(|(revision, _)| revision.is_some());
    // An env file or a secret's file may be for a service that does not run.
    let is_yaml = |path: &Path| path.extension().is_some_and(|end| end == "yml" || end == "yaml");
    let mut originals = layout.originals.clone();
    originals.retain(|path| has_secrets || !is_yaml(path));
    let originals = &originals[..];
    let services: Vec<_> = match &mut file {
        File::Service(loaded) => vec![(first, &mut loaded.service)],
        File::Group(loaded) => {
            let members = loaded.group.members.iter_mut();
            members.map(|member| (member.name.to_string(), &mut member.service)).collect()
        }
    };
    for (member, service) in services {
        let (revision, masks) = extras.remove(&member).unwrap_or_default();
        service.set_translated(Translated { name: &sources[0], revision, masks, originals });
    }
    let warnings =
        notes.iter().map(Note::to_problem).chain(file.warnings().iter().cloned()).collect();
    let options = without_hosts(options).with_purpose(Purpose::ADDRESS);
    Ok(Translation { file: with_warnings(file, warnings), layout, sources, options })
}

/// Where its settings hold secrets: a revision that is no hash of those, and what to mask.
fn extras(member: &Member) -> (Option<Revision>, BTreeMap<String, Secret>) {
    let text = member.document.text_without_secrets();
    let masks = member.masks.iter().map(|(name, value)| (name.clone(), Secret::new(value)));
    (text.map(|text| Revision::of_content(text.as_bytes())), masks.collect())
}

/// The translation has given each member its hosts.
fn without_hosts<S>(options: &Options<S>) -> Options<S> {
    Options { hosts: None, ..options.with_purpose(options.purpose) }
}
