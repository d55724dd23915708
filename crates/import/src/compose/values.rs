//! Reads Compose's commands, durations and labels, and copies values that may hold a secret.

use std::rc::Rc;
use std::time::Duration;

use cutover_spec::parse_duration;

use super::context::Context;
use crate::input::{Node, Origin, PLACEHOLDER, Place, Text, Value, Variable};
use crate::notes::Notes;
use crate::output::{Command, Member, Yaml, split_command};
use crate::secret_detection::{
    is_ordinary, is_secret, is_secret_name, is_secret_setting, secret_words,
};
use crate::{Result, Use};

/// Those of our own keys that hold a command.
pub(super) const COMMANDS: [&str; 7] =
    ["command", "entrypoint", "run", "exec", "undo", "dump", "restore"];

pub(super) fn words(node: &Node, context: &Context) -> Option<Command> {
    let Value::Text(_) = &node.value else {
        return node.items().into_iter().map(|item| item.text().cloned()).collect();
    };
    let line = node.text()?;
    if context.usage == Use::Import {
        return split_command(line, &node.place, context.notes);
    }
    // Compose fills in the variables first, so one may give several words.
    note_unset(line, &node.place, context.notes);
    let words = split_command(&line.value().as_str().into(), &node.place, context.notes)?;
    // A word keeps one variable, and those that are masked matter most.
    let secrets = line.variables().iter().filter(|variable| may_be_secret(variable));
    let secrets = secrets.chain(line.variables().iter().filter(|variable| is_private(variable)));
    let hide = |word: Text| {
        let mut found = secrets.clone().filter(|secret| word.masked().contains(&secret.value));
        let Some(secret) = found.next() else {
            // A secret with spaces has become several words.
            let has_part =
                |secret: &&Rc<Variable>| secret.value.split(' ').any(|part| part == word.masked());
            let whole = secrets.clone().find(has_part);
            return whole.map_or(word.clone(), |secret| {
                Text::variable(&secret.name, word.masked(), secret.origin)
            });
        };
        let (before, after) = word.masked().split_once(&secret.value).unwrap_or_default();
        let mut hidden = Text::from(before);
        hidden.push(secret.clone().into());
        hidden.push_str(after);
        hidden
    };
    Some(words.into_iter().map(hide).collect())
}

fn may_be_secret(variable: &Variable) -> bool {
    is_secret(&variable.name, &variable.value)
}

/// Whether it must not be printed, as a password under an innocent name must not.
fn is_private(variable: &Variable) -> bool {
    !is_ordinary(&variable.name, &variable.value)
}

/// The command as a value of the file. Call it once the member has its own variables.
pub(super) fn command(
    words: &[Text],
    place: &Place,
    member: &mut Member,
    context: &Context,
) -> Option<Yaml> {
    if context.usage == Use::Import {
        // Arguments alone name no program that a shell could pass a variable to.
        let has_program = words.first().is_some_and(|word| !word.masked().starts_with('-'));
        let is_filled =
            |variable: &Variable| !has_program && is_ordinary(&variable.name, &variable.value);
        let words: Command = words.iter().map(|word| word.with_values(is_filled)).collect();
        return member.command(&words, place, context.notes);
    }
    let mut list = Vec::new();
    let values: Vec<_> = words.iter().map(Text::value).collect();
    let parts: Vec<_> = values.iter().flat_map(|value| value.split_whitespace()).collect();
    let spelt_out = secret_words(&parts);
    for (word, value) in words.iter().zip(&values) {
        note_unset(word, place, context.notes);
        let secrets = word.variables().iter().filter(|variable| may_be_secret(variable));
        member.masks.extend(secrets.map(|secret| (secret.name.clone(), secret.value.clone())));
        let is_hidden = word.variables().iter().any(|variable| is_private(variable))
            || spelt_out.iter().any(|password| value.contains(password));
        list.push(if is_hidden { Yaml::Concealed(value.clone()) } else { value.as_str().into() });
    }
    Some(Yaml::List(list))
}

