//! A workload, as a service or an accessory: its name, its count, where it runs and how it rolls.

use cutover_spec::{Labels, Requirement, ServiceName};

use super::rendered::Settings;
use super::routing::Reach;
use super::{Context, objects, peek};
use crate::Result;
use crate::notes::Notes;
use crate::source::{Node, Place};
use crate::target::{Document, Member, Spot, Yaml, to_name};

pub(super) struct Workload<'a> {
    pub object: &'a Node,
    /// The `spec` of its pods.
    pub pod: &'a Node,
    /// Those of its pods.
    pub labels: Labels,
    template: &'a Node,
}

pub(super) fn labels_of(node: Option<&Node>) -> Labels {
    let entries =
        node.map(Node::entries).unwrap_or_default().into_iter().inspect(|(_, it)| it.skip());
    entries.map(|(key, it)| (key.to_owned(), it.literal().unwrap_or_default().to_owned())).collect()
}

impl<'a> Workload<'a> {
    pub fn new(object: &'a Node) -> Result<Self> {
        let (template, path) = match objects::kind(object) {
            "Pod" => (Some(object), ""),
            "CronJob" => {
                (object.at("spec.jobTemplate.spec.template"), "spec.jobTemplate.spec.template.")
            }
            _ => (object.at("spec.template"), "spec.template."),
        };
        let has_containers = |pod: &&Node| !pod.items_of("containers").is_empty();
        let Some((template, pod)) =
            template.and_then(|it| Some((it, it.get("spec").filter(has_containers)?)))
        else {
            return Err(object
                .place
                .error(format!("it has no `{path}spec.containers`"), "add a container"));
        };
        let labels = labels_of(template.at("metadata.labels"));
        template.peek("metadata").into_iter().for_each(Node::skip);
        let workload = Self { object, pod, labels, template };
        workload.check_selector().map(|()| workload)
    }

    pub fn kind(&self) -> &'a str {
        objects::kind(self.object)
    }

    /// One that cutover has given it, by its name after `cutover.`.
    pub fn own_label(&self, name: &str) -> Option<&str> {
        self.labels.get(&format!("cutover.{name}")).map(String::as_str)
    }

    /// What its group is to call it.
    pub fn service_name(&self) -> String {
        to_name(self.own_label("service").unwrap_or(objects::name(self.object)))
    }

    /// Of all kinds.
    pub fn containers(&self) -> Vec<&'a Node> {
        [self.pod.items_of("containers"), self.pod.items_of("initContainers")].concat()
    }

    fn check_selector(&self) -> Result<()> {
        let selector = match (self.kind(), self.object.at("spec.selector")) {
            ("Pod" | "CronJob", _) | ("ReplicationController", None) => return Ok(()),
            (_, Some(selector)) => selector,
            (_, None) => {
                return Err(self.object.place.error(
                    "it has no `spec.selector`",
                    "add `matchLabels`, with the template's labels",
                ));
            }
        };
        let pairs = labels_of(if self.kind() == "ReplicationController" {
            Some(selector)
        } else {
            selector.get("matchLabels")
        });
        let pairs = pairs.into_iter().map(|(key, value)| Requirement {
            key,
            values: Some(vec![value]),
            is_negated: false,
        });
        let mut requirements: Vec<_> = pairs.collect();
        for it in selector.items_of("matchExpressions") {
            let values =
                it.items_of("values").into_iter().filter_map(Node::text).map(|it| it.value());
            let (values, is_negated) = match it.word("operator").map(|(word, _)| word) {
                Some(word @ ("In" | "NotIn")) => (Some(values.collect()), word == "NotIn"),
                Some(word @ ("Exists" | "DoesNotExist")) => (None, word == "DoesNotExist"),
                _ => {
                    return Err(it.place.error(
                        "it has no known `operator`",
                        "use In, NotIn, Exists or DoesNotExist",
                    ));
                }
            };
            requirements.push(Requirement {
                key: it.word("key").map_or("", |it| it.0).to_owned(),
                values,
                is_negated,
            });
        }
        match requirements.iter().find(|it| !it.holds(&self.labels)) {
            Some(unmet) => Err(selector.place.error(
                format!(
                    "it does not match the template's labels, in `{}`",
                    unmet.key.escape_debug()
                ),
                "give the template's `metadata.labels` what the selector asks for",
            )),
            None if requirements.is_empty() => Err(selector
                .place
                .error("it is empty", "add `matchLabels`, with the template's labels")),
            None => Ok(()),
        }
    }

    pub fn replicas(&self) -> (&'a str, &'a Place) {
        self.object.word("spec.replicas").unwrap_or(("1", &self.object.place))
    }

    /// Whether its replicas hold a port or data of their host.
    fn is_tied(&self) -> bool {
        let mounts: Vec<_> =
            self.containers().iter().flat_map(|it| it.items_of("volumeMounts")).collect();
        let is_written = |volume: &Node| {
            mounts
                .iter()
                .any(|it| peek(it, "name") == peek(volume, "name") && !it.is_true("readOnly"))
        };
        let holds_data = |it: &&Node| {
            it.peek("persistentVolumeClaim").is_some()
                || (it.peek("hostPath").is_some() && is_written(it))
        };
        self.has_host_port() || self.pod.items_of("volumes").iter().any(holds_data)
    }

    fn has_host_port(&self) -> bool {
        let mut ports = self.containers().into_iter().flat_map(|it| it.items_of("ports"));
        ports.any(|it| peek(it, "hostPort").is_some_and(|port| port != "0"))
    }
}

