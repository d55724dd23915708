//! Translates `volumes` and `volumes_from`.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::context::Context;
use super::extension::EXTENSION;
use super::names::is_external;
use super::pod::Pod;
use super::service::Service;
use super::values;
use crate::input::{Node, PLACEHOLDER, Text, Value};
use crate::output::{Document, Member, Yaml, to_name, volume_name};

#[derive(Clone)]
enum Source {
    /// A key of the top level's `volumes`.
    Named(String),
    /// With the service that has it.
    Anonymous(String),
    /// An absolute path, or one in the home folder.
    Host(String),
    /// A path that is relative to the project, as seen from the working directory.
    Project(PathBuf),
    /// Also our own scratch folders and files, which go with their replica too.
    Tmpfs,
}

#[derive(Clone)]
pub(super) struct Mount<'a> {
    item: &'a Node,
    source: Source,
    target: String,
    is_read_only: bool,
    /// For SELinux.
    relabels: bool,
}

impl<'a> Mount<'a> {
    fn read(service: &str, item: &'a Node, context: &Context) -> Option<Self> {
        let notes = context.notes;
        if !item.is_map() {
            item.setting(notes)?;
            let text = relative_to_folders(item.text()?);
            let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
                [target] => ("", target, ""),
                [source, target] if !source.is_empty() => (source, target, ""),
                [source, target, options] if !source.is_empty() => (source, target, options),
                _ => {
                    item.leave_out(notes, "it is not a mount; write [SOURCE:]TARGET[:OPTIONS]");
                    return None;
                }
            };
            let options: Vec<_> = options.split(',').collect();
            let known = ["", "ro", "rw", "z", "Z", "cached", "delegated", "consistent", "rprivate"];
            for option in options.iter().filter(|option| !known.contains(option)) {
                notes.left_out(
                    &item.place,
                    format!("cutover has no option `{}`", option.escape_debug()),
                );
            }
            return Some(Self {
                item,
                source: Source::of(source, service, item),
                target: target.to_owned(),
                is_read_only: options.contains(&"ro"),
                relabels: options.contains(&"z") || options.contains(&"Z"),
            });
        }
        item.skip_all(&["consistency", "bind.create_host_path"]);
        item.skip_if("volume.nocopy", "false");
        item.skip_if("bind.propagation", "rprivate");
        let source = item.get("source").filter(|node| node.setting(notes).is_some());
        let source = source.and_then(Node::text).map(relative_to_folders).unwrap_or_default();
        let source = match item.setting_at("type", notes).map(|(kind, _)| kind).as_deref() {
            Some("bind") if !source.starts_with(['/', '~']) => {
                Source::Project(item.place.resolve(&source))
            }
            Some("bind" | "volume") => Source::of(&source, service, item),
            Some("tmpfs") => Source::Tmpfs,
            _ => {
                item.leave_out(
                    notes,
                    "it cannot be mounted; give it the `type` `volume`, `bind` or `tmpfs`",
                );
                return None;
            }
        };
        let Some((target, _)) = item.setting_at("target", notes) else {
            item.leave_out(notes, "it has no `target`; add its path in the container");
            return None;
        };
        let relabels = item.setting_at("bind.selinux", notes).is_some();
        Some(Self { item, source, target, is_read_only: item.is_true("read_only"), relabels })
    }

    /// Looks at an item of our own `volumes`, which is copied as it stands. The loader checks its form.
    fn of_extension(item: &'a Node) -> Option<Self> {
        let (source, target, is_read_only) = if let Value::Text(text) = &item.value {
            let text = text.value();
            let (source, rest) = text.split_once(':')?;
            let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
            let is_read_only = options.split(',').any(|option| option == "ro");
            (Some(source.to_owned()), target.to_owned(), is_read_only)
        } else {
            let is_read_only = item.peek_value("read_only").as_deref() == Some("true");
            (item.peek_value("name"), item.peek_value("path")?, is_read_only)
        };
        let source = source.map_or(Source::Tmpfs, |source| Source::of(&source, "", item));
        Some(Self { item, source, target, is_read_only, relabels: false })
    }

    pub fn is_anonymous(&self) -> bool {
        matches!(self.source, Source::Anonymous(_))
    }

    /// Whether it is the engine's, or another program's.
    pub fn is_socket(&self) -> bool {
        matches!(&self.source, Source::Host(path) if path.ends_with(".sock"))
    }

    /// Whether the service writes to it what outlasts its container.
    pub fn holds_data(&self) -> bool {
        // These are often mounted with no `:ro`.
        let of_system = [
            "/dev",
            "/proc",
            "/sys",
            "/run",
            "/var/run",
            "/etc/localtime",
            "/etc/timezone",
            "/lib/modules",
        ];
        let is_data = match &self.source {
            Source::Named(_) | Source::Anonymous(_) | Source::Project(_) => true,
            Source::Host(path) => !of_system.iter().any(|own| Path::new(path).starts_with(own)),
            Source::Tmpfs => false,
        };
        is_data && !self.is_read_only && !self.is_socket()
    }

    /// Whether another host would have other files in it.
    pub fn is_on_one_host(&self) -> bool {
        // With these keys of our own, the file has said what several hosts are to do.
        let is_settled = self.item.peek_value("per_host").as_deref() == Some("true")
            || ["driver", "options"].iter().any(|key| self.item.peek(key).is_some());
        match &self.source {
            _ if is_settled => false,
            Source::Named(_) | Source::Anonymous(_) => true,
            // One that is not here is another service's data.
            Source::Project(path) => self.holds_data() || !path.exists(),
            Source::Host(_) | Source::Tmpfs => self.holds_data(),
        }
    }

    /// The item of our `volumes`.
    fn translate(&self, service: &Service, context: &Context) -> Option<Yaml> {
        let Self { item, source, target, is_read_only, relabels } = self;
        let is_path = matches!(source, Source::Host(_) | Source::Project(_));
        let rest = match (is_read_only, *relabels && is_path) {
            (true, true) => format!(":{target}:ro,z"),
            (true, false) => format!(":{target}:ro"),
            (false, true) => format!(":{target}:z"),
            (false, false) => format!(":{target}"),
        };
        let (name, mut more) = match source {
            Source::Host(path) if is_file_in_own_home(path) => {
                let message = "this would send a file of your own home folder to the host; write the \
                               host's absolute path, or copy the file into the project";
                item.leave_out(context.notes, message);
                return None;
            }
            Source::Host(path) => return Some(format!("{path}{rest}").into()),
            Source::Project(path) => return Some(Yaml::Mount(path.clone(), rest)),
            Source::Tmpfs => return None,
            Source::Named(key) => declared(key, item, context)?,
            Source::Anonymous(owner) if owner == service.name && service.replicas() > 1 => {
                let message = "its replicas would share this volume; give it a name if they may";
                item.leave_out(context.notes, message);
                return None;
            }
            Source::Anonymous(owner) => (volume_name(&to_name(owner), target), Vec::new()),
        };
        let subpath = item.setting_at("volume.subpath", context.notes);
        more.extend(subpath.map(|(path, _)| ("subpath", path.into())));
        if more.is_empty() {
            return Some(format!("{name}{rest}").into());
        }
        let mut keys = vec![("name", name.into()), ("path", target.as_str().into())];
        keys.extend(is_read_only.then(|| ("read_only", Yaml::bare(true))));
        Some(Yaml::Map([keys, more].concat()))
    }

    /// As an item of `container.tmpfs`.
    fn as_tmpfs(&self, context: &Context) -> String {
        let setting = |key| Some(self.item.setting_at(key, context.notes)?.0);
        let mut options = Vec::from_iter(self.is_read_only.then(|| "ro".to_owned()));
        options.extend(
            setting("tmpfs.size")
                .map(|size| format!("size={}", size.to_lowercase().trim_end_matches('b'))),
        );
        let mode = setting("tmpfs.mode").and_then(|mode| mode.parse::<u32>().ok());
        options.extend(mode.map(|mode| format!("mode={mode:o}")));
        format!("{}:{}", self.target, options.join(",")).trim_end_matches(':').to_owned()
    }
}

