//! Ignores, warns of or refuses each key and object that no translation has read.

use super::objects::{self, Objects};

use crate::input::Node;
use crate::notes::Notes;

/// What a cluster writes by itself, or what only a cluster could want to know.
#[rustfmt::skip]
const IGNORED_KEYS: [&str; 27] = [
    "apiVersion", "kind", "metadata", "status", "type", "immutable", "terminationMessagePath",
    "terminationMessagePolicy", "enableServiceLinks", "automountServiceAccountToken", "priority",
    "preemptionPolicy", "clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort",
    "allocateLoadBalancerNodePorts", "externalTrafficPolicy", "internalTrafficPolicy", "ingressClassName",
    "revisionHistoryLimit", "successfulJobsHistoryLimit", "failedJobsHistoryLimit", "resizePolicy",
    "serviceName", "podManagementPolicy",
];

/// Keys with the value that holds on a host anyway.
const DEFAULTS: [(&str, &str); 8] = [
    ("dnsPolicy", "ClusterFirst"),
    ("schedulerName", "default-scheduler"),
    ("serviceAccount", "default"),
    ("serviceAccountName", "default"),
    ("sessionAffinity", "None"),
    ("allowPrivilegeEscalation", "true"),
    ("procMount", "Default"),
    ("mountPropagation", "None"),
];

/// What changes nothing that the app can see, each with the reason.
#[rustfmt::skip]
const HARMLESS: [(&[&str], &str); 6] = [
    (&["requests"], "a host reserves nothing"),
    (
        &["nodeName", "tolerations", "priorityClassName", "topologySpreadConstraints", "trafficDistribution",
          "preferredDuringSchedulingIgnoredDuringExecution"],
        "replicas are spread evenly over all hosts",
    ),
    (&["runAsNonRoot"], "the image's user is not checked"),
    (&["sizeLimit", "ephemeral-storage", "medium"], "such a folder is on the host's disk, with no limit"),
    (&["startingDeadlineSeconds", "ttlSecondsAfterFinished"], "a job runs on time or not at all, and its last run stays"),
    (&["persistentVolumeClaimRetentionPolicy"], "only `cutover delete --volumes` removes a volume"),
];

/// Kinds that need no translation for hosts.
#[rustfmt::skip]
const IGNORED_KINDS: [&str; 12] = [
    "Namespace", "PodDisruptionBudget", "ServiceAccount", "Role", "RoleBinding", "PersistentVolume",
    "StorageClass", "IngressClass", "Endpoints", "EndpointSlice", "ControllerRevision", "Event",
];

fn report_key(key: &str, node: &Node, notes: &Notes) {
    let value = node.literal().unwrap_or_default();
    let is_off = value == "false" && key != "allowPrivilegeEscalation" && key != "hostUsers";
    if IGNORED_KEYS.contains(&key) || DEFAULTS.contains(&(key, value)) || is_off {
        return;
    }
    match HARMLESS.iter().find(|(keys, _)| keys.contains(&key)) {
        Some((_, reason)) => {
            notes.to_check(&node.place, format!("not used, since {reason}; it may stay"))
        }
        None => notes.left_out(
            &node.place,
            "hosts have nothing like it; remove it, if the app can do without",
        ),
    }
}

impl Objects<'_> {
    pub fn report_unread(&self, notes: &Notes) {
        for object in &self.all {
            let (kind, place) = (objects::kind(object).escape_debug(), &object.place);
            let labels = object.peek_at("metadata.labels");
            let is_ours = labels.is_some_and(|labels| labels.peek("cutover.service").is_some());
            if self.is_used(object) {
                // Whatever is read of these does not make the rest of them count.
                object.peek("metadata").into_iter().for_each(Node::skip);
                object.literal_at("kind");
                object.each_unread(notes, &|key, node| report_key(key, node, notes));
            } else if is_ours || object.peek_str("metadata.name") == Some("kube-root-ca.crt") {
                // It is the cluster's own, or cutover has made it for the cluster.
            } else if objects::is_test(object) {
                notes.to_check(place, "a test of a Helm chart is not run; it may stay");
            } else if objects::kind(object) == "Ingress"
                || matches!(object.peek_str("spec.type"), Some("NodePort" | "LoadBalancer"))
            {
                notes.left_out(place, format!("this {kind} leads to no workload here; check its namespace, names, ports and selector"));
            } else if objects::is_known(object) {
                notes.to_check(
                    place,
                    format!("this {kind} is not used by any workload here; it may stay"),
                );
            } else if IGNORED_KINDS.contains(&objects::kind(object)) {
                notes.to_check(place, format!("a {kind} is not used on hosts; it may stay"));
            } else {
                notes.left_out(
                    place,
                    format!(
                        "hosts have nothing like a {kind}; remove it, if the app can do without"
                    ),
                );
            }
        }
    }
}
