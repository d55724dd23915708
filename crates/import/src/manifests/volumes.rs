//! What a container mounts.

use std::collections::BTreeMap;

use cutover_spec::ReplicaSpec;

use super::container::{Part, size_in_words, thousandths};
use super::env::{Env, Found};
use super::read_keys;
use super::workload::Workload;
use super::{Context, objects, peek};
use crate::source::{Node, Place};
use crate::target::{Document, Spot, Yaml};
use cutover_spec::ContainerOptions;

/// A mount, with the item of `volumes` that it becomes.
struct Mount<'a> {
    part: &'a Part<'a>,
    place: &'a Place,
    target: &'a str,
    /// Its `subPath`.
    inside: Option<(&'a str, &'a Place)>,
    spot: Spot,
}

/// Whether a mode, in octal or as a cluster prints it, keeps other users from reading.
fn is_private(mode: &str) -> bool {
    let octal = mode.strip_prefix("0o").or(mode.strip_prefix('0'));
    octal
        .map_or(mode.parse().ok(), |it| u32::from_str_radix(it, 8).ok())
        .is_some_and(|it| it & 0o004 == 0)
}

/// Whether a mount does what `shm_size` does: it gives one container a `/dev/shm` of some size.
fn is_shared_memory(mount: &Mount, volume: &Node, mounts: &[&Node]) -> bool {
    let users = mounts.iter().filter(|other| peek(other, "name") == peek(volume, "name"));
    mount.target == ContainerOptions::SHM_PATH
        && peek(volume, "emptyDir.medium") == Some("Memory")
        && peek(volume, "emptyDir.sizeLimit").is_some()
        && users.count() == 1
}

