//! Reads `sidecars`, `init`, `labels`, `restart`, and the keys that every container has.

use std::collections::HashSet;

use super::env::{self, Env};
use super::{command, container_options, probes, runtime, volumes};
use crate::invalid::{not_a, valid_if};
use crate::model::host::is_plain_word;
use crate::model::labels::{self, parse_dns_label};
use crate::model::units::parse_count;
use crate::yaml::{Block, Field};
use crate::{
    ContainerSpec, ImageRef, Invalid, Kubernetes, Labels, NamedContainer, Placement, Pull, Purpose,
    ReplicaSpec, RestartPolicy, RunAs, RuntimeKind, UserId,
};

const MAX_LABELS: usize = 64;
const MAX_USER_NAME: usize = 255;

/// Adds these keys to a spec. The secrets of the other containers go to `env`.
pub(super) fn read(
    file: &Block,
    spec: ReplicaSpec,
    env: &mut Env,
    placement: Placement,
    purpose: Purpose,
) -> ReplicaSpec {
    let mut names = HashSet::from([Kubernetes::OWN_CONTAINER.to_owned()]);
    let mut containers = |kind| {
        let Some(field) = file.get(kind) else { return Vec::new() };
        let items = field.items_up_to(ReplicaSpec::MAX_CONTAINERS, "containers");
        let read = |item: &Field| {
            let container = container(&item.block(kind)?, kind, env, placement, purpose)?;
            if !names.insert(container.name.clone()) {
                let message =
                    format!("another container of the replica is named `{}`", container.name);
                item.error(&message, "rename this one; the replica's own is `app`");
            }
            Some(container)
        };
        items.iter().filter_map(read).collect()
    };
    let restarts = [
        ("always", RestartPolicy::Always),
        ("on_failure", RestartPolicy::OnFailure),
        ("never", RestartPolicy::Never),
    ];
    ReplicaSpec {
        init: containers("init"),
        sidecars: containers("sidecars"),
        labels: file.get("labels").map(read_labels).unwrap_or_default(),
        keeps_image_volumes: file.choice("image_volumes", &[("keep", true), ("refuse", false)])
            == Some(true),
        restart: file.choice("restart", &restarts).unwrap_or_default(),
        ..spec
    }
}

/// Reads the keys that the app, sidecars and `init` containers have in common. Each has its own rules
/// for its image and its checks.
pub(super) fn container_spec(block: &Block, env: &mut Env, placement: Placement) -> ContainerSpec {
    let (mounts, ephemeral_mounts) = volumes::read(block, env, placement);
    let absolute =
        |text: &str| valid_if(text.starts_with('/'), "an absolute path", text, "start it with `/`");
    let spec = ContainerSpec {
        command: block.get("command").and_then(command::read).unwrap_or_default(),
        vars: env.vars.clone(),
        replica_vars: env.replica_vars.clone(),
        mounts,
        resources: runtime::resources(block),
        entrypoint: block.get("entrypoint").and_then(command::read).unwrap_or_default(),
        working_dir: block.parse("working_dir", absolute),
        run_as: block.parse("run_as", parse_run_as),
        ephemeral_mounts,
        ..ContainerSpec::default()
    };
    ContainerSpec { options: container_options::read(block, &spec), ..spec }
}

fn container(
    block: &Block,
    kind: &str,
    shared: &mut Env,
    placement: Placement,
    purpose: Purpose,
) -> Option<NamedContainer> {
    let name = block.parse_required("name", "add `name: NAME`", parse_dns_label);
    let image: Option<ImageRef> =
        block.parse_required("image", "add `image: NAME:TAG`", str::parse);
    let pulls = [("missing", Pull::Missing), ("always", Pull::Always), ("never", Pull::Never)];
    let pull = block.choice("pull", &pulls).or(image.as_ref().map(ImageRef::default_pull));
    let mut env = env::read(block, RuntimeKind::Docker, purpose);
    if !env.files.is_empty() {
        let hint = "mount it under `volumes`, as `{path: /PATH, content: {env: NAME}}`";
        block.refuse("env", "only the replica's own container has `env.secret_files`", hint);
    }
    let health = if kind == "sidecars" { probes::of_sidecar(block) } else { Default::default() };
    let spec = ContainerSpec { image, health, ..container_spec(block, &mut env, placement) };
    container_options::refuse_replica_keys(block);
    let is_essential = kind != "sidecars" || block.boolean("essential") != Some(false);
    if !is_essential {
        for field in block.present(&["healthcheck", "liveness", "startup"]) {
            let hint = "remove it, or remove `essential: false`";
            field.refuse("a sidecar that is not essential has no checks", hint);
        }
    }
    let container = NamedContainer { name: name?, pull: pull?, is_essential, spec };
    for (key, value) in env.secrets {
        shared.secrets.insert(container.secret_key(&key), value);
    }
    for (key, source) in env.sources {
        shared.sources.insert(container.secret_key(&key), source);
    }
    Some(container)
}

fn parse_run_as(text: &str) -> Result<RunAs, Invalid> {
    let hint = "write USER or USER:GROUP, each as a number or a name";
    let id = |part| parse_user_id(part).map_err(|_| not_a("a user", text, hint));
    let (user, group) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
    Ok(RunAs { user: id(user)?, group: group.map(id).transpose()? })
}

pub(super) fn parse_user_id(text: &str) -> Result<UserId, Invalid> {
    if text.chars().all(|c| c.is_ascii_digit()) {
        return parse_count(text, 0..=i32::MAX as u32).map(UserId::Number);
    }
    let is_name = is_plain_word(text, "") && text.len() <= MAX_USER_NAME;
    valid_if(is_name, "a user or a group", text, "write a number or a name").map(UserId::Name)
}

fn read_labels(field: &Field) -> Labels {
    let entries = field.entries().unwrap_or_default();
    if entries.len() > MAX_LABELS {
        let message = format!("there are {} labels", entries.len());
        field.error(&message, &format!("use at most {MAX_LABELS}"));
    }
    let label = |(key, field): &(&str, Field)| {
        if let Err(Invalid { problem, hint }) = labels::check_key(key) {
            field.refuse(&problem, &hint);
        } else if key.starts_with("cutover.") {
            field.refuse("labels that start with `cutover.` are cutover's own", "rename it");
        }
        let value = field.verbatim()?;
        field.check(labels::check_value(value)).map(|()| (key.to_string(), value.to_owned()))
    };
    entries.iter().filter_map(label).collect()
}
