//! Puts settings into files for git, and secret values into files that git ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use cutover_spec::SecretPaths;

use super::document::Location;
use super::files::SECRET;
use super::{Document, Files, Member, ValueSource, Yaml, check, relative, to_name};
use crate::Result;
use crate::notes::Notes;

const SECRETS: &str = "deploy/secrets";

/// The files, by their paths from their common root. The one that leads to the others is the last.
#[derive(Default)]
pub(crate) struct Layout {
    pub secrets: BTreeMap<PathBuf, String>,
    /// The files that `secrets` may have been copied from.
    pub originals: Vec<PathBuf>,
    pub documents: Vec<(PathBuf, &'static str, Document)>,
}

impl Layout {
    pub(super) fn add(&mut self, path: PathBuf, member: Member, root: &Path) {
        let Member { name: owner, mut document, place, .. } = member;
        for setting in &mut document.settings {
            setting.value.extract_secrets(&mut |label, text| {
                self.secret_file(&owner, label, text.to_owned())
            });
        }
        if !member.env_file.is_empty() {
            let file = Path::new(SECRETS).join(format!("{owner}.env"));
            self.secrets.insert(file.clone(), env_file(&member.env_file));
            document.set("env.file", Yaml::Sibling(file), &place);
        }
        let mut variables: Vec<_> = member.variables.into_iter().collect();
        variables.sort_by_key(|(_, (source, _))| !matches!(source, ValueSource::Plain(_)));
        let variables = variables.into_iter().map(|(name, (source, place))| {
            let keys =
                if matches!(source, ValueSource::Plain(_)) { "env.vars" } else { "env.secrets" };
            (keys, name, source, place)
        });
        for (keys, name, source, place) in variables.chain(member.secrets) {
            let value = match source {
                ValueSource::Plain(value) => value.into(),
                ValueSource::Fetched(kind, value) => Yaml::Map(vec![(kind, value)]),
                ValueSource::Private { label, value } => {
                    let file = self.secret_file(&owner, &label, Self::as_line(&value));
                    Yaml::Map(vec![("file", Yaml::Sibling(file))])
                }
                ValueSource::Script(start, script) => {
                    let way = relative(&start, root.join(&path).parent().unwrap_or(root));
                    let script = match way.to_string_lossy() {
                        way if way == "." => script,
                        way => format!("cd {}; {script}", shell_words::quote(&way)),
                    };
                    Yaml::Map(vec![("command", Yaml::list(["sh", "-ec", &script]))])
                }
            };
            document.set_in(keys, &name, value, &place);
        }
        let kind = if member.is_accessory { "accessory" } else { "service" };
        self.documents.push((path, kind, document));
    }

    /// The reader of a variable drops one line end.
    pub fn as_line(value: &str) -> String {
        format!("{value}{}", if value.ends_with('\r') { "\r\n" } else { "\n" })
    }

    /// The path of a file with this text.
    fn secret_file(&mut self, owner: &str, label: &str, text: String) -> PathBuf {
        // In one case only, since some disks know no other.
        let mut name = to_name(label).to_uppercase();
        loop {
            let path = Path::new(SECRETS).join(&name);
            if !name.is_empty() && *self.secrets.entry(path.clone()).or_insert(text.clone()) == text
            {
                return path;
            }
            name = format!("{name}.{owner}");
        }
    }

    pub fn location(root: &Path, path: &Path) -> Location {
        let folder = root.join(path).parent().unwrap_or(root).to_owned();
        Location { root: root.to_owned(), folder }
    }

    pub fn check(&mut self, notes: &Notes) -> Result<()> {
        check::remove_refused_settings(self, notes)
    }

    pub fn files(&self, root: &Path) -> Files {
        let mut files = Files::default();
        self.add_to(&mut files, root);
        files
    }

    fn list_of_originals(&self, root: &Path) -> String {
        let paths: BTreeSet<_> = self.originals.iter().map(|path| relative(path, root)).collect();
        let mut text =
            "# These files may hold secrets, so cutover leaves them out of builds.\n".to_owned();
        for path in paths {
            _ = writeln!(text, "{}", path.display());
        }
        text
    }

    pub fn add_to(&self, files: &mut Files, root: &Path) {
        if !self.secrets.is_empty() {
            files.add(&root.join(SECRETS).join(".gitignore"), "ignore", "*\n".to_owned());
        }
        for (path, text) in &self.secrets {
            files.add(&root.join(path), SECRET, text.clone());
        }
        // It is not among the secrets, so that git takes it to every checkout.
        if !self.secrets.is_empty() && !self.originals.is_empty() {
            files.add(&root.join(SecretPaths::LIST), "ignore", self.list_of_originals(root));
        }
        for (path, kind, document) in &self.documents {
            files.add(&root.join(path), kind, document.text(&Self::location(root, path)));
        }
    }
}

fn env_file(values: &BTreeMap<String, String>) -> String {
    let mut text = String::new();
    for (name, value) in values {
        let value = value.replace('\\', "\\\\").replace('"', "\\\"");
        _ = writeln!(text, "{name}=\"{}\"", value.replace('\n', "\\n").replace('\r', "\\r"));
    }
    text
}