impl Context<'_> {
    /// Gives the names of those that became `env.secret_files`.
    pub fn volumes(&self, part: &Part, env: &Env, document: &mut Document) -> Vec<String> {
        let (workload, mut secret_files) = (part.workload, Vec::new());
        let volumes = workload.pod.items_of("volumes");
        let templates = workload.object.at("spec.volumeClaimTemplates").inspect(|it| it.skip());
        let mounts: Vec<_> =
            workload.containers().iter().flat_map(|it| it.items_of("volumeMounts")).collect();
        let is_mounted =
            |volume: &Node| mounts.iter().any(|it| peek(it, "name") == peek(volume, "name"));
        volumes.iter().filter(|it| !is_mounted(it)).for_each(|it| it.skip());
        for (at, node) in part.node.items_of("volumeMounts").into_iter().enumerate() {
            let [name, target] =
                ["name", "mountPath"].map(|key| node.word(key).map_or("", |it| it.0));
            let inside = node.word("subPath").filter(|it| !it.0.is_empty());
            let mount = Mount {
                part,
                place: &node.place,
                target,
                inside,
                spot: part.spot.at("volumes").item(at),
            };
            let is_read_only = node.is_true("readOnly");
            let volume = volumes.iter().find(|it| it.word("name").is_some_and(|it| it.0 == name));
            let is_claimed =
                templates.iter().flat_map(|it| it.items()).any(|it| objects::name(it) == name);
            let claim = volume.and_then(|volume| volume.get("persistentVolumeClaim"));
            let is_read_only = is_read_only | claim.is_some_and(|claim| claim.is_true("readOnly"));
            let source = match volume {
                _ if is_claimed => Some(("name", format!("{}-{name}", workload.service_name()))),
                Some(volume) if is_shared_memory(&mount, volume, &mounts) => {
                    read_keys(volume, &["emptyDir.medium"]);
                    let size = volume.word("emptyDir.sizeLimit");
                    if let Some((size, place)) = size {
                        let spot = part.spot.at("container").at("shm_size");
                        let bytes = thousandths(size).map(|amount| amount.div_ceil(1000));
                        document.put(spot, bytes.map_or(size.to_owned(), size_in_words), place);
                    }
                    None
                }
                // The cluster's login, which it gives to every pod.
                Some(volume) if name.starts_with("kube-api-access-") => {
                    volume.skip();
                    None
                }
                Some(volume) => match self.files(part, volume) {
                    Some(files) => {
                        secret_files.extend(self.mount_files(&mount, files, env, document));
                        None
                    }
                    None => self.source(&mount, name, volume, document),
                },
                None => {
                    self.notes.left_out(
                        &node.place,
                        "the pod has no volume of that name; add it to `volumes`",
                    );
                    None
                }
            };
            if let Some((key, value)) = source {
                document.put(mount.spot.at(key), value, mount.place);
                document.put(mount.spot.at("path"), target, mount.place);
                if is_read_only {
                    document.put(mount.spot.at("read_only"), Yaml::bare(true), mount.place);
                }
            }
            if is_claimed {
                self.check_whole(&mount);
            }
        }
        secret_files
    }

    /// Workloads that mount different folders of one claim would all get its root.
    pub fn check_claims(&self, workloads: &[Workload]) {
        let mut folders = BTreeMap::new();
        for workload in workloads {
            let volumes = workload.pod.items_of("volumes");
            for mount in
                workload.containers().into_iter().flat_map(|it| it.items_of("volumeMounts"))
            {
                let volume = volumes.iter().find(|it| peek(it, "name") == peek(mount, "name"));
                let Some(claim) = volume.and_then(|it| peek(it, "persistentVolumeClaim.claimName"))
                else {
                    continue;
                };
                if *folders.entry(claim).or_insert(peek(mount, "subPath")) != peek(mount, "subPath")
                {
                    self.notes.left_out(
                        &mount.place,
                        "a volume is mounted whole; give each folder a claim of its own",
                    );
                }
            }
        }
    }

    /// A new volume that one mount has to itself may as well be that folder.
    fn check_whole(&self, Mount { part, inside, .. }: &Mount) {
        let mounts =
            part.workload.containers().into_iter().flat_map(|it| it.items_of("volumeMounts"));
        let mounts: Vec<_> = mounts.map(|it| (peek(it, "name"), peek(it, "subPath"))).collect();
        let Some((folder, place)) = inside else { return };
        let names: Vec<_> =
            mounts.iter().filter(|it| it.1 == Some(folder)).map(|it| it.0).collect();
        if mounts.iter().any(|(name, other)| names.contains(name) && *other != Some(folder)) {
            self.notes
                .left_out(place, "a volume is mounted whole; give each folder a volume of its own");
        }
    }

    /// The key that names what is mounted, with its value.
    fn source(
        &self,
        mount: &Mount,
        name: &str,
        volume: &Node,
        document: &mut Document,
    ) -> Option<(&'static str, String)> {
        let Mount { part, place, spot, .. } = mount;
        let below = |path: &str| {
            mount
                .inside
                .map_or(path.to_owned(), |(it, _)| format!("{}/{it}", path.trim_end_matches('/')))
        };
        if let Some((path, _)) = volume.word("hostPath.path") {
            return Some(("name", below(path)));
        }
        if let Some(export) = volume.get("nfs") {
            let [server, path] =
                ["server", "path"].map(|key| export.word(key).map_or("", |it| it.0));
            let as_filed =
                part.settings.map(|it| &it.get("nfs")[format!("{}:{}", part.name(), mount.target)]);
            let access = if export.is_true("readOnly") { ",ro" } else { "" };
            let options = serde_json::json!({"type": "nfs", "o": format!("addr={server}{access}"), "device": format!(":{}", below(path))});
            let filed = as_filed
                .map(|it| &it["options"])
                .filter(|it| it["type"] == "nfs" || it["type"] == "nfs4");
            for (key, value) in filed.unwrap_or(&options).as_object().into_iter().flatten() {
                document.put(
                    spot.at("options").named(key),
                    value.as_str().unwrap_or_default(),
                    place,
                );
            }
            let own = format!("{}-{name}", part.workload.service_name());
            return Some((
                "name",
                as_filed.and_then(|it| it["name"].as_str()).map_or(own, str::to_owned),
            ));
        }
        if let Some((claim, _)) = volume.word("persistentVolumeClaim.claimName") {
            let Some(object) =
                self.objects.find("PersistentVolumeClaim", claim, part.workload.object)
            else {
                if let Some((_, at)) = mount.inside {
                    self.notes.left_out(at, "a volume is mounted whole; remove it");
                }
                self.notes.to_check(&volume.place, "its claim is not here, so the host must have a volume of that name; create it there");
                document.put(spot.at("external"), Yaml::bare(true), place);
                return Some(("name", claim.to_owned()));
            };
            object.get("spec").into_iter().for_each(Node::skip);
            let origins = ["spec.volumeName", "spec.dataSource", "spec.dataSourceRef"];
            if let Some(origin) = origins.iter().find_map(|keys| object.at(keys)) {
                let message = "this claim has data, and a host's volume would start empty; copy it into a \
                               volume of the host with the claim's name, and take the claim out of the manifests";
                self.notes.left_out(&origin.place, message);
            }
            self.notes.to_check(&object.place, "it becomes a volume of the host, with no limit on its size; copy the cluster's data yourself");
            let annotations = object.peek("metadata").and_then(|it| it.peek("annotations"));
            let own = annotations.and_then(|it| it.peek("cutover.volume")?.literal());
            return Some(("name", own.unwrap_or(claim).to_owned()));
        }
        // With no source at all, a volume is an empty folder.
        let is_scratch =
            volume.get("emptyDir").inspect(|it| _ = it.get("")).is_some() || volume.count() <= 3;
        is_scratch.then(|| {
            self.check_whole(mount);
            ("scratch", name.to_owned())
        })
    }

    /// By their paths in the volume, where it is one of ConfigMaps and Secrets.
    fn files(&self, part: &Part, volume: &Node) -> Option<Vec<(String, Found)>> {
        let projected = volume.get("projected");
        let holders = projected.map_or(vec![volume], |it| it.items_of("sources"));
        let sources = holders.iter().flat_map(|holder| {
            [("configMap", "ConfigMap"), ("secret", "Secret")]
                .into_iter()
                .filter_map(|(key, kind)| Some((holder.get(key)?, kind)))
        });
        let sources: Vec<_> = sources.collect();
        let items = sources.iter().flat_map(|(it, _)| it.items_of("items"));
        let modes =
            sources.iter().map(|it| it.0).chain(projected).filter_map(|it| it.word("defaultMode"));
        for (_, place) in
            modes.chain(items.filter_map(|it| it.word("mode"))).filter(|it| is_private(it.0))
        {
            self.notes.left_out(place, "every user of the container may read such a file; remove it, if the app allows that");
        }
        let files = sources.iter().flat_map(|(source, kind)| {
            let items = source.items_of("items");
            let items: Vec<_> = items
                .iter()
                .map(|it| ["key", "path"].map(|key| it.word(key).map_or("", |it| it.0)))
                .collect();
            let keys: Vec<_> = items.iter().map(|[key, _]| *key).collect();
            let values =
                self.values(part, kind, source, Some(&keys[..]).filter(|it| !it.is_empty()));
            let named = items.iter().filter_map(|[key, path]| {
                Some((path.to_string(), values.iter().find(|it| it.0 == *key)?.1.clone()))
            });
            if items.is_empty() { values.clone() } else { named.collect() }
        });
        (projected.is_some() || !sources.is_empty()).then(|| files.collect())
    }

    /// Gives their names where they are `env.secret_files`.
    fn mount_files(
        &self,
        mount: &Mount,
        files: Vec<(String, Found)>,
        env: &Env,
        document: &mut Document,
    ) -> Vec<String> {
        let Mount { part, place, target, spot, .. } = mount;
        let has_variable = |(name, found): &(String, Found)| {
            let path = env.0.get(&format!("{name}_FILE")).map(|it| &it.0);
            !matches!(found, Found::Plain(_))
                && matches!(path, Some(Found::Plain(it)) if *it == format!("{target}/{name}"))
        };
        let mut put = |spot: Spot, name: &str, found: &Found| {
            document.put(
                spot,
                found.yaml(name.rsplit('/').next().unwrap_or(name), str::to_owned),
                place,
            );
        };
        let is_at_home =
            part.is_own && *target == ReplicaSpec::SECRETS_FOLDER && mount.inside.is_none();
        if is_at_home && !files.is_empty() && files.iter().all(has_variable) {
            files.iter().for_each(|(name, found)| {
                put(part.spot.at("env.secret_files").named(name), name, found)
            });
            return files.into_iter().map(|(name, _)| name).collect();
        }
        let folder = mount.inside.map(|(it, _)| format!("{it}/")).unwrap_or_default();
        let below: Vec<_> =
            files.iter().filter_map(|(name, it)| Some((name.strip_prefix(&folder)?, it))).collect();
        put(spot.at("path"), "", &Found::Plain(target.to_string()));
        match (
            files.iter().find(|(name, _)| mount.inside.is_some_and(|it| it.0 == name)),
            &below[..],
        ) {
            (Some((_, found)), _) => put(spot.at("content"), target, found),
            (None, []) => document.put(spot.at("files"), Yaml::Map(Vec::new()), place),
            (None, _) => below
                .iter()
                .for_each(|(name, found)| put(spot.at("files").named(name), name, found)),
        }
        Vec::new()
    }
}
