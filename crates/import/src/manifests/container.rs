//! A pod's containers. The one that gets the requests, or else the first, is the replica's own.

use cutover_spec::Kubernetes;

use super::rendered::Settings;
use super::routing::Reach;
use super::workload::Workload;
use super::{Context, objects, peek, read_keys};
use crate::source::Node;
use crate::target::{Document, Spot, Yaml};

/// One container, on its way into a document.
pub(super) struct Part<'a> {
    pub workload: &'a Workload<'a>,
    pub node: &'a Node,
    /// The top level, or its item of `sidecars` or `init`.
    pub spot: Spot,
    pub is_own: bool,
    pub reach: &'a Reach<'a>,
    /// Those of a workload that cutover has rendered.
    pub settings: Option<&'a Settings>,
}

impl Part<'_> {
    pub fn name(&self) -> &str {
        peek(self.node, "name").unwrap_or_default()
    }
}

/// In thousandths, rounded up: `100m`, `0.5`, `64Mi`, `1G`, `12e6`.
pub(super) fn thousandths(text: &str) -> Option<u128> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let (integer, fraction) = number.split_once('.').unwrap_or((number, ""));
    let power = |units: [&str; 5]| Some(units.iter().position(|it| *it == unit)? as u32 + 1);
    let scale =
        match (unit, power(["k", "M", "G", "T", "P"]), power(["Ki", "Mi", "Gi", "Ti", "Pi"])) {
            ("m", ..) => 1,
            ("", ..) => 1000,
            (_, Some(power), _) => 1000u128.pow(power + 1),
            (_, _, Some(power)) => 1000 << (10 * power),
            _ => 10u128
                .checked_pow(unit.strip_prefix(['e', 'E'])?.parse().ok()?)?
                .checked_mul(1000)?,
        };
    let digits: u128 = format!("{integer}{fraction}").parse().ok()?;
    Some(digits.checked_mul(scale)?.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?))
}

pub(super) fn size_in_words(bytes: u128) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{}M", bytes >> 20) } else { bytes.to_string() }
}

fn is_sleep(hook: &Node) -> bool {
    let words: Vec<_> = hook.peek("exec").map(|it| it.items_of("command")).unwrap_or_default();
    let words: Vec<_> =
        words.into_iter().filter_map(Node::literal).flat_map(str::split_whitespace).collect();
    let program = |word: &str| word.rsplit('/').next().map(str::to_owned).unwrap_or_default();
    hook.peek("sleep").is_some()
        || match &words[..] {
            [sleep, _] => program(sleep) == "sleep",
            [shell, "-c", sleep, _] => {
                ["sh", "bash"].contains(&&*program(shell)) && program(sleep) == "sleep"
            }
            _ => false,
        }
}

