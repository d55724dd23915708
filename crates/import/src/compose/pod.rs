//! Puts the services that share a network, by `network_mode: service:NAME`, into one replica.

use std::iter::once;

use super::container::NETWORK_KEYS;
use super::extension::EXTENSION;
use super::kind::{self, Kind};
use super::service::Service;
use crate::notes::Notes;

const OWN_NETWORK: &str = "give it a network of its own";

/// The services that become one member. Most are alone in theirs.
pub(super) struct Pod<'a> {
    /// The replica's own container, whose name the member has.
    pub main: &'a Service<'a>,
    /// The one whose network all use, and which therefore has the ports. It is one of the other two.
    pub network: &'a Service<'a>,
    /// They start in this order, and the essential ones before `main`.
    pub sidecars: Vec<&'a Service<'a>>,
}

impl<'a> Pod<'a> {
    fn alone(service: &'a Service<'a>) -> Self {
        Self { main: service, network: service, sidecars: Vec::new() }
    }

    /// Sidecars start first and stop last. So one that sets the network up, such as a VPN client, must
    /// be a sidecar, or the others would run for a moment without it.
    fn shared(network: &'a Service<'a>, guests: &[&'a Service<'a>], all: &[Service]) -> Self {
        let is_no_sidecar =
            |service: &Service| is_built(service, all) || kind::of(service, all) == Kind::Accessory;
        let guest = guests.iter().copied().find(|guest| is_no_sidecar(guest));
        let main = if sets_network_up(network) {
            guest.or(guests.first().copied())
        } else {
            guest.filter(|_| !is_no_sidecar(network))
        };
        let main = main.unwrap_or(network);
        let services = once(network).chain(guests.iter().copied());
        Self { main, network, sidecars: services.filter(|other| other.name != main.name).collect() }
    }

    /// `main` is the first.
    pub fn services(&self) -> Vec<&'a Service<'a>> {
        once(self.main).chain(self.sidecars.iter().copied()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.services().iter().any(|service| service.name == name)
    }

    /// Whether the replica cannot do without a sidecar: it has the network, or a service waits until
    /// it is healthy.
    pub fn needs(&self, sidecar: &Service, all: &[Service]) -> bool {
        let waits = |other: &Service| {
            let need = other.node.peek("depends_on").and_then(|needs| needs.peek(sidecar.name));
            need.and_then(|need| need.peek_value("condition")).as_deref() == Some("service_healthy")
        };
        sidecar.name == self.network.name || all.iter().any(waits)
    }

    /// Why one replica would not run these services as Compose does.
    fn obstacle(&self, all: &[Service]) -> Option<String> {
        let mut services = self.services().into_iter();
        let of_any = services.find_map(|service| self.obstacle_of(service, all));
        of_any.or_else(|| self.sidecars.iter().find_map(|own| self.obstacle_of_sidecar(own, all)))
    }

    fn obstacle_of(&self, service: &Service, all: &[Service]) -> Option<String> {
        let needs = service.node.entries_of("depends_on");
        let waits = needs.iter().any(|(other, need)| {
            self.has(other) && need.peek_value("condition").as_deref() == Some("service_healthy")
        });
        let why = if service.replicas() != 1 {
            "does not have exactly one replica, and Compose shares the network of one; run one"
                .to_owned()
        } else if kind::of(service, all) == Kind::Task || kind::is_scheduled(service) {
            format!("runs to its end, and the containers of a replica keep running; {OWN_NETWORK}")
        } else if waits {
            "waits until another of them is healthy, and the containers of a replica start without \
             waiting; write `condition: service_started` if it can do without"
                .to_owned()
        } else if service.node.peek(EXTENSION).is_some_and(|own| own.peek("sidecars").is_some()) {
            "has `x-cutover.sidecars` too; write each of those as a service".to_owned()
        } else {
            return None;
        };
        Some(format!("`{}` {why}", service.name.escape_debug()))
    }

    fn obstacle_of_sidecar(&self, service: &Service, all: &[Service]) -> Option<String> {
        let main = self.main.name.escape_debug();
        let why = if is_built(service, all) {
            "cannot be built; push its image, and name that in place of `build`".to_owned()
        } else if kind::of(service, all) == Kind::Accessory {
            format!("each deploy replaces, though it is a database; {OWN_NETWORK}")
        } else if service.node.peek(EXTENSION).is_some() {
            format!("has no `x-cutover` of its own; move that to `{main}`")
        } else if service.node.peek("stop_signal").is_some() {
            "gets its image's stop signal; remove `stop_signal`".to_owned()
        } else if service.mounts.iter().any(|mount| mount.is_anonymous()) {
            "keeps no anonymous volume; give that volume a name".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "`{}` would run beside `{main}` as a sidecar, which {why}",
            service.name.escape_debug()
        ))
    }
}

/// The `network_mode` of a service that uses another container's network.
fn shared_mode(service: &Service) -> Option<String> {
    service.node.peek_value("network_mode").filter(|mode| mode.contains(':'))
}

fn is_built(service: &Service, all: &[Service]) -> bool {
    let image = service.node.peek_value("image");
    let builds_it =
        |other: &Service| other.stage.is_some() && other.node.peek_value("image") == image;
    service.stage.is_some() || (image.is_some() && all.iter().any(builds_it))
}

fn sets_network_up(service: &Service) -> bool {
    let added = service.text_at("cap_add").to_uppercase();
    service.node.peek_value("privileged").as_deref() == Some("true")
        || added.split(' ').any(|name| name.ends_with("NET_ADMIN") || name == "ALL")
}

/// In the order of their `main` services. A service that is refused stays alone.
pub(super) fn all<'a>(services: &'a [Service<'a>], notes: &Notes) -> Vec<Pod<'a>> {
    let mut shared = Vec::new();
    let mut guests: Vec<_> = services.iter().filter(|own| shared_mode(own).is_some()).collect();
    for network in services.iter().filter(|own| shared_mode(own).is_none()) {
        let mode = Some(format!("service:{}", network.name));
        let own: Vec<_> = guests.extract_if(.., |guest| shared_mode(guest) == mode).collect();
        if own.is_empty() {
            continue;
        }
        let pod = Pod::shared(network, &own, services);
        if let Some(message) = pod.obstacle(services) {
            refuse(&own, "network_mode", &message, notes);
            continue;
        }
        for guest in &own {
            guest.node.skip_all(&["network_mode"]);
        }
        let message =
            format!("it has the network of `{}`; move this there", network.name.escape_debug());
        let keys = NETWORK_KEYS.into_iter().filter(|key| *key != "network_mode");
        for key in keys.chain(["ports", "networks"]) {
            refuse(&own, key, &message, notes);
        }
        shared.push(pod);
    }
    let message = "it names no service that runs here with a network of its own; write \
                   `service:NAME` for one that does";
    refuse(&guests, "network_mode", message, notes);

    let mut pods = Vec::<Pod>::new();
    for service in services {
        if let Some(at) = shared.iter().position(|pod| pod.main.name == service.name) {
            pods.push(shared.remove(at));
        } else if !shared.iter().chain(&pods).any(|pod| pod.has(service.name)) {
            pods.push(Pod::alone(service));
        }
    }
    pods
}

fn refuse(services: &[&Service], key: &str, message: &str, notes: &Notes) {
    for node in services.iter().filter_map(|service| service.node.get(key)) {
        node.leave_out(notes, message);
    }
}
