//! `env`: its file, variables and secrets. No message here quotes a value.

use std::collections::BTreeMap;

use super::command;
use crate::dotenv::{self, check_name, check_size};
use crate::yaml::{Block, Field};
use crate::{Problem, Purpose, RuntimeKind, Secret, SecretSource};

const PORT_IS_TAKEN: &str = "cutover gives each process its own PORT";

#[derive(Default)]
pub(super) struct Env {
    pub vars: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, Secret>,
    pub sources: BTreeMap<String, SecretSource>,
}

pub(super) fn read(file: &Block, runtime: RuntimeKind, purpose: Purpose) -> Env {
    let mut env = Env::default();
    let Some(block) = file.block("env") else { return env };
    // With no `runtime` and no `--image` at hand, `process` is only a guess.
    let reserves_port = runtime == RuntimeKind::Process
        && (purpose == Purpose::Release || file.get("runtime").is_some());

    for (name, field) in variables(&block, "vars", reserves_port) {
        if let Some(value) = field.verbatim() {
            field.check(check_size(name, value));
            if value.starts_with(['“', '‘']) && value.ends_with(['”', '’']) {
                let message = format!("the typographic quotes of {} are kept", field.name());
                field.warn(&message, "use straight quotes, unless they belong to the value");
            }
            env.vars.insert(name.to_owned(), value.to_owned());
        }
    }
    for (name, field) in variables(&block, "secrets", reserves_port) {
        if env.vars.contains_key(name) {
            let message = format!("`{name}` is in both `env.vars` and `env.secrets`");
            field.refuse(&message, "remove one of the two");
        }
        env.sources.extend(secret_source(&field).map(|source| (name.to_owned(), source)));
    }
    match (block.get("file"), purpose) {
        (Some(field), Purpose::Release) => {
            env.secrets = env_file(field, reserves_port).unwrap_or_default();
        }
        (Some(field), Purpose::Address) => _ = field.text(),
        (None, _) => {}
    }
    env.secrets.retain(|name, _| !env.vars.contains_key(name) && !env.sources.contains_key(name));
    env
}

/// The entries of `vars` or `secrets` that have a usable name.
fn variables<'a>(block: &Block<'a>, key: &str, reserves_port: bool) -> Vec<(&'a str, Field<'a>)> {
    let mut entries = block.get(key).and_then(Field::entries).unwrap_or_default();
    entries.retain(|(name, field)| {
        if reserves_port && *name == "PORT" {
            let message = format!("{} cannot be set: {PORT_IS_TAKEN}", field.name());
            field.refuse(&message, "remove it, and make the app listen on $PORT");
        }
        check_name(name).map_err(|invalid| field.refuse(&invalid.problem, &invalid.mend)).is_ok()
    });
    entries
}

pub(super) fn secret_source(field: &Field) -> Option<SecretSource> {
    let block = if field.is_map() { field.block("env.secrets.NAME") } else { None };
    let get = |key| block.as_ref().and_then(|block| block.get(key));
    match (get("env"), get("file"), get("command")) {
        (Some(env), None, None) => {
            env.parse(|name| check_name(name).map(|()| SecretSource::Env(name.to_owned())))
        }
        (None, Some(file), None) => file.path().map(SecretSource::File),
        (None, None, Some(command)) => command::read(command).map(SecretSource::Command),
        _ => {
            let mend = "write `{env: NAME}`, `{file: PATH}` or `{command: [PROGRAM, ...]}`";
            field.refuse(&format!("{} needs exactly one source", field.name()), mend);
            None
        }
    }
}

fn env_file(field: &Field, reserves_port: bool) -> Option<BTreeMap<String, Secret>> {
    let (source, report) = (field.file()?, field.reader.report);
    let mut assignments = dotenv::parse(&source, report);
    // A failed export leaves an empty file, and the app would start without its settings.
    if assignments.is_empty() {
        field.warn("`env.file` sets no variable", "check that the file was written, or remove it");
    }
    if reserves_port && let Some(port) = assignments.remove("PORT") {
        let message = format!("PORT is left out: {PORT_IS_TAKEN}");
        report.warn(Problem::new(&source.path, message, "remove this line").on_line(port.line));
    }
    Some(assignments.into_iter().map(|(name, assignment)| (name, assignment.value)).collect())
}
