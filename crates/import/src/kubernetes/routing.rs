//! Translates the Services and Ingresses of a workload into `proxy` and `ports`.

use std::collections::BTreeSet;

use cutover_spec::Kubernetes;

use super::context::Context;
use super::objects;
use super::workload::{Workload, labels_of};
use crate::input::{Node, Place};
use crate::output::{Document, Yaml};

/// A port of a Service that selects the workload.
pub(super) struct Port<'a> {
    pub service: &'a Node,
    pub node: &'a Node,
    pub number: &'a str,
    /// The container's.
    pub target: &'a str,
    is_http: bool,
    /// A name or a probe shows that it is HTTP, and not only its number.
    is_known_http: bool,
}

/// A rule of an Ingress that leads to one of those.
pub(super) struct Route<'a> {
    ingress: &'a Node,
    host: &'a str,
    path: &'a str,
    pub target: &'a str,
    service: &'a Node,
    place: &'a Place,
}

pub(super) struct Exposure<'a> {
    /// Those that select it.
    pub services: Vec<&'a Node>,
    pub ports: Vec<Port<'a>>,
    pub routes: Vec<Route<'a>>,
    has_group: bool,
    pub is_accessory: bool,
}

pub(super) fn port_number<'a>(containers: &[&'a Node], port: &'a str) -> Option<&'a str> {
    if port.starts_with(|c: char| c.is_ascii_digit()) && !port.contains(char::is_alphabetic) {
        return Some(port);
    }
    let mut ports = containers.iter().flat_map(|container| container.items_of("ports"));
    ports.find(|entry| entry.peek_str("name") == Some(port))?.peek_str("containerPort")
}

fn selects(service: &Node, workload: &Workload) -> bool {
    let selector = labels_of(service.at("spec.selector"));
    !selector.is_empty()
        && selector.iter().all(|(key, value)| workload.labels.get(key) == Some(value))
}

fn annotations(object: &Node) -> Vec<(&str, &Node)> {
    object.peek("metadata").map(|metadata| metadata.entries_of("annotations")).unwrap_or_default()
}

impl Port<'_> {
    pub fn is_tcp(&self) -> bool {
        self.node.peek_str("protocol").is_none_or(|name| name == "TCP")
    }

    /// The port of the hosts on which the outside reaches it.
    pub fn public_port(&self) -> Option<&str> {
        match self.service.peek_str("spec.type")? {
            "LoadBalancer" => Some(self.number),
            "NodePort" => self.node.peek_str("nodePort").or(Some(self.number)),
            _ => None,
        }
    }
}

