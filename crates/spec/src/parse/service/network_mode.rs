//! Refuses what does not go with a replica that is on the host's network, or on none.

use std::collections::BTreeSet;

use crate::yaml::Block;
use crate::{NetworkMode, Placement, Service};

/// `proxy_ports` are those on which the proxy listens.
pub(super) fn check(file: &Block, service: &Service, proxy_ports: &BTreeSet<u16>) {
    let template = &service.template;
    let Some(field) = file.get("container").and_then(|block| block.child("network_mode")) else {
        return;
    };
    let (ports, has_published) = (template.reached_ports(), !template.ports.is_empty());
    match template.app.options.network_mode {
        NetworkMode::Bridge => {}
        NetworkMode::None if has_published || !ports.is_empty() => field.error(
            "nothing can reach a port of a replica that has no network",
            "remove it, or remove `ports`, `proxy` and the checks of a port",
        ),
        NetworkMode::None => {}
        NetworkMode::Host => {
            if has_published {
                let message = "on the host's network nothing is published: every port of the app is open as it binds it";
                file.refuse("ports", message, "remove `ports`, or `container.network_mode`");
            }
            if let Some(port) = ports.intersection(proxy_ports).next() {
                let message =
                    format!("the app and the proxy would both listen on host port {port}");
                field.error(
                    &message,
                    "have the app listen on another `proxy.port`, or remove `proxy`",
                );
            }
            if service.placement == Placement::Spread {
                let message = "spread replicas may meet on one host, and cannot share its ports";
                field.error(message, "use `placement: daemon`, or remove it");
            } else if service.replicas > 1 && service.kubernetes.is_none() {
                let message =
                    format!("{} replicas cannot share the host's ports", service.replicas);
                field.error(&message, "use `replicas: 1`, or remove it");
            }
        }
    }
}
