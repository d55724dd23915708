//! Internal names. To a cluster's DNS, `shop.db` is the Service `shop` of the namespace `db`. So each pod
//! of a group gets the addresses of the members' Services in its /etc/hosts.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, ReplicaSpec, Service};
use serde_json::{Value, json};

use crate::api::{Api, Kind};
use crate::workload::Workload;
use crate::{manifest, names};

/// The address of each name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Aliases(BTreeMap<String, String>);

impl Aliases {
    pub async fn of_group(api: &Api, group: &Group) -> Result<Self, Failure> {
        let mut aliases = BTreeMap::new();
        if !group.is_named() {
            return Ok(Self(aliases));
        }
        for service in api.list(Kind::Service, &format!("{}={group}", names::GROUP)).await? {
            let Some(address) = service["spec"]["clusterIP"].as_str() else { continue };
            let known_as = service["metadata"]["annotations"][manifest::NAMES].as_str();
            // Kubernetes takes no name with an underscore.
            for name in
                known_as.into_iter().flat_map(|it| it.split(',')).filter(|it| !it.contains('_'))
            {
                aliases.entry(name.to_lowercase()).or_insert(address.to_owned());
            }
        }
        Ok(Self(aliases))
    }

    /// Those that its pods have.
    pub fn of_workload(workload: &Workload) -> Self {
        let entries = workload.pod()["spec"]["hostAliases"].as_array().into_iter().flatten();
        let pairs = entries.flat_map(|entry| {
            let names = entry["hostnames"].as_array().into_iter().flatten();
            names.filter_map(|name| {
                Some((name.as_str()?.to_owned(), entry["ip"].as_str()?.to_owned()))
            })
        });
        Self(pairs.collect())
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.get(&name.to_lowercase())
    }

    /// A warning for each name that a file uses, and that is not among these.
    pub fn lacking(&self, file: &Service, template: &ReplicaSpec) -> Vec<Failure> {
        let lacking =
            mentioned(file, template).into_iter().filter(|(name, _)| self.get(name).is_none());
        let warning = |(name, key)| {
            Failure::new(Code::Degraded, format!("{key} holds `{name}`, which leads nowhere in these pods"))
                .hint("install that member, with a known port and no `_` in its name, and deploy this one again")
        };
        lacking.map(warning).collect()
    }

    pub fn to_json(&self) -> Value {
        let mut by_address = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|(name, address)| by_address.entry(address).or_default().push(name));
        by_address.into_iter().map(|(ip, names)| json!({"ip": ip, "hostnames": names})).collect()
    }
}

/// The internal names of its group that a service's settings hold, each with the key that does.
pub fn mentioned(file: &Service, template: &ReplicaSpec) -> BTreeSet<(String, String)> {
    let group = file.name.group.as_declared(template.environment.as_ref());
    let mut texts: Vec<_> =
        template.secrets.iter().map(|(key, it)| (key.clone(), it.expose())).collect();
    for it in template.containers() {
        texts.extend(it.vars.iter().map(|(key, value)| (key.clone(), &**value)));
        texts.extend(
            it.command.iter().chain(&it.entrypoint).map(|word| ("command".into(), &**word)),
        );
        let files = it.ephemeral_mounts.iter().flat_map(|mount| mount.files());
        texts.extend(
            files.map(|(path, content)| (path.clone(), template.content_at(&path, content))),
        );
    }
    let is_apart = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    let names = file.membership.declared.iter().map(|member| format!("{group}.{member}"));
    let found = names.flat_map(|name| {
        let holders =
            texts.iter().filter(|(_, text)| text.split(is_apart).any(|word| word == name));
        holders.map(|(key, _)| (name.clone(), key.clone())).collect::<Vec<_>>()
    });
    found.collect()
}
