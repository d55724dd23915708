//! `volumes`.

use indexmap::IndexMap;

use super::Context;
use super::kind::peek;
use crate::source::{Node, Value};
use crate::target::{Member, Yaml, to_name};

struct Mount {
    /// Empty for an anonymous volume.
    source: String,
    target: String,
    is_read_only: bool,
    /// Such as `z`.
    other_options: Vec<String>,
}

impl Mount {
    fn of(item: &Node) -> Option<Self> {
        let Value::Text(text) = &item.value else {
            let kind = peek(item, "type").filter(|it| it == "volume" || it == "bind")?;
            let source = peek(item, "source").unwrap_or_default();
            let is_relative = kind == "bind" && !source.starts_with(['/', '.', '~']);
            return Some(Self {
                source: if is_relative { format!("./{source}") } else { source },
                target: peek(item, "target")?,
                is_read_only: item.peek("read_only").and_then(Node::boolean) == Some(true),
                other_options: Vec::new(),
            });
        };
        let text = text.value();
        let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
            [target] => ("", target, ""),
            [source, target] => (source, target, ""),
            [source, target, options] => (source, target, options),
            _ => return None,
        };
        let no_effect = ["", "ro", "rw", "cached", "delegated", "consistent"];
        Some(Self {
            source: source.to_owned(),
            target: target.to_owned(),
            is_read_only: options.split(',').any(|it| it == "ro"),
            other_options: options
                .split(',')
                .filter(|it| !no_effect.contains(it))
                .map(str::to_owned)
                .collect(),
        })
    }

    fn is_named(&self) -> bool {
        self.source.starts_with(char::is_alphanumeric)
    }
}

/// The named volumes that it may write to.
pub(super) fn written_names(service: &Node) -> Vec<String> {
    let Some(Node { value: Value::List(items), .. }) = service.peek("volumes") else {
        return Vec::new();
    };
    let mounts = items.iter().filter_map(Mount::of);
    mounts.filter(|it| it.is_named() && !it.is_read_only).map(|it| it.source).collect()
}

pub(super) fn translate(service: &Node, member: &mut Member, context: &Context) {
    let notes = context.notes;
    // Of two at one target, the later file's wins.
    let mut mounts = IndexMap::new();
    for item in service.items_of("volumes") {
        if item.is_map() {
            let keys = ["type", "source", "target", "read_only"];
            keys.into_iter().filter_map(|key| item.get(key)).for_each(Node::skip);
        } else if item.setting(notes).is_none() {
            continue;
        }
        match Mount::of(item) {
            Some(mount) => _ = mounts.insert(mount.target.clone(), (mount, item)),
            None => item.leave_out(notes, "only volumes and paths of a Linux host can be mounted"),
        }
    }
    for (mount, item) in mounts.into_values() {
        let Mount { source, target, is_read_only, other_options } = &mount;
        if !other_options.is_empty() {
            notes.left_out(
                &item.place,
                format!("the option `{}`", other_options.join(",").escape_debug()),
            );
        }
        let short =
            |source: &str| format!("{source}:{target}{}", if *is_read_only { ":ro" } else { "" });
        let is_data = member.is_accessory && !is_read_only && holds_data(target);
        let value = if mount.is_named() {
            match declared(source, item, context) {
                Some(name) => {
                    let mut keys = vec![("name", name.into()), ("path", target.as_str().into())];
                    keys.push(("external", Yaml::bare(true)));
                    keys.extend(is_read_only.then(|| ("read_only", Yaml::bare(true))));
                    Yaml::Map(keys)
                }
                None => short(source).into(),
            }
        } else if source.starts_with('/') {
            short(source).into()
        } else if is_data {
            let name = to_name(&format!(
                "{}-{}",
                member.name,
                target.rsplit('/').next().unwrap_or_default()
            ));
            notes.to_check(
                &item.place,
                format!("it is now the volume `{name}`, which starts empty"),
            );
            short(&name).into()
        } else if source.is_empty() {
            item.leave_out(notes, "a volume needs a name");
            continue;
        } else {
            let message = "this folder is not on the hosts; put its files into the image, or name an absolute path there";
            item.leave_out(notes, message);
            continue;
        };
        member.document.push("volumes", value, &item.place);
    }
}

/// As against settings or scripts.
fn holds_data(target: &str) -> bool {
    target.starts_with("/var/lib/")
        || target.starts_with("/bitnami")
        || target.split('/').any(|it| it == "data")
}

/// The name of an external volume. Any other is the group's own.
fn declared(name: &str, item: &Node, context: &Context) -> Option<String> {
    let entries = context.root.entries_of("volumes");
    let declared = entries.into_iter().find(|(key, _)| *key == name).map_or(item, |(_, node)| node);
    let given = |keys| declared.setting_at(keys, context.notes).map(|(name, _)| name);
    if peek(declared, "driver").as_deref() == Some("local") {
        given("driver");
    }
    if let Some(name) = given("external.name") {
        return Some(name);
    }
    if declared.is_true("external") {
        return given("name").or(Some(name.to_owned()));
    }
    let old = given("name").unwrap_or(format!("{}_{name}", context.project));
    let message = format!(
        "it starts empty; for the data that Compose left on a host, mount `{{name: {old}, path: …, external: true}}`"
    );
    context.notes.to_check(&declared.place, message);
    None
}