impl Context<'_> {
    pub fn member(&self, workload: &Workload, all: &[Workload]) -> Member {
        let (object, notes) = (workload.object, self.notes);
        let (place, settings) = (&object.place, Settings::of(object, notes));
        let reach = self.reach(workload, all);
        let is_accessory = workload.kind() == "StatefulSet" || reach.is_raw();
        let (service, role) =
            (workload.service_name(), workload.own_label("role").filter(|it| *it != "web"));
        if workload.own_label("service").is_none() && service != objects::name(object) {
            notes.to_check(
                place,
                format!("its name becomes `{service}`; rename it to choose another"),
            );
        }
        let name = role.map_or(service.clone(), |role| format!("{service}-{role}"));
        let mut member = Member::new(&name, &service, is_accessory, place);
        let document = &mut member.document;
        role.into_iter().for_each(|role| document.set("role", role, place));
        let mut labels = labels_of(object.at("metadata.labels"));
        labels.extend(workload.labels.clone());
        for (key, value) in labels {
            let is_made_up =
                ["pod-template-hash", "controller-revision-hash", "pod-template-generation"]
                    .contains(&&*key)
                    || key.starts_with("cutover.")
                    || (&*key, &*value) == ("app.kubernetes.io/managed-by", "cutover");
            if !is_made_up {
                document.set_in("labels", &key, value, &workload.template.place);
            }
        }
        let is_singleton = settings.as_ref().is_some_and(|it| it.get("singleton") == true);
        let stops_first = is_singleton || workload.has_host_port() || reach.publishes();
        self.place(workload, &reach, (is_accessory, is_singleton), document);
        match workload.kind() {
            "CronJob" => schedule(workload, notes, document),
            _ if is_accessory => skip_strategy(workload),
            _ => roll(workload, stops_first, settings.is_some(), notes, document),
        }
        self.pod(workload, &reach, settings.as_ref(), document);
        reach.apply(self, workload, settings.is_none() && all.len() > 1, document);
        if let Some(settings) = &settings {
            settings.apply(document);
            member.needs = settings.texts("needs").map(str::to_owned).collect();
        }
        member
    }

    fn place(
        &self,
        workload: &Workload,
        reach: &Reach,
        (is_accessory, is_singleton): (bool, bool),
        document: &mut Document,
    ) {
        let (place, (count, counted)) = (&workload.object.place, workload.replicas());
        let is_tied = workload.is_tied() || reach.publishes();
        let (is_on_first, placement) = match workload.kind() {
            "DaemonSet" => (false, Some("daemon")),
            "CronJob" => (false, None),
            _ if is_accessory || is_singleton || is_tied => (true, None),
            _ => (false, Some("spread")),
        };
        document.set(
            "hosts",
            Yaml::list(if is_on_first { &self.hosts[..1] } else { self.hosts }),
            place,
        );
        placement.into_iter().for_each(|it| document.set("placement", it, place));
        if is_accessory && count != "1" {
            let message = match workload.kind() {
                "StatefulSet" => {
                    "a StatefulSet becomes an accessory, which is one replica; set it to 1"
                }
                _ => {
                    "between replicated services, internal names carry only HTTP; if its Service's port \
                      does, name that port `http`, or else set this to 1"
                }
            };
            self.notes.left_out(counted, message);
        } else if is_accessory && workload.kind() != "StatefulSet" {
            let message = "its Service is not known to carry HTTP, so it becomes an accessory, which only \
                           `cutover restart` changes; name the Service's port `http` if it does";
            self.notes.to_check(place, message);
        } else if is_on_first && !is_accessory && !is_singleton && self.hosts.len() > 1 {
            let message = "it holds data or a port of its host, so it runs on the first host alone; keep that one first";
            self.notes.to_check(place, message);
        }
        if !is_accessory && !["DaemonSet", "CronJob"].contains(&workload.kind()) {
            document.set("replicas", Yaml::bare(count), counted);
        }
    }
}

