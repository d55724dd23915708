//! What roles and accessories have in common: hosts, variables, a command, volumes and `options`.

use super::Context;
use crate::source::{Node, Place};
use crate::target::{Member, Yaml, split_command};

const OPTIONS: [(&str, &str); 4] = [
    ("cpus", "resources.cpus"),
    ("memory", "resources.memory"),
    ("stop-timeout", "stop.timeout"),
    ("stop-signal", "stop.signal"),
];

pub(super) fn hosts(hosts: &[String], place: &Place, member: &mut Member, context: &Context) {
    let (notes, document) = (context.notes, &mut member.document);
    document.set("hosts", Yaml::list(hosts), place);
    let ssh = context.root.get("ssh");
    let given = |key| ssh?.setting_at(key, notes);
    // Kamal logs in as root, where ssh would take the operator's own name.
    let (user, place) = given("user").unwrap_or(("root".to_owned(), place));
    document.set("ssh.user", user, place);
    given("port")
        .into_iter()
        .for_each(|(port, place)| document.set("ssh.port", Yaml::Bare(port), place));
    let Some(ssh) = ssh else { return };
    let mut options = Vec::new();
    let keys =
        ssh.items_of("keys").into_iter().filter_map(|it| Some((it.setting(notes)?, &it.place)));
    for (index, (key, place)) in keys.enumerate() {
        match index {
            0 if key.starts_with("~/") => document.set("ssh.identity", key, place),
            0 => document.set("ssh.identity", Yaml::Path(place.resolve(&key)), place),
            _ => options.push(format!("IdentityFile={key}")),
        }
    }
    if let Some((jump, _)) = given("proxy") {
        options.push(format!("ProxyJump={}{jump}", if jump.contains('@') { "" } else { "root@" }));
    }
    options.extend(given("proxy_command").map(|(command, _)| format!("ProxyCommand={command}")));
    options.extend(ssh.is_true("keys_only").then(|| "IdentitiesOnly=yes".to_owned()));
    if !options.is_empty() {
        let words = options.iter().flat_map(|option| ["-o", option]);
        document.set("ssh.options", Yaml::list(words), &ssh.place);
    }
}

/// Either plain variables, or `clear` and `secret`.
pub(super) fn env(owner: &Node, member: &mut Member, context: &Context) {
    let (Some(env), notes) = (owner.get("env"), context.notes) else { return };
    let has_parts = ["clear", "secret", "tags"].iter().any(|key| env.peek(key).is_some());
    for (name, node) in if has_parts { env.entries_of("clear") } else { env.entries() } {
        let empty = node.is_null().then(Default::default);
        if let Some(text) = node.text().or(empty.as_ref()) {
            member.set_text(name, text, &node.place, notes);
        }
    }
    for item in env.items_of("secret") {
        let Some(text) = item.setting(notes) else { continue };
        let (name, secret) = text.split_once(':').unwrap_or((&text, &text));
        let source = context.secrets.source(secret, &item.place, notes);
        member.set_variable(name, source, &item.place, notes);
    }
}

pub(super) fn command(owner: &Node, member: &mut Member, context: &Context) {
    let Some(node) = owner.get("cmd") else { return };
    let words = node.text().and_then(|line| split_command(line, &node.place, context.notes));
    let command = words
        .filter(|it| !it.is_empty())
        .and_then(|it| member.command(&it, &node.place, context.notes));
    command.into_iter().for_each(|command| member.document.set("command", command, &node.place));
}

pub(super) fn volumes(items: &[&Node], member: &mut Member, context: &Context) {
    for item in items {
        if let Some(volume) = item.setting(context.notes) {
            if volume.starts_with(char::is_alphanumeric) {
                let message =
                    "on a host that has this volume, the deploy asks whether to use its data";
                context.notes.to_check(&item.place, message);
            }
            member.document.push("volumes", volume, &item.place);
        }
    }
}

/// The flags of `docker run` that we have keys for.
pub(super) fn options(owner: &Node, member: &mut Member, context: &Context) {
    let (Some(options), notes) = (owner.get("options"), context.notes) else { return };
    for (theirs, ours) in OPTIONS {
        if let Some((value, place)) = options.setting_at(theirs, notes) {
            member.document.set(ours, Yaml::Bare(value), place);
        }
    }
    options.get("restart").inspect(|it| it.skip());
    volumes(&options.items_of("volume"), member, context);
    options.items_of("publish").into_iter().for_each(|item| port(item, member, context));
    if let Some(node) = options.get("health-cmd")
        && let Some(script) = node.text()
        && let Some(check) =
            member.command(&["sh".into(), "-c".into(), script.clone()], &node.place, notes)
    {
        member.document.set("healthcheck.command", check, &node.place);
    }
}

pub(super) fn port(node: &Node, member: &mut Member, context: &Context) {
    let Some(text) = node.setting(context.notes) else { return };
    let number = text.split('/').next().unwrap_or_default();
    let port = if text.contains(':') { text.clone() } else { format!("{number}:{text}") };
    if port.matches(':').count() == 1 {
        let message = format!(
            "it is published on loopback only; to reach it by the host's address, write \"ADDRESS:{port}\""
        );
        context.notes.to_check(&node.place, message);
    }
    member.document.push("ports", port, &node.place);
}
