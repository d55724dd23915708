//! Readiness, liveness and startup probes, with the defaults of Kubernetes.

use super::Context;
use super::container::Part;
use super::env::Env;
use super::routing::port_number;
use crate::source::Node;
use crate::target::{Document, Spot, Yaml};

/// What a Deployment has to make progress in.
const DEADLINE: &str = "600";

impl Context<'_> {
    pub fn probes(&self, part: &Part, env: &Env, document: &mut Document) {
        let Part { node, workload, spot, settings, .. } = part;
        let (health, place) = (spot.at("healthcheck"), &node.place);
        if workload.kind() == "CronJob" {
            return;
        }
        if let Some(probe) = node.get("readinessProbe") {
            self.probe(part, probe, env, (&health, "unready_after"), document);
            if let Some((count, at)) = probe.word("successThreshold").filter(|it| it.0 != "1") {
                document.put(health.at("ready_after"), Yaml::bare(count), at);
            }
            let is_lenient = settings
                .is_none_or(|it| it.texts("allow_redirect").any(|name| name == part.name()));
            if is_lenient && probe.peek("httpGet").is_some() {
                document.put(health.at("allow_redirect"), Yaml::bare(true), &probe.place);
            }
        } else if part.is_own {
            document.put(health.at("enabled"), Yaml::bare(false), place);
        }
        if part.is_own {
            let (deadline, at) =
                workload.object.word("spec.progressDeadlineSeconds").unwrap_or((DEADLINE, place));
            document.put(health.at("timeout"), Yaml::bare(deadline), at);
            document.put(health.at("restart_after"), "never", place);
        }
        for (key, own) in [("livenessProbe", "liveness"), ("startupProbe", "startup")] {
            let Some(probe) = node.get(key) else { continue };
            let is_derived =
                settings.is_some_and(|it| it.get("healthcheck.restart_after") != "never");
            if own == "liveness" && part.is_own && is_derived && workload.kind() != "StatefulSet" {
                probe.skip();
                continue;
            }
            probe
                .get("successThreshold")
                .filter(|it| it.literal() == Some("1"))
                .into_iter()
                .for_each(Node::skip);
            self.probe(part, probe, env, (&spot.at(own), "failures"), document);
        }
    }

    fn probe(
        &self,
        part: &Part,
        probe: &Node,
        env: &Env,
        (spot, failures): (&Spot, &str),
        document: &mut Document,
    ) {
        let port = |check: &Node| {
            let (port, place) = check.word("port").unwrap_or(("", &check.place));
            (Yaml::bare(port_number(&[part.node], port).unwrap_or(port)), place.clone())
        };
        if let Some(get) = probe.get("httpGet") {
            let (path, place) = get.word("path").unwrap_or(("/", &get.place));
            document.put(
                spot.at("path"),
                format!("/{}", path.strip_prefix('/').unwrap_or(path)),
                place,
            );
            let (port, place) = port(get);
            document.put(spot.at("port"), port, &place);
            get.peek("scheme")
                .filter(|it| it.literal() == Some("HTTP"))
                .into_iter()
                .for_each(Node::skip);
            for header in get.items_of("httpHeaders") {
                let [name, value] =
                    ["name", "value"].map(|key| header.word(key).map_or("", |it| it.0));
                if part.settings.is_none()
                    || !part.is_own
                    || !part.reach.implies(part.workload, name, value)
                {
                    document.put(spot.at("headers").named(name), value, &header.place);
                }
            }
        } else if let Some(socket) = probe.get("tcpSocket") {
            let (port, place) = port(socket);
            document.put(spot.at("tcp"), port, &place);
        } else if let Some(command) = probe.at("exec.command") {
            let words = command.items().into_iter().filter_map(|it| env.word(it, self.notes));
            document.put(spot.at("command"), Yaml::list(words), &command.place);
        } else {
            probe.leave_out(
                self.notes,
                "hosts have no such probe; use `httpGet`, `tcpSocket` or `exec`",
            );
            return;
        }
        let numbers = [
            ("initialDelaySeconds", "delay", "0"),
            ("periodSeconds", "interval", "10"),
            ("timeoutSeconds", "probe_timeout", "1"),
            ("failureThreshold", failures, "3"),
        ];
        for (key, own, default) in numbers {
            // Kubernetes reads 0 as the default.
            let (number, place) =
                probe.word(key).filter(|it| it.0 != "0").unwrap_or((default, &probe.place));
            if number != "0" {
                document.put(spot.at(own), Yaml::bare(number), place);
            }
        }
    }
}