pub(super) fn note_unset(text: &Text, place: &Place, notes: &Notes) {
    for unset in text.variables().iter().filter(|variable| variable.origin == Origin::Unset) {
        notes.unset(place, &unset.name);
    }
}

/// Copies a value of any form. `key` is the one that it stands under.
///
/// A secret in it has no private form. It can be deployed, but not written to a file.
pub(super) fn copy(key: &str, node: &Node, context: &Context) -> Option<Yaml> {
    match &node.value {
        Value::Null => Some(Yaml::Null),
        Value::List(_) => {
            let items = node.items().into_iter().filter_map(|item| copy(key, item, context));
            Some(Yaml::List(items.collect()))
        }
        Value::Map(_) => {
            let entry = |(key, node): (&str, _)| Some((key.to_owned(), copy(key, node, context)?));
            Some(Yaml::Block(node.entries().into_iter().filter_map(entry).collect()))
        }
        Value::Text(_) => {
            let text = node.text()?;
            let value = text.value();
            note_unset(text, &node.place, context.notes);
            let mut variables = text.variables().iter();
            // A volume's option `o` is a list of pairs, among which a share's password may be.
            let name = key.rsplit('.').next().unwrap_or(key);
            let may_be_spelt_out = is_secret_name(name) || name == "o" || value.contains("://");
            let is_command = COMMANDS.contains(&key);
            let is_private = variables.any(|own| {
                is_secret_setting(&own.name, &own.value) || (is_command && is_private(own))
            }) || (may_be_spelt_out && is_secret(name, &value));
            match context.usage {
                _ if !is_private => Some(Yaml::Bare(value)),
                Use::Direct => Some(Yaml::Concealed(value)),
                Use::Import => {
                    let message = "it may be secret, and would be written to the file; remove it, \
                                   or deploy the Compose file as it is";
                    node.leave_out(context.notes, message);
                    None
                }
            }
        }
    }
}

/// Those of `label_file`, and then those of `labels`.
pub(super) fn labels(service: &Node, context: &Context) -> Result<Vec<(String, Node)>> {
    let mut labels = Vec::new();
    for item in service.items_of("label_file") {
        let Some(path) = item.setting(context.notes) else { continue };
        let path = item.place.resolve(&path);
        let values = context.variables.read_env_file(&path, &Default::default(), context.budget)?;
        for (name, (text, place)) in values {
            labels.push((name, Node::new(place, Value::Text(text))));
        }
    }
    for (name, node) in service.entries_of("labels") {
        if name.contains(['=', PLACEHOLDER]) {
            node.leave_out(context.notes, "this cannot be a label's name; write `NAME: VALUE`");
            continue;
        }
        let text = if node.is_null() { Some(&Text::default()) } else { node.text() };
        let label = text.map(|text| Node::new(node.place.clone(), Value::Text(text.clone())));
        labels.extend(label.map(|label| (name.to_owned(), label)));
    }
    Ok(labels)
}

/// Reads a duration in Go's form, such as `1m30s`.
pub(super) fn duration(owner: &Node, key: &str, notes: &Notes) -> Option<Duration> {
    let (text, place) = owner.setting_at(key, notes)?;
    let (mut rest, mut total) = (text.as_str(), Duration::ZERO);
    while !rest.is_empty() {
        let unit = rest.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let after = unit.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let Ok(part) = parse_duration(&rest[..rest.len() - after.len()]) else {
            let message =
                "it is not a duration of up to a day; write it with `h`, `m`, `s` and `ms`";
            notes.left_out(place, message);
            return None;
        };
        (rest, total) = (after, total + part);
    }
    Some(total)
}

pub(super) fn written(duration: Duration) -> Yaml {
    Yaml::bare(match duration.subsec_millis() {
        0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_millis()),
    })
}
