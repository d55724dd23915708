//! Gives each pod of a group the addresses of the members' Services in its /etc/hosts. The cluster's DNS
//! cannot do that: to it, `shop.db` is the Service `shop` of the namespace `db`.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::{Code, Failure};
use cutover_spec::{Group, ReplicaSpec, Service};
use serde_json::{Value, json};

use crate::api::Api;
use crate::resources::Workload;
use crate::{names, resources};

/// The address of each name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HostAliases(BTreeMap<String, String>);

impl HostAliases {
    pub async fn of_group(api: &Api, group: &Group) -> Result<Self, Failure> {
        let mut aliases = BTreeMap::new();
        if !group.is_named() {
            return Ok(Self(aliases));
        }
        for service in resources::Service::list(api, &names::group_selector(group)).await? {
            let Some(address) = &service.spec.cluster_ip else { continue };
            let Some(known_as) = service.annotation(names::NAMES) else { continue };
            // Kubernetes takes no name with an underscore.
            for name in known_as.split(',').filter(|name| !name.contains('_')) {
                aliases.entry(name.to_lowercase()).or_insert(address.to_owned());
            }
        }
        Ok(Self(aliases))
    }

    /// The aliases that a workload's pods have.
    pub fn of_workload(workload: &Workload) -> Self {
        let pairs = workload.pod().host_aliases.iter().flat_map(|alias| {
            alias.hostnames.iter().flatten().map(|name| (name.clone(), alias.ip.clone()))
        });
        Self(pairs.collect())
    }

    pub fn get(&self, name: &str) -> Option<&String> {
        self.0.get(&name.to_lowercase())
    }

    /// A warning for each name that a file uses, and that is not among these.
    pub fn missing(&self, file: &Service, template: &ReplicaSpec) -> Vec<Failure> {
        let missing =
            mentioned(file, template).into_iter().filter(|(name, _)| self.get(name).is_none());
        let warning = |(name, key)| {
            Failure::new(Code::Degraded, format!("{key} holds `{name}`, which leads nowhere in these pods"))
                .hint("install that member, with a known port and no `_` in its name, and deploy this one again")
        };
        missing.map(warning).collect()
    }

    pub fn to_json(&self) -> Value {
        let mut by_address = BTreeMap::<_, Vec<_>>::new();
        for (name, address) in &self.0 {
            by_address.entry(address).or_default().push(name);
        }
        by_address.into_iter().map(|(ip, names)| json!({"ip": ip, "hostnames": names})).collect()
    }
}

/// The internal names of its group that a service's settings hold, each with the key that does.
pub fn mentioned(file: &Service, template: &ReplicaSpec) -> BTreeSet<(String, String)> {
    let group = file.name.group.as_declared(template.environment.as_ref());
    let mut texts: Vec<_> =
        template.secrets.iter().map(|(key, value)| (key.clone(), value.expose())).collect();
    for container in template.containers() {
        texts.extend(container.vars.iter().map(|(key, value)| (key.clone(), &**value)));
        texts.extend(
            container
                .command
                .iter()
                .chain(&container.entrypoint)
                .map(|word| ("command".into(), &**word)),
        );
        let files = container.ephemeral_mounts.iter().flat_map(|mount| mount.files());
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