impl<'a> Context<'a> {
    fn port<'w>(
        &self,
        workload: &Workload<'w>,
        service: &'w Node,
        node: &'w Node,
    ) -> Option<Port<'w>> {
        node.skip_all(&["name", "port", "targetPort", "nodePort", "protocol", "appProtocol"]);
        let (number, containers) =
            (node.peek_str("port").unwrap_or_default(), workload.containers());
        let named = node.peek_str("targetPort").unwrap_or(number);
        let Some(target) = port_number(&containers, named) else {
            self.notes.left_out(
                &node.place,
                "no container has the port that it leads to; correct `targetPort`",
            );
            return None;
        };
        let names = [node.peek_str("appProtocol"), node.peek_str("name"), Some(named)];
        // By convention such a name starts with its protocol, as `http-metrics` does.
        let is_called = |protocols: &[&str]| {
            names.iter().flatten().any(|name| {
                let first = name.split('-').next().unwrap_or(name);
                protocols.contains(&first.trim_start_matches("kubernetes.io/"))
            })
        };
        let probes = containers.iter().flat_map(|container| {
            ["readinessProbe", "livenessProbe"].map(|key| container.peek(key))
        });
        let mut probed =
            probes.filter_map(|probe| port_number(&containers, probe?.peek_str("httpGet.port")?));
        let is_known_http =
            is_called(&["http", "web", "h2c", "ws"]) || probed.any(|port| port == target);
        let is_http =
            is_known_http || [number, target].iter().any(|port| ["80", "8080"].contains(port));
        let is_http = is_http
            && (is_called(&["h2c"]) || !is_called(&["grpc", "http2", "https", "tcp", "tls"]))
            && node.peek_str("protocol").is_none_or(|name| name == "TCP")
            && workload.kind() != "StatefulSet";
        Some(Port { service, node, number, target, is_http, is_known_http })
    }

    fn routes<'w>(&self, ingress: &'w Node, ports: &[Port<'w>]) -> Vec<Route<'w>> {
        let target = |backend: &Node| {
            let [name, number, called] =
                ["service.name", "service.port.number", "service.port.name"]
                    .map(|keys| backend.peek_str(keys));
            let is_it = |port: &&Port| {
                number == Some(port.number)
                    || (called.is_some() && called == port.node.peek_str("name"))
            };
            let port = ports
                .iter()
                .filter(|port| Some(objects::name(port.service)) == name)
                .find(is_it)?;
            backend.skip();
            Some((port.target, port.service))
        };
        let fallback = ingress.at("spec.defaultBackend");
        let fallback = fallback.and_then(|backend| {
            let (target, service) = target(backend)?;
            Some(Route { ingress, host: "*", path: "/", target, service, place: &backend.place })
        });
        let rules = ingress.items_of("spec.rules");
        let routes = rules.into_iter().flat_map(|rule| {
            let host = rule
                .literal_at("host")
                .map(|host| host.0)
                .filter(|host| !host.is_empty())
                .unwrap_or("*");
            rule.items_of("http.paths").into_iter().map(move |path| (host, path))
        });
        let routes = routes.filter_map(|(host, entry)| {
            let (path, kind) = (
                entry.literal_at("path").map_or("/", |found| found.0),
                entry.literal_at("pathType"),
            );
            let (target, service) = target(entry.peek("backend")?)?;
            if let Some(("Exact", place)) = kind {
                self.notes.left_out(place, "a route takes all that is below its path; use Prefix");
            }
            Some(Route { ingress, host, path, target, service, place: &entry.place })
        });
        routes.chain(fallback).collect()
    }

    pub fn exposure<'w>(&self, workload: &Workload<'w>) -> Exposure<'w>
    where
        'a: 'w,
    {
        let mut ports = Vec::new();
        let mut services = self.objects.of_kind("Service", workload.object);
        // What runs to its end often shares the app's labels, and takes none of its connections.
        services.retain(|service| selects(service, workload) && !workload.runs_to_end());
        for &service in &services {
            self.objects.note_use(service);
            let is_private = |(key, value): &(&str, &Node)| {
                key.contains("load-balancer")
                    && (key.contains("internal")
                        || value
                            .literal()
                            .is_some_and(|text| text.eq_ignore_ascii_case("internal")))
            };
            for (_, node) in annotations(service).into_iter().filter(is_private) {
                self.notes.left_out(
                    &node.place,
                    "hosts would listen on all their addresses; remove it, and use a firewall",
                );
            }
            let nodes = service.items_of("spec.ports");
            ports.extend(nodes.into_iter().filter_map(|node| self.port(workload, service, node)));
        }
        let ingresses = self.objects.of_kind("Ingress", workload.object);
        let routes: Vec<_> =
            ingresses.into_iter().flat_map(|ingress| self.routes(ingress, &ports)).collect();
        for ingress in self.objects.of_kind("Ingress", workload.object) {
            if routes.iter().any(|route| std::ptr::eq(route.ingress, ingress)) {
                self.objects.note_use(ingress);
            }
        }
        let public =
            ports.iter().filter(|port| port.public_port().is_some()).map(|port| port.service);
        for service in public.chain(routes.iter().map(|route| route.service)) {
            let selected = self.workloads.iter().filter(|other| selects(service, other));
            if selected.filter(|other| !other.runs_to_end()).count() > 1 {
                self.notes.left_out(&service.place, "it selects several workloads, and a route leads to one; make its selector narrower");
            }
        }
        let is_named = workload.cutover_label("group").is_some_and(|group| group != "default");
        let has_group = self.workloads.len() > 1 || is_named;
        let exposure = Exposure { services, ports, routes, has_group, is_accessory: false };
        Exposure { is_accessory: self.is_accessory(workload, &exposure), ..exposure }
    }
}

