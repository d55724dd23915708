//! Foresees a takeover from what the engine's command prints, since such a host has no agent yet.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cutover_protocol::{Code, Failure};
use cutover_spec::{ContainerSpec, Engine, Host, Mount, MountSource, ReplicaSpec, ServiceName};
use serde::Serialize;

use super::foreign_data::{PROJECT, compose_container, mounted_source};
use super::labels;
use super::raw_api::Inspected;
use crate::foreign::has_source;
use crate::{ComposeContainer, compose_services, is_anonymous};

type Member<'a> = (&'a ServiceName, &'a ReplicaSpec);

#[derive(Debug, Default, Serialize)]
pub struct TakeoverPlan {
    /// Without any, only the deploy finds the project's folders.
    pub has_containers: bool,
    /// The containers of Compose that run, and are replaced.
    pub stops: Vec<String>,
    pub keeps: Vec<KeptMount>,
    /// What would make the deploy fail before it stops anything.
    pub obstacles: Vec<Failure>,
}

#[derive(Debug, Serialize)]
pub struct KeptMount {
    pub member: ServiceName,
    /// A volume, or a folder of the host.
    pub source: String,
    pub path: String,
}

impl TakeoverPlan {
    /// Prints the input of [`Self::new`], and changes nothing.
    pub fn script(engine: Option<Engine>) -> String {
        let programs = engine.map_or("docker podman", Engine::program);
        format!(
            r#"PATH=$PATH:/usr/local/bin
exec 2>/dev/null
for engine in {programs}; do command -v "$engine" >/dev/null && break; done
volumes=$("$engine" volume ls -q) || exit 1
ids=$("$engine" ps -aq --filter label={PROJECT}) || exit 1
for volume in $volumes; do echo "volume $volume"; done
if [ -n "$ids" ]; then "$engine" inspect $ids; else echo '[]'; fi"#
        )
    }

    /// `lines` hold the containers' variables, so none of them is ever shown.
    pub fn new(
        members: &[Member],
        host: &Host,
        lines: &[String],
        allows_empty: bool,
    ) -> Result<Self, Failure> {
        let (volumes, mut containers) = read(lines)?;
        containers.retain(|container| members.iter().any(|(name, _)| container.is_in(&name.group)));
        let mut plan = Self { has_containers: !containers.is_empty(), ..Self::default() };
        for old in containers.iter().filter(|container| container.is_running) {
            if members.iter().any(|(name, template)| old.is_replaced_by(name, template, host)) {
                plan.stops.push(old.name.clone());
            } else {
                plan.obstacles.push(old.not_replaced());
            }
        }
        let found = found_data(members, &containers, &volumes)?;
        for &(member, template) in members {
            for (name, of_file) in compose_services(member, template) {
                let old = containers.iter().find(|container| container.is_of(&name));
                let theirs = old.map(|old| old.mounts.as_slice()).unwrap_or_default();
                let own = adopted(of_file, &found, if name == *member { theirs } else { &[] });
                for mount in own.mounts.iter().filter(|mount| !mount.is_temporary()) {
                    if !of_file.mounts.contains(mount)
                        || theirs.iter().any(|it| has_source(mount, it))
                    {
                        let (source, path) = (mount.source.name().to_owned(), mount.target.clone());
                        plan.keeps.push(KeptMount { member: member.clone(), source, path });
                    }
                }
                if let Some(old) = old.filter(|_| !allows_empty) {
                    plan.obstacles.extend(old.check_data_is_kept(member, &own).err());
                }
            }
        }
        Ok(plan)
    }
}

/// All volumes of the host, and the containers of all its Compose projects.
fn read(lines: &[String]) -> Result<(BTreeSet<&str>, Vec<ComposeContainer>), Failure> {
    let (mut volumes, mut json) = (BTreeSet::new(), String::new());
    for line in lines {
        match line.strip_prefix("volume ") {
            Some(name) => _ = volumes.insert(name),
            None => json.push_str(line),
        }
    }
    let unreadable = "the engine's description of Compose's containers cannot be read";
    let mut all: Vec<Inspected> =
        serde_json::from_str(&json).map_err(|_| Failure::new(Code::Engine, unreadable))?;
    // An image that Compose has built passes its labels on to our containers.
    all.retain(|own| own.config.labels.as_ref().is_some_and(|all| !all.contains_key(labels::KIND)));
    let mut containers: Vec<_> = all.into_iter().filter_map(compose_container).collect();
    containers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((volumes, containers))
}

