//! Collects the settings and variables of one service or accessory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cutover_spec::Kubernetes;
use cutover_spec::other_tools::is_variable_name;
use indexmap::IndexMap;

use super::document::ITEM;
use super::{Document, KeyPath, Layout, Yaml, relative};
use crate::input::{Node, Origin, Place, Text, Variable};
use crate::notes::Notes;
use crate::secret_detection::{is_harmless, is_secret};

/// Where a variable gets its value.
#[derive(Clone, PartialEq)]
pub(crate) enum ValueSource {
    /// Spelt out in the member's file.
    Plain(String),
    /// Kept in a file that git ignores. Equal values under one `label` share that file.
    Private { label: String, value: String },
    /// `{env: NAME}`, `{file: PATH}` or `{command: [...]}`
    Fetched(&'static str, Yaml),
    /// One variable of an env file.
    Dotenv(PathBuf, String),
    /// A script for `sh`, which starts in the given folder.
    Script(PathBuf, String),
}

impl ValueSource {
    /// A literal value is judged by its looks. A value from outside the file counts as secret.
    pub fn of(name: &str, text: &Text, place: &Place, notes: &Notes) -> Option<Self> {
        if text.has(Origin::Code) {
            notes.left_out(place, "it is computed by Ruby, which is not run");
            return None;
        }
        if let Some(Variable { name, origin, .. }) = text.sole_variable()
            && matches!(origin, Origin::Shell | Origin::Unset)
        {
            if *origin == Origin::Unset {
                notes.to_check(place, format!("${name} is not set now; each deploy needs it"));
            }
            return Some(Self::Fetched("env", name.as_str().into()));
        }
        for unset in text.variables().iter().filter(|variable| variable.origin == Origin::Unset) {
            notes.unset(place, &unset.name);
        }
        Some(Self::copy_of(name, text))
    }

    /// The value as it is now.
    pub fn copy_of(name: &str, text: &Text) -> Self {
        let value = text.value();
        let is_plain =
            text.variables().iter().all(|variable| is_harmless(&variable.name, &variable.value));
        if is_plain && !is_secret(name, &value) {
            Self::Plain(value)
        } else {
            let label = text.sole_variable().map_or(name, |variable| &variable.name).to_owned();
            Self::Private { label, value }
        }
    }

    /// As the content of a file, which keeps its last line end.
    pub fn into_content(self) -> Yaml {
        match self {
            Self::Plain(text) => text.into(),
            Self::Private { label, value } => {
                Yaml::Map(vec![("file", Yaml::Private { label, value })])
            }
            Self::Fetched(kind, value) => Yaml::Map(vec![(kind, value)]),
            Self::Dotenv(path, key) => {
                Yaml::Map(vec![("dotenv", Yaml::Path(path)), ("key", key.into())])
            }
            Self::Script(_, script) => {
                Yaml::Map(vec![("command", Yaml::list(["sh", "-ec", &script]))])
            }
        }
    }

    /// For what is declared a secret, whatever it looks like.
    pub fn into_secret(self, label: &str) -> Self {
        match self {
            Self::Plain(value) => Self::Private { label: label.to_owned(), value },
            source => source,
        }
    }
}

pub(crate) struct Member {
    /// What the group calls it.
    pub name: String,
    pub is_accessory: bool,
    pub place: Place,
    pub needs: Vec<String>,
    pub document: Document,
    pub variables: IndexMap<String, (ValueSource, Place)>,
    /// Secrets under other keys than `env`: those keys, the secret's name, and its source.
    pub secrets: Vec<(&'static str, String, ValueSource, Place)>,
    /// The secrets that its commands hold, by the names of their variables.
    pub masks: BTreeMap<String, String>,
    /// The paths that its Dockerfile declares with `VOLUME`.
    pub image_volumes: Vec<String>,
}

impl Member {
    pub fn new(name: &str, service: &str, is_accessory: bool, place: &Place) -> Self {
        let mut document = Document::default();
        if is_accessory {
            document.set("kind", "accessory", place);
        }
        document.set("service", service, place);
        Self {
            name: name.to_owned(),
            is_accessory,
            place: place.clone(),
            needs: Vec::new(),
            document,
            variables: IndexMap::new(),
            secrets: Vec::new(),
            masks: BTreeMap::new(),
            image_volumes: Vec::new(),
        }
    }

