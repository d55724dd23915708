//! The pods of a release: its replicas, and its one-off copies.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cutover_protocol::cargo::{Proof, RegistryLogin};
use cutover_spec::Labels;
use serde_json::{Value, json};

use super::container::{image, literals};
use super::volumes::Volumes;
use super::{Shape, object, seconds};
use crate::api::{Kind, Object};
use crate::names;
use crate::release::{Part, Release};

fn registry_name(release: &Release) -> String {
    format!("{}.registry", names::of_service(&release.service))
}

/// The login of the file's `registry`.
pub fn registry_secret(release: &Release) -> Option<Object> {
    let RegistryLogin { server, proof } = release.settings.login.as_ref()?;
    let login = match proof {
        Proof::Password { username, password } => {
            json!({"username": username, "password": password})
        }
        Proof::IdentityToken(token) => json!({"identitytoken": token}),
    };
    let config = json!({"auths": {RegistryLogin::address(server): login}}).to_string();
    let rest = json!({
        "type": "kubernetes.io/dockerconfigjson",
        "data": {".dockerconfigjson": BASE64_STANDARD.encode(config)},
    });
    Some(object(Kind::Secret, &registry_name(release), names::labels(&release.service), rest))
}

/// A command that prints a container's mounts. An image may well lack it.
pub const SHOW_MOUNTS: [&str; 2] = ["cat", "/proc/self/mountinfo"];

/// A pod that starts only where the node has this path, with this type.
pub fn path_trial(release: &Release, path: &str, kind: &str) -> Vec<Object> {
    let mut objects = image_trial(release, &release.parts()[..1]);
    if let Some(pod) = objects.last_mut() {
        let spec = &mut pod.body["spec"];
        spec["volumes"] = json!([{"name": "tried", "hostPath": {"path": path, "type": kind}}]);
        spec["containers"][0]["volumeMounts"] =
            json!([{"name": "tried", "mountPath": "/cutover-tried", "readOnly": true}]);
    }
    objects
}

/// A pod that gets the images of these containers and prints their mounts, after the Secret that it
/// needs. That is its own, since a wrong password must not reach the revision that runs.
pub fn image_trial(release: &Release, parts: &[Part]) -> Vec<Object> {
    let name = format!("{}.pull", names::of_service(&release.service));
    let mut secret = registry_secret(release);
    secret.iter_mut().for_each(|it| it.body["metadata"]["name"] = json!(name));
    let container = |part: &Part| {
        let mut container = image(release, part);
        container["command"] = json!(SHOW_MOUNTS);
        container["resources"] = json!({"limits": {"cpu": "100m", "memory": "32Mi"}});
        container
    };
    let mut spec = release.bare_pod();
    spec["containers"] = parts.iter().map(container).collect();
    spec["imagePullSecrets"] = json!(secret.as_ref().map(|_| [json!({"name": name})]));
    (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) = ("Never".into(), 0.into());
    let labels = names::with(names::labels(&release.service), names::KIND, names::JOB);
    secret.into_iter().chain([object(Kind::Pod, &name, labels, json!({"spec": spec}))]).collect()
}

impl Release {
    /// How long a pod goes on after it is told to stop. Kubernetes does not know when its last request
    /// has ended, and the app may die at once on its signal, so it gets all the time that they may take.
    fn lingering(&self) -> Option<Duration> {
        let proxy = self.template.proxy.as_ref()?;
        Some(self.settings.options.endpoint_delay + proxy.drain_timeout).filter(|it| !it.is_zero())
    }

    /// The longest that a pod takes to go.
    pub fn grace(&self) -> Duration {
        Duration::from_secs(
            self.lingering().map_or(0, seconds) + seconds(self.template.stop.timeout),
        )
    }

    /// As on a host, a pod gets no login to the cluster, and no variables of other services.
    fn bare_pod(&self) -> Value {
        let login = self.settings.login.as_ref();
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": login.map(|_| [json!({"name": registry_name(self)})]),
        })
    }
}

impl Shape<'_> {
    fn pod(&self, labels: Labels, own: Value, others: Vec<Value>, volumes: Volumes) -> Value {
        let mut spec = self.release.bare_pod();
        spec["containers"] = json!([own]);
        spec["initContainers"] = others.into();
        spec["volumes"] = volumes.list().into();
        // A new claim belongs to root. This has the kubelet give it to a group that the pod is in.
        spec["securityContext"] = json!(
            self.group_of_claims()
                .map(|group| json!({"fsGroup": group, "fsGroupChangePolicy": "OnRootMismatch"}))
        );
        spec["hostAliases"] = self.aliases.to_json();
        spec["terminationGracePeriodSeconds"] = self.release.grace().as_secs().into();
        json!({"metadata": {"labels": names::with(labels, names::REVISION, self.revision)}, "spec": spec})
    }

    pub(super) fn replica(&self) -> Value {
        let (release, mut volumes) = (self.release, Volumes::default());
        let init = release.template.init.len();
        let containers = release.parts().into_iter().enumerate().map(|(at, part)| {
            let container = self.container(&part, &mut volumes);
            if (1..=init).contains(&at) {
                return container;
            }
            let mut container = self.watched(container, &part.template, at == 0);
            // Such a one starts before the others, and is stopped after them.
            container["restartPolicy"] = json!((at > 0).then_some("Always"));
            container
        });
        let mut others: Vec<_> = containers.collect();
        let mut own = others.remove(0);
        own["lifecycle"] = json!(
            release.lingering().map(|it| json!({"preStop": {"sleep": {"seconds": seconds(it)}}}))
        );
        let mut labels = release.template.labels.clone();
        labels.extend(names::replica_labels(&release.service));
        self.pod(labels, own, others, volumes)
    }

    /// The `spec` of a Job that runs the replica's own container once, with its own command or another.
    pub fn job(&self, command: Option<&[String]>, vars: &[(String, String)]) -> Value {
        let (mut part, mut volumes) = (self.release.parts().remove(0), Volumes::default());
        part.template.app.vars.extend(vars.iter().cloned());
        let mut own = self.container(&part, &mut volumes);
        command.into_iter().for_each(|words| own["args"] = literals(words).into());
        // Another's Service may select a step by the user's labels.
        let mut labels = if command.is_none() { part.template.labels } else { Labels::new() };
        labels.extend(names::with(names::labels(&self.release.service), names::KIND, names::JOB));
        let mut pod = self.pod(labels, own, Vec::new(), volumes);
        pod["spec"]["restartPolicy"] = "Never".into();
        json!({"backoffLimit": 0, "template": pod})
    }
}
