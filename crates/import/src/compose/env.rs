//! Translates `environment`, `env_file` and `secrets`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cutover_spec::other_tools::{is_variable_name, read_as_env_file};

use super::context::Context;
use crate::Result;
use crate::input::{Node, Origin, Place, Text, Value};
use crate::output::{Member, ValueSource, Yaml};

/// A service's variables. They are read before any service is translated, since they show which names
/// and ports of the others it uses.
pub(super) struct Environment {
    pub files: Vec<(PathBuf, Place)>,
    file_values: BTreeMap<String, (Text, Place)>,
    /// The values that its container gets, from `environment` and from the files.
    pub values: Vec<(Text, Place)>,
}

impl Environment {
    pub fn read(service: &Node, context: &Context) -> Result<Self> {
        let (notes, mut file_values, mut files) = (context.notes, BTreeMap::new(), Vec::new());
        for item in service.items_of("env_file") {
            let Some(path) = item.get("path").unwrap_or(item).setting(notes) else { continue };
            let is_optional = item.get("required").and_then(Node::boolean) == Some(false);
            let file = item.place.resolve(&path);
            if !file.exists() {
                let message = format!("{path} does not exist; once it does, name it in `env.file`");
                if !is_optional {
                    item.leave_out(notes, message);
                }
                continue;
            }
            for (name, (text, place)) in context.variables.read_env_file(&file, context.budget)? {
                // What follows a `$` may be the rest of a password, so the variable is not named.
                if text.has(Origin::Unset) {
                    notes.to_check(
                        &place,
                        "it has a `$` variable that is not set, and was read as empty",
                    );
                }
                if is_variable_name(&name) {
                    file_values.insert(name, (text, place));
                } else {
                    notes.left_out(
                        &place,
                        "a variable's name may have only letters, digits and `_`",
                    );
                }
            }
            files.push((file, item.place.clone()));
        }
        files.dedup_by(|a, b| a.0 == b.0);

        let (mut values, mut from_files) = (Vec::new(), file_values.clone());
        if let Some(Node { value: Value::Map(entries), place, .. }) = service.peek("environment") {
            for (name, node) in entries {
                let text = match &node.value {
                    Value::Text(text) => text.clone(),
                    Value::Null if context.variables.get(name).is_some() => {
                        context.variables.text_of(name)
                    }
                    _ => continue,
                };
                from_files.remove(name);
                values.push((text, place.clone()));
            }
        }
        values.extend(from_files.into_values());
        Ok(Self { files, file_values, values })
    }
}

pub(super) fn translate(
    service: &Node,
    environment: &Environment,
    member: &mut Member,
    context: &Context,
) -> Result<()> {
    for (name, node) in service.entries_of("environment") {
        match (&node.value, node.text()) {
            (_, Some(text)) => member.set_text(name, text, &node.place, context.notes),
            (Value::Null, _) if context.variables.get(name).is_some() => {
                let text = context.variables.text_of(name);
                context.budget.spend_text(text.size(), &node.place)?;
                member.set_text(name, &text, &node.place, context.notes);
            }
            // Compose leaves a variable unset that has no value, here or in the shell.
            _ => {}
        }
    }
    secrets(service, "env.secret_files", member, context);
    env_files(environment, member, context);
    Ok(())
}

/// Refers to the env file if cutover reads it just as Compose does. Otherwise copies the values.
fn env_files(environment: &Environment, member: &mut Member, context: &Context) {
    let (notes, files) = (context.notes, &environment.files);
    let values =
        environment.file_values.iter().map(|(name, (text, _))| (name.clone(), text.value()));
    let values: BTreeMap<_, _> = values.collect();
    let Some((file, place)) = files.last().filter(|_| !values.is_empty()) else { return };
    let ours = read_as_env_file(file).unwrap_or_default();
    let ours = ours.iter().map(|(name, value)| (name, value.expose()));
    if ours.eq(values.iter().map(|(name, value)| (name, value.as_str()))) {
        member.document.set("env.file", Yaml::Path(file.clone()), place);
    } else {
        let why = if files.len() > 1 {
            "a service has one env file"
        } else {
            "cutover would read it differently"
        };
        notes.to_check(
            place,
            format!("the values were copied to secrets/{}.env, since {why}", member.name),
        );
        member.env_file = values;
    }
}

/// The `secrets` of a service or a build, which go under `keys`.
pub(super) fn secrets(owner: &Node, keys: &'static str, member: &mut Member, context: &Context) {
    let notes = context.notes;
    for item in owner.items_of("secrets") {
        let Some(name) = item.get("source").unwrap_or(item).setting(notes) else { continue };
        let target = item.setting_at("target", notes).map_or(name.clone(), |(target, _)| target);
        let declared = context.root.get("secrets").and_then(|all| all.get(&name));
        let given = |key| declared?.setting_at(key, notes);
        let source = match (given("file"), given("environment")) {
            (Some((path, place)), _) => {
                Some(ValueSource::Fetched("file", Yaml::Path(place.resolve(&path))))
            }
            (_, Some((variable, place))) => {
                let text = context.variables.text_of(&variable);
                ValueSource::of(&variable, &text, place, notes)
                    .map(|source| source.into_secret(&variable))
            }
            _ => None,
        };
        match source {
            Some(source) => {
                let name = target.trim_start_matches("/run/secrets/").to_owned();
                member.secrets.push((keys, name, source, item.place.clone()));
            }
            None => item.leave_out(notes, "the secret has neither a `file` nor an `environment`"),
        }
    }
}