impl Exposure<'_> {
    /// The port of the container that the proxy leads to.
    pub fn port(&self) -> Option<&str> {
        let http = || self.ports.iter().filter(|port| port.is_http);
        let port =
            http().find(|port| port.public_port().is_some()).or(http().find(|_| self.has_group));
        self.routes.first().map(|route| route.target).or(port.map(|port| port.target))
    }

    /// Whether its group calls it by name, with another protocol than HTTP.
    pub fn is_raw(&self) -> bool {
        self.has_group && self.port().is_none() && !self.ports.is_empty()
    }

    pub fn is_public(&self) -> bool {
        !self.routes.is_empty() || self.ports.iter().any(|port| port.public_port().is_some())
    }

    /// The public ports that no route serves, each with its number on the hosts.
    fn published(&self) -> impl Iterator<Item = (&Port<'_>, &str)> {
        let public = || self.ports.iter().filter_map(|port| Some((port, port.public_port()?)));
        let is_http = move |port: &Port| Some(port.target) == self.port() && port.is_tcp();
        let served = public().find(|(port, _)| is_http(port)).map(|(_, number)| number);
        public().filter(move |(port, number)| {
            !is_http(port) || (self.routes.is_empty() && Some(*number) != served)
        })
    }

    /// Whether a replica holds a port of its host. The proxy takes only TCP, and only for a service.
    pub fn publishes(&self) -> bool {
        self.published().any(|(port, _)| self.is_accessory || !port.is_tcp())
    }

    /// Whether our own checks send this header.
    pub fn implies(&self, workload: &Workload, name: &str, value: &str) -> bool {
        let is_internal =
            self.routes.is_empty() && value.ends_with(&format!(".{}", workload.service_name()));
        (name, value) == ("X-Forwarded-Proto", "https")
            && self.routes.iter().any(|route| route.ingress.at("spec.tls").is_some())
            || name == "Host"
                && (is_internal
                    || self.routes.iter().any(|route| route.host.replace('*', "www") == value))
    }

    pub fn apply(&self, context: &Context, workload: &Workload, document: &mut Document) {
        let (place, notes) = (&workload.object.place, context.notes);
        for (port, public_port) in self.published() {
            let (key, protocol) = match (port.is_tcp(), self.is_accessory) {
                (true, false) => ("proxy.tcp", ""),
                (true, true) => ("ports", ""),
                (false, _) => ("ports", "/udp"),
            };
            let published = format!("0.0.0.0:{public_port}:{}{protocol}", port.target);
            document.push(key, published, &port.node.place);
        }
        let Some(target) = self.port() else { return };
        let ports = || self.ports.iter().filter(|port| port.target == target);
        let public_port = ports().find_map(|port| Some((port, port.public_port()?)));
        let mut hosts: Vec<_> = self.routes.iter().map(|route| route.host).collect();
        match (self.routes.first(), public_port) {
            (None, Some((port, public_port))) => {
                hosts.push("*");
                document.set("proxy.listen", Yaml::bare(public_port), &port.node.place);
                if port.service.peek_str("spec.type") == Some("NodePort")
                    && port.node.peek_str("nodePort").is_none()
                {
                    notes.to_check(&port.node.place, format!("no port is picked for it, so hosts listen on {public_port}; `nodePort` names another"));
                }
            }
            (Some(_), Some((port, public_port))) if public_port != "80" => {
                notes.to_check(
                    &port.node.place,
                    "hosts serve it only as its Ingress says; it may stay",
                );
            }
            _ => {}
        }
        let mut seen = BTreeSet::new();
        hosts.retain(|host| seen.insert(*host));
        let at = self.routes.first().map_or(place, |route| route.place);
        if !hosts.is_empty() {
            document.set("proxy.host", Yaml::list(hosts), at);
        }
        document.set("proxy.port", Yaml::bare(target), at);
        if ports()
            .any(|port| port.node.peek_str("appProtocol").is_some_and(|name| name.ends_with("h2c")))
        {
            document.set("proxy.protocol", "h2c", at);
        } else if self.routes.is_empty()
            && !workload.is_rendered()
            && !ports().any(|port| port.is_known_http)
        {
            document.set("healthcheck.require_http", Yaml::bare(true), at);
        }
        self.apply_routes(context, workload, document);
    }

    fn apply_routes(&self, context: &Context, workload: &Workload, document: &mut Document) {
        let Some(first) = self.routes.first() else { return };
        let (notes, path) = (context.notes, first.path.trim_end_matches('/'));
        if !path.is_empty() {
            document.set("proxy.path", path, first.place);
        }
        let differs = |route: &&Route| {
            (route.path.trim_end_matches('/'), route.target) != (path, first.target)
        };
        for route in self.routes.iter().filter(differs) {
            notes.left_out(
                route.place,
                "a service has one path and one port for all its names; keep one of them",
            );
        }
        for route in &self.routes {
            let (mut is_ordered, mut stays_plain) = (false, false);
            let is_rendered = workload.is_rendered();
            for (key, node) in annotations(route.ingress) {
                // Other parts of the manifests say the same as these.
                if is_rendered
                    && [Kubernetes::NGINX_PROTOCOL, Kubernetes::TRAEFIK_TLS].contains(&key)
                {
                    continue;
                }
                if key == Kubernetes::NGINX_REDIRECT && node.literal() == Some("false") {
                    stays_plain = true;
                    continue;
                }
                is_ordered |=
                    key.starts_with("cert-manager.io/") || key == "kubernetes.io/tls-acme";
                if key.split('/').next().is_some_and(|prefix| {
                    prefix.contains("ingress")
                        || prefix.contains("nginx")
                        || prefix.contains("haproxy")
                }) {
                    notes.left_out(&node.place, "it is a setting of an ingress controller; remove it, or import the manifests and use `proxy`");
                }
            }
            let entries = route.ingress.items_of("spec.tls");
            entries.iter().for_each(|entry| entry.skip());
            let covers = |entry: &&Node| {
                let hosts = entry.items_of("hosts");
                let fits = |name: &str| {
                    name == route.host
                        || name.strip_prefix("*.").is_some_and(|suffix| {
                            route.host.split_once('.').is_some_and(|(_, rest)| rest == suffix)
                        })
                };
                hosts.is_empty() || hosts.into_iter().filter_map(Node::literal).any(fits)
            };
            if let Some(entry) = entries.into_iter().find(covers) {
                certificate(context, workload, entry, is_ordered, document);
                if stays_plain {
                    document.set("proxy.tls.redirect", Yaml::bare(false), &entry.place);
                }
            }
        }
    }
}

fn certificate(
    context: &Context,
    workload: &Workload,
    entry: &Node,
    is_ordered: bool,
    document: &mut Document,
) {
    let (place, notes) = (&entry.place, context.notes);
    let name = entry.peek_str("secretName").unwrap_or_default();
    let secret = context.objects.find("Secret", name, workload.object);
    let keys = secret.map(objects::keys).unwrap_or_default();
    if is_ordered {
        notes.to_check(place, "hosts order the certificate themselves, from Let's Encrypt; import the manifests to name another authority");
        return document.set("proxy.tls", Yaml::bare(true), place);
    }
    for (key, own) in [("tls.crt", "cert"), ("tls.key", "key")] {
        match keys.get(key).and_then(|entry| objects::value(*entry, notes)) {
            Some((value, at)) => {
                let file = Yaml::Private { label: key.to_owned(), value };
                document.set_in("proxy.tls", own, file, &at);
            }
            None => notes.left_out(
                place,
                "its Secret is not here, with `tls.crt` and `tls.key`; add it to the manifests",
            ),
        }
    }
}