impl Context<'_> {
    pub fn pod(
        &self,
        workload: &Workload,
        reach: &Reach,
        settings: Option<&Settings>,
        document: &mut Document,
    ) {
        let (pod, root) = (workload.pod, Spot::default());
        let mut regular = pod.items_of("containers");
        let serves = |it: &&Node| {
            it.items_of("ports")
                .iter()
                .any(|it| reach.port().is_some() && peek(it, "containerPort") == reach.port())
        };
        let own = regular.remove(regular.iter().position(serves).unwrap_or(0));
        let mut part = |node, spot, is_own| {
            self.container(&Part { workload, node, spot, is_own, reach, settings }, document);
        };
        part(own, root.clone(), true);
        let mut sidecars = Vec::new();
        for (at, node) in pod.items_of("initContainers").into_iter().enumerate() {
            if node.word("restartPolicy").is_some_and(|(it, _)| it == "Always") {
                if peek(pod, "restartPolicy").is_some_and(|it| it != "Always") {
                    self.notes.left_out(&node.place, "a pod that is to end would wait for this sidecar; use `restartPolicy: Always` for the pod");
                }
                sidecars.push(node);
                continue;
            }
            if !sidecars.is_empty() {
                self.notes.left_out(
                    &node.place,
                    "no sidecar starts until all init containers have ended; list it before them",
                );
            }
            part(node, root.at("init").item(at), false);
        }
        for (at, node) in sidecars.into_iter().chain(regular).enumerate() {
            part(node, root.at("sidecars").item(at), false);
        }
        self.pod_settings(workload, document);
    }

    fn pod_settings(&self, workload: &Workload, document: &mut Document) {
        let (pod, notes) = (workload.pod, self.notes);
        if let Some((seconds, place)) = pod.word("terminationGracePeriodSeconds") {
            document.set("stop.timeout", Yaml::bare(seconds), place);
        }
        match (workload.kind(), pod.word("restartPolicy")) {
            ("CronJob", _) | (_, None | Some(("Always", _))) => {}
            ("Pod", Some(("OnFailure", place))) => document.set("restart", "on_failure", place),
            ("Pod", Some(("Never", place))) => document.set("restart", "never", place),
            (kind, Some((_, place))) => {
                notes.left_out(place, format!("a {kind} cannot have that policy; use Always"))
            }
        }
        let is_ours = workload.own_label("service").is_some();
        if is_ours {
            pod.skip_all(&["hostAliases", "topologySpreadConstraints"]);
            pod.skip_all(&["securityContext.fsGroup", "securityContext.fsGroupChangePolicy"]);
            workload.object.skip_all(&["spec.startingDeadlineSeconds"]);
        }
        // With no token, the account is only a name.
        let has_token =
            pod.peek("automountServiceAccountToken").and_then(Node::boolean) != Some(false);
        self.service_account(workload, has_token);
        if let Some(secrets) = pod.get("imagePullSecrets").filter(|it| !it.items().is_empty()) {
            secrets.skip();
            notes.to_check(
                &secrets.place,
                "hosts pull with your own login in its place; run `docker login` here",
            );
        }
        for (_, rule) in pod.entries_of("affinity") {
            // So that each kind of rule is judged by itself.
            rule.get("");
        }
        for (key, value) in pod.entries_of("nodeSelector") {
            value.skip();
            if !key.ends_with("kubernetes.io/os") || value.literal() != Some("linux") {
                notes.left_out(
                    &value.place,
                    "hosts have no labels; remove it, and choose them with `--hosts`",
                );
            }
        }
    }

    /// One that is given no role and no identity in a cloud can do no more than the default one.
    fn service_account(&self, workload: &Workload, has_token: bool) {
        let named = ["serviceAccount", "serviceAccountName"]
            .into_iter()
            .filter_map(|key| workload.pod.peek(key));
        for node in named {
            let is_it = |it: &&&Node| {
                objects::kind(it) == "ServiceAccount" && Some(objects::name(it)) == node.literal()
            };
            let is_plain = |it: &&Node| {
                it.peek("metadata")
                    .and_then(|it| it.peek("annotations"))
                    .is_none_or(|it| it.entries().is_empty())
            };
            let has_roles =
                self.objects.all.iter().any(|it| objects::kind(it).ends_with("RoleBinding"));
            if !has_token
                || (!has_roles && self.objects.all.iter().find(is_it).is_some_and(is_plain))
            {
                node.skip();
            }
        }
    }

    fn container(&self, part: &Part, document: &mut Document) {
        let Part { node, spot, .. } = part;
        let (name, named) = node.word("name").unwrap_or(("", &node.place));
        if !part.is_own {
            // The replica's own container has that name.
            let name = if name == Kubernetes::OWN_CONTAINER { "app-2" } else { name };
            document.put(spot.at("name"), name, named);
        }
        let (image, place) = node.word("image").unwrap_or(("", &node.place));
        document.put(spot.at("image"), image, place);
        if let Some((policy, place)) = node.word("imagePullPolicy") {
            document.put(
                spot.at("pull"),
                policy.replace("IfNotPresent", "missing").to_lowercase(),
                place,
            );
        }
        let env = self.env(part);
        for (key, own) in [("command", "entrypoint"), ("args", "command")] {
            let words: Option<Vec<_>> =
                node.items_of(key).into_iter().map(|it| env.word(it, self.notes)).collect();
            if let Some((words, list)) = words.filter(|it| !it.is_empty()).zip(node.get(key)) {
                document.put(spot.at(own), Yaml::list(words), &list.place);
            }
        }
        node.word("workingDir")
            .into_iter()
            .for_each(|(it, at)| document.put(spot.at("working_dir"), it, at));
        self.user(part, document);
        let secret_files = self.volumes(part, &env, document);
        self.probes(part, &env, document);
        env.write(spot, &secret_files, document);
        self.limits(part, document);
        self.ports(part, document);
        if let Some(hook) = node.at("lifecycle.preStop").filter(|it| is_sleep(it)) {
            hook.skip();
            if part.workload.own_label("service").is_none() {
                self.notes.to_check(
                    &hook.place,
                    "not used, since a replica is drained before it is stopped; it may stay",
                );
            }
        }
    }

    /// A container's own setting wins over its pod's.
    fn user(&self, Part { node, workload, spot, .. }: &Part, document: &mut Document) {
        let contexts = [workload.pod, node].map(|it| it.get("securityContext"));
        let id = |key| contexts.iter().flatten().filter_map(|it| it.word(key)).next_back();
        match (id("runAsUser"), id("runAsGroup")) {
            (Some((user, at)), None) => document.put(spot.at("run_as"), Yaml::bare(user), at),
            (Some((user, at)), Some((group, _))) => {
                document.put(spot.at("run_as"), format!("{user}:{group}"), at)
            }
            (None, Some((_, at))) => {
                self.notes.left_out(at, "a group needs a user; add `runAsUser`")
            }
            (None, None) => {}
        }
        let added = node.at("securityContext.capabilities.add").map(Node::items);
        for (at, capability) in added.into_iter().flatten().enumerate() {
            if let Some(name) = capability.setting(self.notes) {
                document.put(spot.at("container").at("cap_add").item(at), name, &capability.place);
            }
        }
        let profiles = contexts.iter().flatten().filter_map(|it| it.peek("seccompProfile"));
        profiles.filter(|it| peek(it, "type") == Some("RuntimeDefault")).for_each(Node::skip);
    }

    fn limits(&self, Part { node, spot, .. }: &Part, document: &mut Document) {
        for (key, own) in [("cpu", "cpus"), ("memory", "memory")] {
            let Some((text, place)) = node.word(&format!("resources.limits.{key}")) else {
                continue;
            };
            let Some(amount) = thousandths(text) else {
                self.notes.left_out(place, "it is not a quantity; write it as `500m` or `256Mi`");
                continue;
            };
            let amount = match key {
                "cpu" => (amount as f64 / 1000.0).to_string(),
                _ => size_in_words(amount.div_ceil(1000)),
            };
            document.put(spot.at("resources").at(own), Yaml::bare(amount), place);
        }
    }

    /// Without a `hostPort`, a port only says what the container listens on.
    fn ports(&self, part: &Part, document: &mut Document) {
        for port in part.node.items_of("ports") {
            read_keys(port, &["name", "containerPort", "hostPort", "hostIP", "protocol"]);
            let Some(host) = peek(port, "hostPort").filter(|it| *it != "0") else { continue };
            let address = peek(port, "hostIP").unwrap_or("0.0.0.0");
            let address =
                if address.contains(':') { format!("[{address}]") } else { address.to_owned() };
            let protocol = peek(port, "protocol")
                .filter(|it| *it != "TCP")
                .map(|it| format!("/{}", it.to_lowercase()));
            let own = peek(port, "containerPort").unwrap_or_default();
            document.push(
                "ports",
                format!("{address}:{host}:{own}{}", protocol.unwrap_or_default()),
                &port.place,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::thousandths;

    #[test]
    fn quantities_have_their_kubernetes_meaning() {
        for (text, expected) in [
            ("100m", 100),
            ("0.5", 500),
            ("2", 2000),
            ("1k", 1_000_000),
            ("1Ki", 1_024_000),
            ("12e1", 120_000),
            (".1m", 1),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        for text in ["", "m", "1K", "1MB", "-1", "1e99", "1.2.3"] {
            assert_eq!(thousandths(text), None, "{text}");
        }
    }
}
