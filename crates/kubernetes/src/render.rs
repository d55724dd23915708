//! The manifests of a file, for others to apply. No secret is fetched, and no cluster is asked.

use std::time::Duration;

use cutover_protocol::cargo::{Proof, RegistryLogin};
use cutover_protocol::{Code, Failure};
use cutover_spec::{
    ArtifactSource, HealthSpec, Kubernetes, MountSource, ReplicaSpec, Revision, Secret, Service,
    StepAction, WorkloadKind,
};
use serde_json::{Value, json};

use crate::aliases::{self, Aliases};
use crate::api::Kind;
use crate::manifest::{self, Shape};
use crate::names;
use crate::release::Release;

/// The annotation of a Secret that lists the keys that it must be given.
const KEYS: &str = "cutover.keys";

#[derive(Default)]
pub struct Rendered {
    pub objects: Vec<Value>,
    /// Where applying them does less than a deploy.
    pub warnings: Vec<String>,
}

impl Rendered {
    pub fn yaml(&self) -> Result<String, Failure> {
        let documents = self.objects.iter().map(|object| {
            let text = serde_saphyr::to_string(object);
            Ok(format!("---\n{}", text.map_err(|it| Failure::new(Code::Internal, it.to_string()))?))
        });
        documents.collect()
    }
}

pub async fn render(files: &[&Service], base: Option<Revision>) -> Result<Rendered, Failure> {
    let mut rendered = Rendered::default();
    for file in files {
        let mut template = file.template.clone();
        template
            .secrets
            .extend(file.secret_sources.keys().map(|key| (key.clone(), Secret::new(""))));
        let revision = match &base {
            // No commit may restart a database.
            _ if file.name.is_accessory() => template.fingerprint(),
            Some(base) => base.clone(),
            None => cutover_build::revision(file).await?,
        };
        add(&mut rendered, file, template, &revision);
    }
    Ok(rendered)
}

fn add(rendered: &mut Rendered, file: &Service, template: ReplicaSpec, revision: &Revision) {
    let blank = || Proof::IdentityToken(Secret::new(""));
    let login = file
        .registry
        .as_ref()
        .map(|it| RegistryLogin { server: it.server.clone(), proof: blank() });
    let release = &Release::of(file, template, login);
    let (name, aliases) = (names::of_service(&file.name), &Aliases::default());
    let shape = Shape {
        release,
        revision,
        replicas: file.replicas,
        is_stopped: false,
        aliases,
        secret: name,
    };

    let keys: Vec<_> = release.template.secrets.keys().map(|key| names::of_key(key)).collect();
    // With no `data`, applying it leaves the values that the Secret has.
    let secret = (!keys.is_empty()).then(|| {
        let rest = json!({"metadata": {"annotations": {KEYS: keys.join(",")}}});
        manifest::object(Kind::Secret, &shape.secret, names::labels(&file.name), rest)
    });
    let mut workload = shape.workload();
    workload.body["metadata"]["annotations"][Kubernetes::SETTINGS] =
        settings(file).to_string().into();
    let objects = (secret.into_iter().chain(shape.config_map()).chain(shape.claims()))
        .chain([workload])
        .chain(manifest::service(release))
        .chain(manifest::ingress(release))
        .chain(shape.disruption_budget());
    let namespace = file.kubernetes.as_ref().and_then(|it| it.namespace.as_deref());
    rendered.objects.extend(objects.map(|mut object| {
        namespace.into_iter().for_each(|it| object.body["metadata"]["namespace"] = it.into());
        object.body
    }));

    let mut warn = |text: String| rendered.warnings.push(format!("{}: {text}", file.name));
    if !keys.is_empty() {
        warn(format!("give the Secret {} the value(s) of {}", shape.secret, keys.join(", ")));
    }
    for secret in
        manifest::registry_secret(release).into_iter().chain(manifest::tls_secret(release))
    {
        warn(format!("create the Secret {}, of the type {}", secret.name(), secret.body["type"]));
    }
    for (name, key) in aliases::mentioned(file, &release.template) {
        let member = name.split('.').nth(1).unwrap_or_default();
        let there =
            format!("{}.{member}", file.name.group).parse().map(|it| names::of_service(&it));
        warn(format!(
            "{key} holds `{name}`, which only a deploy makes work; in the cluster's DNS it is `{}`",
            there.unwrap_or_default()
        ));
    }
    if file.strategy.steps.all().next().is_some() {
        warn("its steps are not among the manifests, since only a deploy runs them".to_owned());
    }
    for mount in release.mounts() {
        match &mount.source {
            MountSource::Path(path) if mount.read_only => {
                warn(format!("a node that lacks {path} makes an empty folder of it"));
            }
            MountSource::External(name) if name.starts_with(&format!("{}.", file.name.group)) => {
                warn(format!(
                    "if cutover has made the claim {name}, its files are in `data` there"
                ));
            }
            _ => {}
        }
    }
    if file.origin != ArtifactSource::Host {
        warn("its image is neither built nor pushed".to_owned());
    }
}

