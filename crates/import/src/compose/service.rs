//! One service that keeps running.

use std::time::Duration;

use cutover_spec::{HealthSpec, container_option_keys, parse_duration};

use super::kind::{Kind, peek};
use super::{Context, env, ports, volumes};
use crate::notes::Notes;
use crate::source::{Node, Value};
use crate::target::{Command, Member, Yaml, split_command, to_name};
use crate::{Result, dockerfile};

/// Keys whose value means the same to us. Of two, the later wins.
const LIMITS: [(&str, &str); 4] = [
    ("cpus", "resources.cpus"),
    ("deploy.resources.limits.cpus", "resources.cpus"),
    ("mem_limit", "resources.memory"),
    ("deploy.resources.limits.memory", "resources.memory"),
];

pub(super) fn translate(name: &str, node: &Node, kind: &Kind, context: &Context) -> Result<Member> {
    let (notes, own_name) = (context.notes, to_name(name));
    let is_accessory = matches!(kind, Kind::Accessory);
    if own_name != name {
        notes.to_check(&node.place, format!("it is now called `{own_name}`, also by the others"));
    }
    let mut member = Member::new(&own_name, &own_name, is_accessory, &node.place);
    let mut hosts = context.hosts;
    if is_accessory && hosts.len() > 1 {
        hosts = &hosts[..1];
        notes.to_check(
            &node.place,
            format!("it runs on {} alone, and its name resolves only there", hosts[0]),
        );
    }
    member.document.set("hosts", Yaml::list(hosts), &node.place);
    image(node, &mut member, context)?;
    env::translate(node, &context.environments[name], &mut member, context)?;
    if let Some(field) = node.get("command")
        && let Some(command) = command(field, &mut member, notes)
    {
        member.document.set("command", command, &field.place);
    }
    entry(node, &mut member, notes);
    container_options(node, &mut member, notes);
    let keeps_data = volumes::translate(node, &mut member, context);
    let port = ports::translate(node, kind, &mut member, context);
    if !is_accessory {
        ports::check_callers(name, port, context);
    }
    health(node, port, &mut member, notes);
    running(node, &mut member, notes);
    if keeps_data && !is_accessory && !member.document.has("replicas") {
        member.document.set("rollout.recreate", Yaml::bare(true), &node.place);
        let message = "it writes to a volume, so a deploy stops it first, as Compose does; if two \
                       copies may share that, remove `rollout.recreate` to deploy with no gap";
        notes.to_check(&node.place, message);
    }
    Ok(member)
}

fn image(node: &Node, member: &mut Member, context: &Context) -> Result<()> {
    let notes = context.notes;
    let image = node.setting_at("image", notes);
    let is_built = match node.get("build") {
        Some(build) => self::build(build, image.is_some(), member, context)?,
        None => false,
    };
    // Compose takes an image that another service builds from the engine.
    let services = context.root.entries_of("services");
    let builds_it = |other: &&Node| {
        peek(other, "image") == peek(node, "image") && other.peek("build").is_some()
    };
    let builder = services.iter().map(|(_, other)| *other).find(builds_it);
    let is_built = match builder
        .and_then(|it| it.get("build"))
        .filter(|_| node.peek("build").is_none() && image.is_some())
    {
        Some(build) => self::build(build, true, member, context)?,
        None => is_built,
    };
    match image {
        Some((image, place)) => member.document.set("image", image, place),
        None if is_built => {}
        None => {
            return Err(node
                .place
                .error("it has no `image` or `build` that can be used", "give it one"));
        }
    }
    if let Some((policy, place)) = node.setting_at("pull_policy", notes).filter(|_| !is_built) {
        member.document.set("pull", policy.replace("if_not_present", "missing"), place);
    }
    Ok(())
}

/// Says whether the image can be built here.
fn build(build: &Node, has_image: bool, member: &mut Member, context: &Context) -> Result<bool> {
    let notes = context.notes;
    let (path, place) =
        build.setting_at("context", notes).unwrap_or((".".to_owned(), &build.place));
    let (folder, file) = (place.resolve(&path), build.setting_at("dockerfile", notes));
    if !folder.join(file.as_ref().map_or("Dockerfile", |(file, _)| file)).is_file() {
        let message = "it has no Dockerfile in a folder of this machine";
        build.leave_out(notes, format!("{message}, so `image` is pulled"));
        let hint = "import in the project's own folder, or name an `image`";
        return if has_image { Ok(false) } else { Err(build.place.error(message, hint)) };
    }
    member.document.set("build.context", Yaml::Path(folder.clone()), place);
    let path = folder.join(file.as_ref().map_or("Dockerfile", |(file, _)| file));
    member.image_volumes = dockerfile::read(&path, peek(build, "target").as_deref())?.volumes;
    for (key, setting) in
        [("build.dockerfile", file), ("build.target", build.setting_at("target", notes))]
    {
        setting.into_iter().for_each(|(value, place)| member.document.set(key, value, place));
    }
    for (name, node) in build.entries_of("args") {
        let passed = node.is_null().then(|| context.variables.text_of(name));
        if let Some(text) = node.text().or(passed.as_ref()) {
            member.set_build_argument(name, text, &node.place, notes);
        }
    }
    env::secrets(build, "build.secrets", member, context);
    Ok(true)
}

fn words(node: &Node, notes: &Notes) -> Option<Command> {
    match &node.value {
        Value::Text(_) => split_command(node.text()?, &node.place, notes),
        _ => node.items().into_iter().map(|item| item.text().cloned()).collect(),
    }
}

