//! Reads the `kubernetes` block.

use crate::invalid::{not_a, valid_if};
use crate::model::labels::{is_domain, parse_dns_label};
use crate::model::units::{parse_duration, parse_size};
use crate::yaml::{Block, Field};
use crate::{Invalid, Issuer, Kubernetes, KubernetesOptions};

/// Returns `None` if there is no such block, or if `--hosts` overrides it.
pub(super) fn read(file: &Block, has_other_hosts: bool) -> Option<Kubernetes> {
    let field = file.get("kubernetes")?;
    if let Some(hosts) = file.filled("hosts") {
        let hint = "remove one of the two; in an overlay, `null` removes an inherited key";
        hosts.refuse("the file has both `hosts` and `kubernetes`", hint);
    }
    let kubernetes = field.block("kubernetes").map(|block| {
        let default = KubernetesOptions::default();
        let size = |text: &str| {
            let size = parse_size(text).filter(|bytes| (1 << 20..=i64::MAX as u64).contains(bytes));
            size.ok_or_else(|| not_a("a size of at least 1M", text, "write it as `500M` or `20G`"))
        };
        let issuer = |text: &str| match text.strip_prefix("Issuer/") {
            Some(name) => parse_name(name).map(Issuer::OfNamespace),
            None => parse_name(text.trim_start_matches("ClusterIssuer/")).map(Issuer::OfCluster),
        };
        Kubernetes {
            context: block.get("context").and_then(Field::text).map(str::to_owned),
            namespace: block.parse("namespace", parse_dns_label),
            options: KubernetesOptions {
                ingress_class: block.parse("ingress_class", parse_name),
                tls_issuer: block.parse("tls_issuer", issuer),
                storage_class: block.parse("storage_class", parse_name),
                storage_bytes: block.parse("storage_size", size).unwrap_or(default.storage_bytes),
                endpoint_delay: (block.parse("endpoint_delay", parse_duration))
                    .unwrap_or(default.endpoint_delay),
            },
        }
    });
    (!has_other_hosts).then(|| kubernetes.unwrap_or_default())
}

pub(super) fn parse_name(text: &str) -> Result<String, Invalid> {
    let hint = "use lower-case letters, digits, `-` and `.`";
    valid_if(is_domain(text), "a name in Kubernetes", text, hint)
}
