//! Builds the body that replaces a live object, so that nothing is left of what others have set in it.
//!
//! An apply would keep every field that `kubectl` has written and the file does not name.

use cutover_spec::Kubernetes;
use serde_json::Value;

use crate::names::{CLUSTER_ISSUER, ISSUER};

/// Beside those that start with `cutover.`, the annotations that follow from the file. Any other is a
/// controller's own, or one of its settings that the file has no key for, and stays.
const OWN_ANNOTATIONS: [&str; 7] = [
    CLUSTER_ISSUER,
    ISSUER,
    Kubernetes::NGINX_PROTOCOL,
    Kubernetes::NGINX_REDIRECT,
    Kubernetes::TRAEFIK_PROTOCOL,
    Kubernetes::TRAEFIK_TLS,
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub fn of(live: &Value, wanted: &Value) -> Value {
    let (mut body, before) = (wanted.clone(), &live["metadata"]);
    let metadata = &mut body["metadata"];
    for key in ["resourceVersion", "finalizers", "ownerReferences", "managedFields"] {
        if !before[key].is_null() {
            metadata[key] = before[key].clone();
        }
    }
    for (key, value) in before["annotations"].as_object().into_iter().flatten() {
        if !key.starts_with("cutover.") && !OWN_ANNOTATIONS.contains(&key.as_str()) {
            metadata["annotations"][key] = value.clone();
        }
    }
    let managers = metadata.get_mut("managedFields").and_then(Value::as_array_mut);
    for entry in managers.into_iter().flatten() {
        if entry["manager"].as_str().is_some_and(|name| name.starts_with("kubectl")) {
            entry["manager"] = "cutover".into();
            entry["operation"] = "Update".into();
        }
    }
    body
}