    /// Moves its variables into its document, which is to be in `folder`.
    pub(super) fn write_variables(&mut self, folder: &Path) {
        let mut variables: Vec<_> = std::mem::take(&mut self.variables).into_iter().collect();
        variables.sort_by_key(|(_, (source, _))| !matches!(source, ValueSource::Plain(_)));
        let variables = variables.into_iter().map(|(name, (source, place))| {
            let keys =
                if matches!(source, ValueSource::Plain(_)) { "env.vars" } else { "env.secrets" };
            (keys, name, source, place)
        });
        for (keys, name, source, place) in variables.chain(std::mem::take(&mut self.secrets)) {
            let source = match source {
                ValueSource::Private { label, value } => {
                    ValueSource::Private { label, value: Layout::as_line(&value) }
                }
                ValueSource::Script(start, script) => {
                    let script = match relative(&start, folder).to_string_lossy() {
                        way if way == "." => script,
                        way => format!("cd {}; {script}", shell_words::quote(&way)),
                    };
                    ValueSource::Script(start, script)
                }
                source => source,
            };
            self.document.set_in(keys, &name, source.into_content(), &place);
        }
    }

    /// `other` must have only the keys that a sidecar takes, and no variable that a script gives.
    pub fn add_sidecar(&mut self, mut other: Self) {
        other.write_variables(Path::new(""));
        let mut name = other.name.to_lowercase().replace('_', "-");
        if name == Kubernetes::OWN_CONTAINER {
            name += "-sidecar";
        }
        other.document.remove(&KeyPath::default().at("service"));
        other.document.set("name", name, &other.place);
        // Any number will do that no earlier item has.
        let item = format!("{ITEM}{}", self.document.settings.len());
        self.document.nest(&["sidecars", &item], other.document);
        self.masks.extend(other.masks);
    }

    pub fn set_variable(&mut self, name: &str, source: ValueSource, place: &Place, notes: &Notes) {
        if is_variable_name(name) {
            self.variables.insert(name.to_owned(), (source, place.clone()));
        } else {
            notes.left_out(place, "a variable's name may have only letters, digits and `_`");
        }
    }

    pub fn set_text(&mut self, name: &str, text: &Text, place: &Place, notes: &Notes) {
        if let Some(source) = ValueSource::of(name, text, place, notes) {
            self.set_variable(name, source, place, notes);
        }
    }

    /// An argument stays in the image's history, so it has no private form.
    pub fn set_build_argument(&mut self, name: &str, text: &Text, place: &Place, notes: &Notes) {
        let value = text.value();
        let is_plain = |variable: &Variable| {
            is_harmless(&variable.name, &variable.value) && !variable.value.is_empty()
        };
        if text.variables().iter().all(|variable| is_plain(variable)) && !is_secret(name, &value) {
            self.document.set_in("build.args", name, value, place);
        } else {
            let message =
                "its value is unknown or may be secret; add it to `build.args` or `build.secrets`";
            notes.left_out(place, message);
        }
    }

    /// Takes the IDs that stand for the operator's SSH agent. One with a key stays unread.
    pub fn set_build_ssh(&mut self, ssh: Option<&Node>) {
        for item in ssh.map(Node::items).unwrap_or_default() {
            let Some(text) = item.literal() else { continue };
            let (id, socket) = text.split_once('=').unwrap_or((text, "$SSH_AUTH_SOCK"));
            if socket == "$SSH_AUTH_SOCK" && is_variable_name(id) {
                item.skip();
                self.document.push("build.ssh", id, &item.place);
            }
        }
    }
}