impl Source {
    fn of(text: &str, service: &str, item: &Node) -> Self {
        match text.chars().next() {
            None => Self::Anonymous(service.to_owned()),
            Some('/' | '~') => Self::Host(text.to_owned()),
            Some('.') => Self::Project(item.place.resolve(text)),
            Some(_) => Self::Named(text.to_owned()),
        }
    }
}

/// On a server, Compose takes `~` for the home there. Ours may hold other logins under the same name.
fn is_file_in_own_home(path: &str) -> bool {
    let own = path.strip_prefix("~/").zip(std::env::home_dir());
    own.is_some_and(|(rest, home)| home.join(rest).is_file())
}

/// `$PWD` and `$HOME` are folders of this machine, which stand for the project's and the host's.
fn relative_to_folders(text: &Text) -> String {
    let first = text.variables().first().filter(|_| text.masked().starts_with(PLACEHOLDER));
    let value = text.value();
    match first.map(|variable| (variable.name.as_str(), &value[variable.value.len()..])) {
        Some(("PWD", rest)) => format!(".{rest}"),
        Some(("HOME", rest)) => format!("~{rest}"),
        _ => value,
    }
}

pub(super) fn read<'a>(name: &str, service: &'a Node, context: &Context) -> Vec<Mount<'a>> {
    service
        .items_of("volumes")
        .into_iter()
        .filter_map(|item| Mount::read(name, item, context))
        .collect()
}