pub(super) fn command(node: &Node, member: &mut Member, notes: &Notes) -> Option<Yaml> {
    let words = words(node, notes).filter(|words| !words.is_empty())?;
    member.command(&words, &node.place, notes)
}

/// `entrypoint`, `user` and `working_dir`.
fn entry(service: &Node, member: &mut Member, notes: &Notes) {
    if let Some(node) = service.get("entrypoint") {
        match command(node, member, notes) {
            Some(words) => member.document.set("entrypoint", words, &node.place),
            None => node.leave_out(notes, "the image's own would run; name the program here"),
        }
    }
    if let Some((user, place)) = service.setting_at("user", notes) {
        let ids: Vec<_> = user.split(':').map(|id| if id == "root" { "0" } else { id }).collect();
        member.document.set("run_as", ids.join(":"), place);
    }
    if let Some((folder, place)) = service.setting_at("working_dir", notes) {
        member.document.set("working_dir", folder, place);
    }
}

/// The keys of our `container` block are Compose's own.
fn container_options(service: &Node, member: &mut Member, notes: &Notes) {
    for key in container_option_keys() {
        let Some(node) = service.get(key) else { continue };
        let own_key = format!("container.{key}");
        if matches!(node.value, Value::List(_)) {
            for item in node.items() {
                if let Some(value) = item.setting(notes) {
                    member.document.push(&own_key, value, &item.place);
                }
            }
        } else if let Some(value) = node.setting(notes) {
            member.document.set(&own_key, value, &node.place);
        }
    }
}

fn health(service: &Node, port: Option<u16>, member: &mut Member, notes: &Notes) {
    let block = service.get("healthcheck");
    if let Some(block) = block.filter(|block| block.is_true("disable")) {
        block.skip();
    }
    let test = block.filter(|it| !it.is_true("disable")).and_then(|it| it.get("test"));
    let in_shell = |script| vec!["sh".into(), "-c".into(), script];
    let words = test.and_then(|test| match test.text() {
        Some(script) => Some(in_shell(script.clone())),
        None => match words(test, notes)?.split_first()? {
            (kind, words) if kind.masked() == "CMD" => Some(words.to_vec()),
            (kind, [script, ..]) if kind.masked() == "CMD-SHELL" => Some(in_shell(script.clone())),
            (kind, _) if kind.masked() == "NONE" => None,
            _ => {
                test.leave_out(notes, "it starts with neither `CMD` nor `CMD-SHELL`");
                None
            }
        },
    });
    let command =
        test.zip(words).and_then(|(test, words)| member.command(&words, &test.place, notes));
    let document = &mut member.document;
    let Some(((block, test), command)) = block.zip(test).zip(command) else {
        if let Some(block) = block {
            block.skip_all(&["interval", "timeout", "retries", "start_period", "start_interval"]);
        }
        // Our own default asks for `/`, where the app may well have no page.
        port.into_iter()
            .for_each(|port| document.set("healthcheck.tcp", Yaml::bare(port), &service.place));
        return;
    };
    document.set("healthcheck.command", command, &test.place);
    let thirty = Duration::from_secs(30);
    let [interval, timeout] =
        ["interval", "timeout"].map(|key| duration(block, key, notes).unwrap_or(thirty));
    let retries =
        block.setting_at("retries", notes).and_then(|(it, _)| it.parse().ok()).unwrap_or(3u32);
    // A new replica has as long as Compose waits before it calls it unhealthy.
    let grace = duration(block, "start_period", notes).unwrap_or_default();
    let patience = grace.saturating_add(interval.saturating_mul(retries));
    block.get("start_interval").inspect(|it| it.skip());
    document.set("healthcheck.interval", written(interval), &block.place);
    document.set("healthcheck.probe_timeout", written(timeout), &block.place);
    document.set("healthcheck.unready_after", Yaml::bare(retries), &block.place);
    if patience > HealthSpec::default().timeout {
        document.set("healthcheck.timeout", written(patience), &block.place);
    }
}

/// How many run, within what limits, and how they end.
fn running(node: &Node, member: &mut Member, notes: &Notes) {
    let document = &mut member.document;
    for (theirs, ours) in LIMITS {
        // To Compose, 0 is no limit.
        if let Some((limit, place)) = node.setting_at(theirs, notes).filter(|(it, _)| it != "0") {
            document.set(ours, Yaml::Bare(limit), place);
        }
    }
    for (count, place) in
        ["scale", "deploy.replicas"].into_iter().filter_map(|key| node.setting_at(key, notes))
    {
        if count != "1" {
            document.set("replicas", Yaml::Bare(count), place);
        }
    }
    if let Some((signal, place)) = node.setting_at("stop_signal", notes) {
        document.set("stop.signal", signal, place);
    }
    if let Some(time) = duration(node, "stop_grace_period", notes) {
        document.set("stop.timeout", written(time), &node.place);
    }
    // An accessory is meant to run all the time, whatever its policy.
    let plain = node.setting_at("restart", notes);
    let of_deploy = node.setting_at("deploy.restart_policy.condition", notes);
    if let Some((policy, place)) = of_deploy.or(plain)
        && !member.is_accessory
    {
        if ["no", "false", "none"].contains(&policy.as_str()) {
            document.set("restart", "never", place);
        } else if policy.starts_with("on-failure") {
            document.set("restart", "on_failure", place);
        }
    }
    // Every port of an accessory is reached by its name.
    node.get("expose").inspect(|it| it.skip());
}

/// Go's form, such as `1m30s`.
fn duration(owner: &Node, key: &str, notes: &Notes) -> Option<Duration> {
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

fn written(duration: Duration) -> Yaml {
    Yaml::bare(match duration.subsec_millis() {
        0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_millis()),
    })
}
