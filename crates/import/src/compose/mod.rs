//! A Compose project as a group.

mod env;
mod interpolate;
mod kind;
mod leftovers;
mod merge;
mod ports;
mod read;
mod service;
mod volumes;

use std::path::{Path, PathBuf};

use cutover_spec::{Host, MAX_MEMBERS};
use indexmap::IndexMap;

use self::env::Environment;
use self::interpolate::Variables;
use self::kind::Kind;
use crate::notes::Notes;
use crate::source::{Budget, Node, Value};
use crate::target::{BareNames, Member, Project, Yaml, folder_name, to_name};
use crate::{Import, Result};

/// What the translation of every service looks at.
struct Context<'a> {
    root: &'a Node,
    /// As Compose names its volumes.
    project: String,
    group: String,
    variables: &'a Variables<'a>,
    /// Of each active service.
    environments: IndexMap<&'a str, Environment>,
    budget: &'a Budget,
    hosts: &'a [Host],
    notes: &'a Notes,
}

pub(crate) fn translate(sources: &[PathBuf], request: &Import, notes: &Notes) -> Result<Project> {
    let folder = sources[0].parent().unwrap_or(Path::new(""));
    let budget = &Budget::default();
    let variables = Variables::of_project(folder, &request.shell, budget)?;
    let (root, mut originals) = read::project(sources, folder, &variables, budget)?;
    if variables.has_secret_from_file() {
        originals.push(folder.join(".env"));
    }
    root.get("version").inspect(|it| it.skip());
    let named = root.setting_at("name", notes).map(|(name, _)| name);
    let project = variables.get("COMPOSE_PROJECT_NAME").map(|it| it.value.clone()).or(named);
    let project = project.unwrap_or_else(|| folder_name(folder).replace([' ', '.'], ""));
    let hosts = request.hosts.as_deref().unwrap_or(&[Host::Local]);
    let group = match to_name(&project) {
        name if name.is_empty() || name.eq_ignore_ascii_case("default") => "app".to_owned(),
        name => name,
    };
    let mut context = Context {
        root: &root,
        project,
        group,
        variables: &variables,
        environments: IndexMap::new(),
        budget,
        hosts,
        notes,
    };

    let services = active_services(&context)?;
    for (name, node) in &services {
        let environment = Environment::read(node, &context)?;
        originals.extend(environment.files.iter().map(|(path, _)| path.clone()));
        context.environments.insert(name, environment);
    }
    let place = root.peek("services").unwrap_or(&root).place.clone();
    if request.hosts.is_none() {
        notes.to_check(
            &place,
            "Compose names no server, so `hosts` is this machine; `--hosts` sets it",
        );
    }
    let kinds = kind::of_all(&services, &context);
    let mut members = IndexMap::new();
    for (name, node) in &services {
        if let Kind::Service { .. } | Kind::Accessory = kinds[name] {
            members.insert(*name, service::translate(name, node, &kinds[name], &context)?);
        }
    }
    connect(&services, &kinds, &mut members, notes);
    if members.is_empty() {
        return Err(
            place.error("no service is left to import", "name a file with one that keeps running")
        );
    }
    leftovers::list(&services, &kinds, &context);
    let members = members.into_values().collect();
    Ok(Project {
        group: Some(context.group),
        place,
        members,
        bare_names: BareNames::All,
        originals,
    })
}