fn time(duration: Duration) -> Value {
    match duration {
        HealthSpec::NEVER => "never".into(),
        _ => format!("{}ms", duration.as_millis()).replace("000ms", "s").into(),
    }
}

/// What the workload has no field for, by the keys of the file, so that an import loses nothing.
fn settings(file: &Service) -> Value {
    let (template, policy, health) = (&file.template, &file.policy, &file.template.app.health);
    let mut all = serde_json::Map::new();
    let mut set = |is_set: bool, key: &str, value: Value| {
        all.extend(is_set.then(|| (key.to_owned(), value)));
    };
    let (keeps_running, is_service) =
        (!matches!(template.kind, WorkloadKind::Scheduled(_)), !file.name.is_accessory());
    set(keeps_running, "healthcheck.timeout", time(health.timeout));
    set(keeps_running, "healthcheck.restart_after", time(health.restart_after));
    set(true, "stop.timeout", time(template.stop.timeout));
    template.proxy.iter().for_each(|it| set(true, "proxy.drain_timeout", time(it.drain_timeout)));
    set(is_service, "rollout.keep", file.keep.into());
    set(is_service && keeps_running, "rollout.min_ready", time(template.min_ready));
    policy.verify.iter().for_each(|it| set(true, "rollout.verify.for", time(it.duration)));
    let has_budgets = file.placement == cutover_spec::Placement::Daemon
        && template.fixed_port().is_none()
        && !policy.recreates;
    set(policy.recreates, "rollout.recreate", true.into());
    set(has_budgets, "rollout.max_surge", policy.max_surge.to_string().into());
    set(has_budgets, "rollout.max_unavailable", policy.max_unavailable.to_string().into());
    set(template.kind == WorkloadKind::Singleton, "singleton", true.into());
    set(template.has_bare_name, "bare_name", true.into());
    set(!file.exposed.is_empty(), "expose", json!(file.exposed));
    file.backup
        .iter()
        .for_each(|it| set(true, "backup", json!({"dump": it.dump, "restore": it.restore})));
    set(!file.membership.needs.is_empty(), "needs", json!(file.membership.needs));
    for (hook, steps) in &file.strategy.steps.0 {
        let steps = steps.iter().filter_map(|step| {
            let StepAction::Exec(words) = &step.action else { return None };
            Some(json!({
                "name": step.name, "exec": words, "timeout": time(step.timeout), "retries": step.retries,
                "delay": time(step.delay), "when": if step.needs_change { "changed" } else { "always" },
            }))
        });
        set(true, &format!("steps.{hook}"), steps.collect());
    }
    // Both go by the names of containers.
    let parts = Release::of(file, template.clone(), None).parts();
    let lenient = parts.iter().filter(|it| it.template.app.health.probes.allows_redirect);
    let lenient: Vec<_> = lenient.map(|it| &it.name).collect();
    set(!lenient.is_empty(), "allow_redirect", json!(lenient));
    let mounts =
        parts.iter().flat_map(|part| part.template.app.mounts.iter().map(move |it| (part, it)));
    let exports = mounts.filter_map(|(part, mount)| match (&mount.source, &mount.driver) {
        (MountSource::Volume(name), Some(driver)) => Some((
            format!("{}:{}", part.name, mount.target),
            json!({"name": name, "options": driver.options}),
        )),
        _ => None,
    });
    let exports: serde_json::Map<_, _> = exports.collect();
    set(!exports.is_empty(), "nfs", exports.into());
    all.into()
}