/// An accessory stops first, and only when it is told to.
fn skip_strategy(workload: &Workload) {
    for key in ["strategy", "updateStrategy", "minReadySeconds", "progressDeadlineSeconds"] {
        workload.object.at(&format!("spec.{key}")).into_iter().for_each(Node::skip);
    }
}

/// A Pod or a ReplicaSet has no strategy, and gets ours.
fn roll(
    workload: &Workload,
    stops_first: bool,
    is_rendered: bool,
    notes: &Notes,
    document: &mut Document,
) {
    let (object, place) = (workload.object, &workload.object.place);
    for (key, own) in
        [("minReadySeconds", "rollout.min_ready"), ("revisionHistoryLimit", "rollout.keep")]
    {
        object
            .word(&format!("spec.{key}"))
            .into_iter()
            .for_each(|(it, at)| document.set(own, Yaml::bare(it), at));
    }
    let (key, defaults) = match workload.kind() {
        "Deployment" => ("strategy", ["25%", "25%"]),
        "DaemonSet" => ("updateStrategy", ["0", "1"]),
        _ => return,
    };
    let word = |keys: &str, default| {
        object.word(&format!("spec.{key}.{keys}")).unwrap_or((default, place))
    };
    let surge = word("rollingUpdate.maxSurge", defaults[0]);
    let unavailable = word("rollingUpdate.maxUnavailable", defaults[1]);
    let mut set =
        |keys, (value, place): (&str, &Place)| document.set(keys, Yaml::bare(value), place);
    match word("type", "RollingUpdate") {
        ("RollingUpdate", _) if workload.kind() == "DaemonSet" => {
            let surges = !["0", "0%"].contains(&surge.0);
            // A count of nodes here is a batch of hosts.
            let (width, at) = if surges { surge } else { unavailable };
            if !surges && !stops_first && !is_rendered {
                set("rollout.max_surge", ("0", place));
                set("rollout.max_unavailable", ("1", place));
            }
            if width != "1" && !(is_rendered && width == "100%" && !surges) {
                document.set("rollout.serial", Yaml::List(vec![Yaml::bare(width)]), at);
            }
        }
        ("RollingUpdate" | "Recreate", _) if stops_first => {}
        ("RollingUpdate", _) => {
            set("rollout.max_surge", surge);
            set("rollout.max_unavailable", unavailable);
        }
        ("Recreate", at) => set("rollout.recreate", ("true", at)),
        (_, at) => {
            notes.left_out(at, "a deploy always replaces what has changed; use RollingUpdate")
        }
    }
}

fn schedule(workload: &Workload, notes: &Notes, document: &mut Document) {
    let (object, schedule) = (workload.object, Spot::default().at("schedule"));
    let (cron, place) = object.word("spec.schedule").unwrap_or(("", &object.place));
    // To Kubernetes, `*/1` is a plain `*`, which leaves the day to the other of its two fields.
    let fields = cron.split_whitespace().map(|field| if field == "*/1" { "*" } else { field });
    document.put(schedule.at("cron"), fields.collect::<Vec<_>>().join(" "), place);
    object
        .word("spec.timeZone")
        .into_iter()
        .for_each(|(zone, at)| document.put(schedule.at("timezone"), zone, at));
    match object.word("spec.concurrencyPolicy").unwrap_or(("Allow", &object.place)) {
        ("Forbid", _) => {}
        ("Allow", at) => notes.to_check(
            at,
            "a run is skipped while the last still goes on; `concurrencyPolicy: Forbid` says so",
        ),
        (_, at) => notes.left_out(at, "a run is never ended for the next; use Forbid"),
    }
    let (retries, at) =
        object.word("spec.jobTemplate.spec.backoffLimit").unwrap_or(("6", &object.place));
    if retries != "0" {
        notes.to_check(
            at,
            "a run that fails is not tried again before its next time; `backoffLimit: 0` says so",
        );
    }
}

/// Turns the full names that members need into the group's, and has accessories come first.
pub(super) fn order(members: &mut [Member], workloads: &[Workload]) {
    let named = |needed: &String| {
        let needed: ServiceName = needed.parse().ok()?;
        let role = needed.role.as_ref().map(|it| it.as_str());
        let at = workloads.iter().position(|it| {
            (it.own_label("service"), it.own_label("role")) == (Some(needed.service.as_str()), role)
        })?;
        Some(members[at].name.clone())
    };
    let accessories: Vec<_> =
        members.iter().filter(|it| it.is_accessory).map(|it| it.name.clone()).collect();
    let needs = members.iter().zip(workloads).map(|(member, workload)| {
        match workload.own_label("service") {
            Some(_) => member.needs.iter().filter_map(named).collect(),
            None if member.is_accessory => Vec::new(),
            None => accessories.clone(),
        }
    });
    let needs: Vec<_> = needs.collect();
    members.iter_mut().zip(needs).for_each(|(member, needs)| member.needs = needs);
}
