//! Lists how a file differs from what runs, with the values that may be shown.

use cutover_protocol::agent::Previewed;
use cutover_spec::ReplicaSpec;
use serde::Serialize;

const LONGEST_VALUE: usize = 100;

/// The values are there only where they are short and no secret.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

pub fn differences(seen: &Previewed, file: &ReplicaSpec, count: u32) -> Vec<Difference> {
    let Some(running) = &seen.running else { return Vec::new() };
    let difference = |key: &String| {
        let (from, to) = values(key, running, file).unzip();
        Difference { key: key.clone(), from, to }
    };
    let mut all: Vec<_> = seen.differences.iter().map(difference).collect();
    if seen.status.desired != count {
        let (from, to) = (Some(seen.status.desired.to_string()), Some(count.to_string()));
        all.push(Difference { key: "replicas".to_owned(), from, to });
    }
    all
}

fn values(key: &str, running: &ReplicaSpec, file: &ReplicaSpec) -> Option<(String, String)> {
    let (from, to) = (value(key, running)?, value(key, file)?);
    (from != to && from.len().max(to.len()) <= LONGEST_VALUE).then_some((from, to))
}

fn value(key: &str, template: &ReplicaSpec) -> Option<String> {
    match (key, key.strip_prefix("env.vars.")) {
        ("image", _) => template.app.image.as_ref().map(ToString::to_string),
        ("command", _) if template.app.command.is_empty() => Some("(unset)".to_owned()),
        ("command", _) => Some(shell_words::join(&template.app.command)),
        // A variable that is becoming a secret, or has been one, may hold the same value on both sides.
        (_, Some(name)) if template.secrets.contains_key(name) => None,
        (_, Some(name)) => Some(
            template.app.vars.get(name).map_or("(unset)".to_owned(), |value| format!("{value:?}")),
        ),
        _ => None,
    }
}
