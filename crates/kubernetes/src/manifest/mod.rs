//! The objects that a release comes to. Nothing here asks the cluster.

mod container;
mod network;
mod pod;
mod volumes;
mod workload;

use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Labels, Revision, ServiceName};
use serde_json::{Value, json};

pub use self::network::{
    CLUSTER_ISSUER, ISSUER, NAMES, ingress, internal_names, service, tls_name, tls_secret,
};
pub use self::pod::{SHOW_MOUNTS, image_trial, path_trial, registry_secret};
pub use self::volumes::VOLUME;
pub use self::workload::STOPPED;
use crate::aliases::Aliases;
use crate::api::{Kind, Object};
use crate::names;
use crate::release::Release;

/// A release, as it is to run.
pub struct Shape<'a> {
    pub release: &'a Release,
    pub revision: &'a Revision,
    pub replicas: u32,
    pub is_stopped: bool,
    pub aliases: &'a Aliases,
    /// The name of the Secret that has the template's secrets.
    pub secret: String,
}

/// `rest` has its fields but for the metadata. Those that are null or an empty list are left out.
pub fn object(kind: Kind, name: &str, labels: Labels, mut rest: Value) -> Object {
    let labels = names::with(labels, "app.kubernetes.io/managed-by", "cutover");
    rest["apiVersion"] = kind.api_version().into();
    rest["kind"] = kind.to_string().into();
    rest["metadata"]["name"] = name.into();
    rest["metadata"]["labels"] = json!(labels);
    prune(&mut rest);
    Object { kind, body: rest }
}

fn prune(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => {
            fields.values_mut().for_each(prune);
            fields.retain(|_, it| !it.is_null() && it.as_array().is_none_or(|it| !it.is_empty()));
        }
        _ => {}
    }
}

/// Kubernetes counts in whole seconds.
fn seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

fn quantity(bytes: u64) -> String {
    let unit = [("Gi", 30), ("Mi", 20), ("Ki", 10)]
        .into_iter()
        .find(|(_, it)| bytes.is_multiple_of(1 << it));
    unit.map_or(bytes.to_string(), |(unit, shift)| format!("{}{unit}", bytes >> shift))
}

/// Refuses to touch what cutover did not create for this service.
pub fn check_owner(kind: Kind, object: &Value, service: &ServiceName) -> Result<(), Failure> {
    let (whose, hint) = match names::owner(object) {
        Some(owner) if owner == *service => return Ok(()),
        Some(owner) => (format!("belongs to {owner}"), "rename one of the two services"),
        None => ("is not cutover's".to_owned(), "delete it, or use another `service` or namespace"),
    };
    let message =
        format!("{service} needs the name of the {kind} {}, which {whose}", names::name(object));
    Err(Failure::new(Code::NameTaken, message).hint(hint))
}

impl Shape<'_> {
    fn revision_labels(&self) -> Labels {
        names::with(names::labels(&self.release.service), names::REVISION, self.revision)
    }

    /// With these contents.
    pub fn secret(&self, data: Value) -> Object {
        object(Kind::Secret, &self.secret, self.revision_labels(), json!({"data": data}))
    }
}