/// What Compose has in place of the group's volumes that do not exist, by their bare names.
fn found_data(
    members: &[Member],
    containers: &[ComposeContainer],
    volumes: &BTreeSet<&str>,
) -> Result<BTreeMap<String, MountSource>, Failure> {
    let mut found = BTreeMap::new();
    for (name, own) in members.iter().flat_map(|(name, template)| compose_services(name, template))
    {
        for mount in own.mounts.iter().filter(|mount| mount.driver.is_none()) {
            let MountSource::Volume(bare) = &mount.source else { continue };
            if volumes.contains(mount.source.on_host(&name.group).as_str()) {
                continue;
            }
            let declared = format!("{}_{bare}", name.group);
            if let Some(source) = mounted_source(containers, &name, mount)? {
                found.insert(bare.clone(), source);
            } else if volumes.contains(declared.as_str()) {
                found.entry(bare.clone()).or_insert(MountSource::External(declared));
            }
        }
    }
    Ok(found)
}

/// The container as it would run: on the data that was found, and on the anonymous volumes of `old`.
fn adopted(
    of_file: &ContainerSpec,
    found: &BTreeMap<String, MountSource>,
    old: &[Mount],
) -> ContainerSpec {
    let mut own = of_file.clone();
    for mount in &mut own.mounts {
        if let MountSource::Volume(bare) = &mount.source
            && let Some(source) = found.get(bare)
        {
            mount.source = source.clone();
        }
    }
    let is_covered =
        |mount: &Mount| of_file.targets().any(|at| Path::new(at) == Path::new(&mount.target));
    own.mounts
        .extend(old.iter().filter(|mount| is_anonymous(mount) && !is_covered(mount)).cloned());
    own
}

#[cfg(test)]
mod tests {
    use cutover_spec::{NamedContainer, Pull};
    use serde_json::{Value, json};

    use super::*;

    fn container(project: &str, service: &str, folder: &str) -> Value {
        json!({
            "Name": format!("/{project}-{service}-1"),
            "Config": {"Labels": {PROJECT: project, "com.docker.compose.service": service}},
            "State": {"Running": true},
            "Mounts": [{"Source": folder, "Destination": "/data", "RW": true}],
        })
    }

    fn with_volume(name: &str, path: &str) -> ContainerSpec {
        let mounts = vec![Mount::new(MountSource::Volume(name.into()), path)];
        ContainerSpec { mounts, ..ContainerSpec::default() }
    }

    /// `blog.web` has a sidecar, which mounts a volume of its own at this path.
    fn plan(path: &str, containers: Value) -> TakeoverPlan {
        let mut template = ReplicaSpec::new(with_volume("pages", "/data"));
        template.sidecars.push(NamedContainer {
            name: "node-metrics".into(),
            pull: Pull::Never,
            is_essential: false,
            spec: with_volume("series", path),
        });
        let name: ServiceName = "blog.web.web".parse().unwrap();
        let lines = ["volume other".to_owned(), containers.to_string()];
        TakeoverPlan::new(&[(&name, &template)], &Host::Local, &lines, false).unwrap()
    }

    #[test]
    fn a_sidecar_replaces_its_own_container_and_keeps_its_own_data() {
        let web = container("blog", "web", "/srv/pages");
        let metrics = container("blog", "node_metrics", "/srv/series");
        let all = json!([web, metrics, container("shop", "web", "/srv/shop")]);
        let kept = plan("/data", all.clone());
        assert_eq!(kept.stops, ["blog-node_metrics-1", "blog-web-1"]);
        let sources = kept.keeps.iter().map(|mount| mount.source.as_str());
        assert_eq!(Vec::from_iter(sources), ["/srv/pages", "/srv/series"]);
        assert!(kept.obstacles.is_empty());

        let left = plan("/elsewhere", all);
        assert!(
            left.obstacles[0].message.starts_with("blog-node_metrics-1 has /srv/series at /data")
        );
        let other = plan("/data", json!([container("blog", "mailer", "/srv/mail")]));
        assert!(other.obstacles[0].message.starts_with("Compose also runs blog-mailer-1"));
    }
}
