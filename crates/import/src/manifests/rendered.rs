//! The annotation in which `cutover render` keeps the settings that a workload has no field for.

use cutover_spec::Kubernetes;
use serde_json::{Map, Value};

use crate::notes::Notes;
use crate::source::{Node, Place};
use crate::target::{Document, Spot, Yaml};

/// Manifests may be anybody's, so no key here runs a command or reads a file outside a container.
#[rustfmt::skip]
const KEYS: [&str; 14] = [
    "healthcheck.timeout", "healthcheck.restart_after", "stop.timeout", "proxy.drain_timeout",
    "rollout.keep", "rollout.min_ready", "rollout.verify.for", "rollout.max_surge",
    "rollout.max_unavailable", "rollout.recreate", "singleton", "bare_name", "expose", "backup",
];
const HOOKS: [&str; 4] = ["before_deploy", "before_batch", "after_batch", "after_deploy"];
const STEP_KEYS: [&str; 6] = ["name", "exec", "timeout", "retries", "delay", "when"];

pub(super) struct Settings {
    values: Map<String, Value>,
    place: Place,
}

fn yaml(value: &Value) -> Yaml {
    match value {
        Value::String(text) if text.starts_with(|c: char| c.is_ascii_digit()) => Yaml::bare(text),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Yaml::List(items.iter().map(yaml).collect()),
        other => Yaml::bare(other),
    }
}

impl Settings {
    pub fn of(object: &Node, notes: &Notes) -> Option<Self> {
        let node = object.peek("metadata")?.peek("annotations")?.peek(Kubernetes::SETTINGS)?;
        let values = serde_json::from_str(node.literal().unwrap_or_default());
        let values = values
            .map_err(|_| notes.left_out(&node.place, "it is not what cutover wrote; remove it"));
        Some(Self { values: values.ok()?, place: node.place.clone() })
    }

    pub fn get(&self, key: &str) -> &Value {
        self.values.get(key).unwrap_or(&Value::Null)
    }

    pub fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// They come last, and so win.
    pub fn apply(&self, document: &mut Document) {
        let mut put = |spot: Spot, value: &Value| {
            if !value.is_null() {
                document.put(spot, yaml(value), &self.place);
            }
        };
        for key in KEYS {
            match self.get(key) {
                Value::Object(block) if key == "backup" => {
                    block
                        .iter()
                        .for_each(|(name, it)| put(Spot::default().at(key).named(name), it));
                }
                value => put(Spot::default().at(key), value),
            }
        }
        for hook in HOOKS.map(|hook| format!("steps.{hook}")) {
            for (at, step) in self.get(&hook).as_array().into_iter().flatten().enumerate() {
                STEP_KEYS
                    .iter()
                    .for_each(|key| put(Spot::default().at(&hook).item(at).at(key), &step[key]));
            }
        }
    }
}
