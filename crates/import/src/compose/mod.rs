//! Translates a Compose project into a group.

mod container;
mod context;
mod depends_on;
mod env;
mod extension;
mod files;
mod healthcheck;
mod http;
mod image;
mod interpolate;
mod kind;
mod member;
mod merge;
mod names;
mod pod;
mod ports;
mod read;
mod rollout;
mod routes;
mod secrets;
mod service;
mod untranslated;
mod values;
mod volumes;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cutover_spec::other_tools::read_as_env_file;
use cutover_spec::{Host, MAX_MEMBERS, Problems};

use self::context::Context;
pub use self::files::{compose_files, is_compose_file};
use self::interpolate::Variables;
use self::service::Service;
use crate::input::{Budget, Node};
use crate::notes::Notes;
use crate::output::{BareNames, Project, to_name};
use crate::{Result, Use};

pub(crate) fn translate(
    sources: &[PathBuf],
    hosts: Option<&[Host]>,
    shell: &HashMap<String, String>,
    usage: Use,
    notes: &Notes,
) -> Result<Project> {
    let folder = sources[0].parent().unwrap_or(Path::new(""));
    let (budget, of_shell) = (&Budget::default(), Variables::of_shell(shell));
    let env_files = files::env_files(folder, &of_shell);
    let of_files = of_shell.with_files(&env_files, budget)?;
    let project = read::project_name(sources, folder, &of_files)?;
    let variables = &of_files.with_project_name(&project);
    let (root, mut originals) = read::project(sources, folder, variables, budget)?;
    if of_files.has_secret_from_file() {
        originals.extend(env_files.iter().cloned());
    }
    root.skip_all(&["name", "version"]);
    let group = to_name(&project);
    if group.is_empty() || group == "default" {
        let message = format!("`{project}` cannot be the name of a project here");
        return Err(Problems::one(&sources[0], message, "set another with `name: NAME`"));
    }
    let as_read = |path: PathBuf| Some((read_as_env_file(&path)?, path));
    let env_files = env_files.into_iter().filter_map(as_read).collect();
    let context = &Context { root: &root, project, variables, env_files, usage, budget, notes };

    let mut services = Vec::new();
    for (name, node) in active_services(context)? {
        services.push(Service::read(name, node, context)?);
    }
    volumes::inherit(&mut services, context);
    let place = root.peek("services").unwrap_or(&root).place.clone();
    if services.is_empty() {
        let hint = "add one, or turn a profile on with COMPOSE_PROFILES";
        return Err(place.error("there is no service to run", hint));
    }
    if usage == Use::Direct {
        for (name, place) in variables.missing() {
            notes.left_out(&place, format!("${name} is required; set it in the shell or in .env"));
        }
    }
    let (hosts, defaults) = (extension::hosts(hosts, context)?, extension::defaults(context));
    for service in &services {
        originals.extend(service.environment.files.iter().map(|(path, _)| path.clone()));
    }
    let (pods, mut members) = (pod::all(&services, notes), Vec::new());
    for pod in &pods {
        members.push(member::translate(pod, &pods, &services, &hosts, &defaults, context)?);
    }
    untranslated::list(&services, context);
    originals.extend(files_of_secrets(&root));
    let bare_names = BareNames::AsSet;
    Ok(Project { group: Some(group), place, defaults, members, bare_names, originals })
}

/// The files of all `secrets`, and the env files of the services that have profiles, active or not.
fn files_of_secrets(root: &Node) -> Vec<PathBuf> {
    let all = |key| root.peek(key).map(Node::entries).unwrap_or_default().into_iter();
    let mut named: Vec<_> = all("secrets").filter_map(|(_, secret)| secret.peek("file")).collect();
    for (_, service) in all("services").filter(|(_, service)| service.peek("profiles").is_some()) {
        let files = service.peek("env_file").map(Node::items).unwrap_or_default();
        named.extend(files.into_iter().map(|file| file.peek("path").unwrap_or(file)));
    }
    named.into_iter().filter_map(|node| Some(node.place.resolve(&node.text()?.value()))).collect()
}

/// Those that a plain `docker compose up` starts.
fn active_services<'a>(context: &Context<'a>) -> Result<Vec<(&'a str, &'a Node)>> {
    let (root, notes) = (context.root, context.notes);
    let enabled = context.variables.text_of("COMPOSE_PROFILES").value();
    let is_active = |service: &Node| {
        let profiles = service.items_of("profiles");
        let names: Vec<_> = profiles.iter().filter_map(|item| item.setting(notes)).collect();
        let is_named = |name: &str| name == "*" || names.iter().any(|own| own == name);
        profiles.is_empty() || enabled.split(',').map(str::trim).any(is_named)
    };
    let Some(services) = root.get("services").filter(|node| node.is_map()) else {
        let hint = "name a Compose file, or Kamal's deploy.yml";
        return Err(root.place.error("the file has no block of `services`", hint));
    };
    let mut active = Vec::<(&str, &Node)>::new();
    for (name, node) in services.entries() {
        let is_alike = |other: &&str| to_name(other).eq_ignore_ascii_case(&to_name(name));
        if !node.is_map() {
            let hint = "give it an `image` or a `build`";
            return Err(node.place.error("this is not a block of keys", hint));
        } else if !is_active(node) {
            node.skip();
            if context.usage == Use::Import {
                let message =
                    "its profile is off, so it is not imported; COMPOSE_PROFILES turns it on";
                notes.to_check(&node.place, message);
            }
        } else if active.len() == MAX_MEMBERS {
            let message = format!("there are more than {MAX_MEMBERS} services");
            return Err(services.place.error(message, "split the project"));
        } else if let Some(other) = active.iter().map(|(other, _)| *other).find(is_alike) {
            let message = format!("its name is too like `{other}`");
            return Err(node.place.error(message, "rename one of the two"));
        } else {
            active.push((name, node));
        }
    }
    Ok(active)
}
