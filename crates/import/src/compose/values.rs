//! Reads Compose's commands and durations.

use std::time::Duration;

use cutover_spec::parse_duration;

use crate::input::{Node, Value};
use crate::notes::Notes;
use crate::output::{Command, Yaml, split_command};

pub(super) fn words(node: &Node, notes: &Notes) -> Option<Command> {
    match &node.value {
        Value::Text(_) => split_command(node.text()?, &node.place, notes),
        _ => node.items().into_iter().map(|item| item.text().cloned()).collect(),
    }
}

/// Reads a duration in Go's form, such as `1m30s`.
pub(super) fn duration(owner: &Node, key: &str, notes: &Notes) -> Option<Duration> {
    let (text, place) = owner.setting_at(key, notes)?;
    let (mut rest, mut total) = (text.as_str(), Duration::ZERO);
    while !rest.is_empty() {
        let unit = rest.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let after = unit.trim_start_matches(|c: char| c.is_ascii_alphabetic());
        let Ok(part) = parse_duration(&rest[..rest.len() - after.len()]) else {
            notes.left_out(place, "it is not a duration of `h`, `m`, `s` and `ms`, up to a day");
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