/// The `volumes` of a block of our own keys.
fn of_extension(block: Option<&Node>) -> Vec<Mount<'_>> {
    let items = block.and_then(|block| block.peek("volumes")).map(Node::items).unwrap_or_default();
    items.into_iter().filter_map(Mount::of_extension).collect()
}

/// What any container of the member mounts, by Compose's keys or by `x-cutover`. `document` has the former.
pub(super) fn of_replica<'a>(
    pod: &Pod<'a>,
    document: &Document,
    context: &'a Context,
) -> Vec<Mount<'a>> {
    let (own, defaults) = (pod.main.node.peek(EXTENSION), context.root.peek(EXTENSION));
    let mut mounts = of_extension(own);
    if mounts.is_empty() && !document.has("volumes") {
        mounts = of_extension(defaults);
    }
    for key in ["sidecars", "init"] {
        let list = [own, defaults].into_iter().find_map(|block| block?.peek(key));
        for container in list.map(Node::items).unwrap_or_default() {
            mounts.extend(of_extension(Some(container)));
        }
    }
    for service in pod.services() {
        mounts.extend(service.mounts.iter().cloned());
    }
    mounts
}

/// Gives each service the mounts of those in its `volumes_from`, beneath its own, and takes away those
/// that `x-cutover.volumes` replaces.
pub(super) fn inherit(services: &mut [Service], context: &Context) {
    let own: Vec<_> = services
        .iter()
        .map(|service| (service.name, service.node, service.mounts.clone()))
        .collect();
    for service in services {
        for item in service.node.items_of("volumes_from") {
            let Some(text) = item.setting(context.notes) else { continue };
            let (name, mode) = text.split_once(':').unwrap_or((&text, "rw"));
            let other = own.iter().find(|(other, ..)| *other == name);
            // Which volumes an image declares is known only on the host.
            let Some((_, _, mounts)) = other.filter(|(_, node, mounts)| {
                !mounts.is_empty() && node.peek("volumes_from").is_none()
            }) else {
                item.leave_out(
                    context.notes,
                    "its volumes are not listed there; list them under `volumes`, with names",
                );
                continue;
            };
            let inherited = mounts.iter().map(|mount| Mount {
                is_read_only: mount.is_read_only || mode == "ro",
                ..mount.clone()
            });
            service.mounts.splice(0..0, inherited);
        }
        // Of two at one target, the later file's wins.
        let by_target = service.mounts.drain(..).map(|mount| (PathBuf::from(&mount.target), mount));
        let mut by_target: IndexMap<_, _> = by_target.collect();
        for own in of_extension(service.node.peek(EXTENSION)) {
            if let Some(replaced) = by_target.shift_remove(Path::new(&own.target)) {
                replaced.item.skip();
            }
        }
        service.mounts = by_target.into_values().collect();
    }
}

pub(super) fn translate(service: &Service, member: &mut Member, context: &Context) {
    for mount in &service.mounts {
        if let Source::Tmpfs = mount.source {
            member.document.push("container.tmpfs", mount.as_tmpfs(context), &mount.item.place);
        } else if let Some(value) = mount.translate(service, context) {
            member.document.push("volumes", value, &mount.item.place);
        }
    }
}

/// The name of a volume of the top level, and the other keys of our long form.
fn declared(
    key: &str,
    item: &Node,
    context: &Context,
) -> Option<(String, Vec<(&'static str, Yaml)>)> {
    let Some(declared) = context.declared("volumes", key) else {
        let message = format!(
            "`{}` is not declared; add it to the top level's `volumes`, or start a path with `./`",
            key.escape_debug()
        );
        item.leave_out(context.notes, message);
        return None;
    };
    let given = |keys| declared.setting_at(keys, context.notes).map(|(name, _)| name);
    let name = given("external.name").or(given("name"));
    declared.skip_all(&["labels"]);
    if is_external(declared) {
        return Some((name.unwrap_or(key.to_owned()), vec![("external", Yaml::bare(true))]));
    }
    let mut more = Vec::new();
    more.extend(
        given("driver").filter(|driver| driver != "local").map(|name| ("driver", name.into())),
    );
    let options = declared.get("driver_opts").filter(|node| node.is_map());
    more.extend(options.and_then(|node| Some(("options", values::copy("", node, context)?))));
    // Under a name of its own, a deploy finds Compose's volume, and refuses to start empty beside it.
    let name = name.filter(|name| *name != format!("{}_{key}", context.project));
    Some((name.unwrap_or(key.to_owned()), more))
}

/// Counts the volumes that no service mounts as dealt with.
pub(super) fn skip_unused(services: &[Service], context: &Context) {
    for (key, volume) in context.root.entries_of("volumes") {
        let mut mounts = services.iter().flat_map(|service| &service.mounts);
        if !mounts.any(|mount| matches!(&mount.source, Source::Named(name) if name == key)) {
            volume.skip();
        }
    }
}
