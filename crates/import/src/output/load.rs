//! Loads the generated file from memory, so that only the loader knows what is valid.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cutover_spec::other_tools::parse_text;
use cutover_spec::{File, Merged, Options, Problem, Problems, Redactor, Secret, load_tree};

use super::document::{Line, Setting};
use super::{Layout, Yaml};
use crate::Result;
use crate::notes::Notes;

/// With one of these gone, the file would be no use, or would mean something else.
const ESSENTIAL: [&str; 8] =
    ["version", "group", "needs", "kind", "service", "role", "image", "hosts"];
/// Each round takes out up to 200 settings.
const MAX_ROUNDS: usize = 10;

impl Layout {
    /// Takes out each setting that is refused, and lists it with the reason, at the place that it came
    /// from. The loader's warnings become notes too.
    pub fn load<S>(&mut self, options: &Options<S>, notes: &Notes) -> Result<File<S>> {
        Ok(self.load_merged(options, notes)?.0)
    }

    /// The same, with the file as the loader has merged it.
    pub(super) fn load_merged<S>(
        &mut self,
        options: &Options<S>,
        notes: &Notes,
    ) -> Result<(File<S>, Vec<Merged>)> {
        // The folder of an import may not exist yet.
        let folder = self.folder().ancestors().find(|folder| folder.is_dir());
        let folder = folder.unwrap_or(Path::new("")).to_owned();
        let path = folder.join(self.path.file_name().unwrap_or_default());
        let redactor = self.redactor();
        let (mut round, mut causes) = (0, Vec::new());
        loop {
            round += 1;
            let lines = self.document.lines(&folder);
            let loaded = self.load_lines(&path, &lines, options);
            let problems = match &loaded {
                Ok((file, _)) => file.warnings(),
                Err(Problems(problems)) => problems,
            };
            let (mut refused, mut fatal) = (BTreeSet::new(), Vec::new());
            for problem in problems {
                let line = problem.line.filter(|_| problem.file == path);
                let line = line.and_then(|number| lines.get(number.checked_sub(1)?));
                let Some((index, depth)) = line.and_then(|line| Some((line.setting?, line.depth)))
                else {
                    fatal.push(problem.clone());
                    continue;
                };
                let setting = &self.document.settings[index];
                let hint = hint_for_compose(&problem.hint, setting).unwrap_or(problem.hint.clone());
                let (message, hint) =
                    (redactor.apply(problem.message.clone()), redactor.apply(hint));
                if loaded.is_ok() {
                    notes.to_check(&setting.origin, format!("{message}; {hint}"));
                } else if is_essential(&setting.keys[..depth]) {
                    fatal.push(setting.origin.problem(message, hint));
                } else {
                    notes.left_out(&setting.origin, format!("{message}; {hint}"));
                    refused.insert(index);
                    causes.extend((round == 1).then(|| setting.origin.problem(message, hint)));
                }
            }
            match loaded {
                Ok((file, merged)) => return Ok((with_warnings(file, fatal), merged)),
                // What later rounds refuse may only follow from what was taken out.
                Err(_) if refused.is_empty() || round == MAX_ROUNDS => {
                    return Err(Problems(if fatal.is_empty() { causes } else { fatal }));
                }
                Err(_) => {}
            }
            for index in refused.into_iter().rev() {
                self.document.settings.remove(index);
            }
        }
    }

    fn load_lines<S>(
        &self,
        path: &Path,
        lines: &[Line],
        options: &Options<S>,
    ) -> Result<(File<S>, Vec<Merged>)> {
        let text: String = lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
        let secret = |(path, text): (&PathBuf, &String)| (path.clone(), Secret::new(text));
        let root = parse_text(path, &text, self.secrets.iter().map(secret).collect())?;
        load_tree(&root, None, options)
    }

    /// Messages quote values.
    fn redactor(&mut self) -> Redactor {
        let mut secrets = Vec::new();
        for setting in &mut self.document.settings {
            setting.value.concealed(&mut |text| secrets.push(Secret::new(&*text)));
        }
        Redactor::new(secrets.iter())
    }
}

/// Where a hint says to write a mount in our long form, which a Compose service takes only under
/// `x-cutover`. The item there replaces the whole mount, so it needs that one's other keys too.
fn hint_for_compose(hint: &str, Setting { keys, value, origin, .. }: &Setting) -> Option<String> {
    let origin = origin.key();
    let is_of_compose = origin.starts_with("services.") && !origin.contains(".x-cutover.");
    let (before, rest) = hint.split_once("`{name: ").filter(|_| is_of_compose)?;
    let (item, after) = rest.split_once("}`")?;
    let mut item = format!("name: {item}");
    if let Yaml::Map(entries) = value {
        for (key, value) in entries {
            if !["name", "path", "read_only"].contains(key) {
                item += &format!(", {key}: {}", value.render(Path::new("")));
            }
        }
    }
    // A sidecar has no `x-cutover`, so the hint's other ways are left.
    let is_of_sidecar = keys.iter().any(|key| key == "sidecars");
    Some(match after.split_once("; otherwise ") {
        Some((_, others)) if is_of_sidecar => others.to_owned(),
        _ if is_of_sidecar => "mount a named volume, or an absolute path of the host".to_owned(),
        _ => format!("{before}`x-cutover: {{volumes: [{{{item}}}]}}` under the service{after}"),
    })
}

/// `keys` lead from the top of the file to a line.
fn is_essential(keys: &[String]) -> bool {
    let above = match keys[0].as_str() {
        "services" => 2,
        "defaults" => 1,
        _ => 0,
    };
    match keys.get(above..).unwrap_or_default() {
        [] => true,
        [block, key] if block == "build" => key == "context",
        [key, ..] => ESSENTIAL.contains(&key.as_str()),
    }
}

pub(crate) fn with_warnings<S>(mut file: File<S>, warnings: Vec<Problem>) -> File<S> {
    match &mut file {
        File::Service(loaded) => loaded.warnings = warnings,
        File::Group(loaded) => loaded.warnings = warnings,
    }
    file
}