/// Those that a plain `docker compose up` starts.
fn active_services<'a>(context: &Context<'a>) -> Result<IndexMap<&'a str, &'a Node>> {
    let (root, notes) = (context.root, context.notes);
    let enabled = context.variables.text_of("COMPOSE_PROFILES").value();
    let is_active = |service: &Node| {
        let profiles = service.items_of("profiles");
        let names: Vec<_> = profiles.iter().filter_map(|item| item.setting(notes)).collect();
        let is_named = |name: &str| name == "*" || names.iter().any(|own| own == name);
        profiles.is_empty() || enabled.split(',').map(str::trim).any(is_named)
    };
    let Some(services) = root.get("services").filter(|it| it.is_map()) else {
        let hint = "name a Compose file, or Kamal's deploy.yml";
        return Err(root.place.error("the file has no block of `services`", hint));
    };
    let mut active = IndexMap::<&str, &Node>::new();
    for (name, node) in services.entries() {
        let is_alike = |other: &&&str| to_name(other).eq_ignore_ascii_case(&to_name(name));
        if !node.is_map() {
            return Err(node
                .place
                .error("this is not a block of keys", "give it an `image` or a `build`"));
        } else if !is_active(node) {
            node.skip();
            let message = "its profile is off, so it is not imported; COMPOSE_PROFILES turns it on";
            notes.to_check(&node.place, message);
        } else if active.len() == MAX_MEMBERS {
            let message = format!("there are more than {MAX_MEMBERS} services");
            return Err(services.place.error(message, "split the project"));
        } else if let Some(other) = active.keys().find(is_alike) {
            return Err(node
                .place
                .error(format!("its name is too like `{other}`"), "rename one of the two"));
        } else {
            active.insert(name, node);
        }
    }
    Ok(active)
}

/// Turns `depends_on` into `needs`, and a task that a service waits for into a step of its deploy.
fn connect(
    services: &IndexMap<&str, &Node>,
    kinds: &IndexMap<&str, Kind>,
    members: &mut IndexMap<&str, Member>,
    notes: &Notes,
) {
    for (name, node) in services {
        let owner = match kinds[name] {
            Kind::Step { of } => of,
            Kind::Task => {
                let message = "it runs once, which only a step of a service with the same image can; make it an `init` container by hand";
                node.leave_out(notes, message);
                continue;
            }
            _ => name,
        };
        let Some(member) = members.get_mut(owner) else { continue };
        for (needed, need) in node.entries_of("depends_on") {
            // A member is always waited for until it passes its check.
            need.skip_all(&["condition", "restart"]);
            let is_required = need.get("required").and_then(Node::boolean) != Some(false);
            let needed = match kinds.get(needed) {
                Some(Kind::Step { of }) => *of,
                Some(Kind::Service { .. } | Kind::Accessory) => needed,
                _ if !is_required => continue,
                _ => {
                    need.leave_out(notes, "that service is not imported");
                    continue;
                }
            };
            if needed != owner && !member.needs.contains(&to_name(needed)) {
                member.needs.push(to_name(needed));
            }
        }
    }
    for name in kind::in_order(services) {
        if let Kind::Step { of } = kinds[name]
            && let Some(member) = members.get_mut(of)
        {
            add_step(name, services[name], services[of], member, notes);
        }
    }
}

fn add_step(name: &str, node: &Node, owner: &Node, member: &mut Member, notes: &Notes) {
    if let Some(command) = node.get("command").and_then(|it| service::command(it, member, notes)) {
        let step = Yaml::Map(vec![("name", name.into()), ("exec", command)]);
        member.document.push("steps.before_deploy", step, &node.place);
        let message = format!(
            "it is now a step before each deploy of `{}`, with that one's settings",
            member.name
        );
        notes.to_check(&node.place, message);
    }
    node.skip_all(&["image", "build", "restart", "deploy.restart_policy"]);
    // A step gets its owner's settings, so what only the task has would be lost.
    for key in
        ["environment", "env_file", "volumes", "secrets", "entrypoint", "user", "working_dir"]
    {
        let Some(own) = node.get(key) else { continue };
        if owner.peek(key).is_some_and(|theirs| is_within(own, theirs)) {
            own.skip();
        } else {
            let message = format!(
                "a step has the settings of `{}`, which differ; give that service these too",
                member.name
            );
            own.leave_out(notes, message);
        }
    }
}

/// Whether `whole` has all that `part` has.
fn is_within(part: &Node, whole: &Node) -> bool {
    match (&part.value, &whole.value) {
        (Value::Null, Value::Null) => true,
        (Value::Text(part), Value::Text(whole)) => part == whole,
        (Value::List(parts), Value::List(wholes)) => {
            parts.iter().all(|part| wholes.iter().any(|whole| is_within(part, whole)))
        }
        (Value::Map(parts), Value::Map(wholes)) => parts
            .iter()
            .all(|(key, part)| wholes.get(key).is_some_and(|whole| is_within(part, whole))),
        _ => false,
    }
}
