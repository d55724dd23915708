//! Holds the checks that apply to both containers and processes. The local and fleet suites run them.

pub mod exec;
pub mod inspection;

use std::collections::BTreeSet;

use cutover_testkit::{Endpoint, Project};

/// The replicas that answer a run of GETs and POSTs, none of which may fail.
#[track_caller]
pub fn serving(endpoint: &Endpoint) -> BTreeSet<String> {
    let mut connection = endpoint.connect().unwrap();
    let mut instances = BTreeSet::new();
    for method in ["POST", "GET"].repeat(20) {
        let reply = connection.request(method, "/", b"").unwrap();
        assert_eq!(reply.status, 200, "{method}: {}", reply.text());
        instances.insert(reply.header("x-instance").to_owned());
    }
    instances
}

/// The service's events of one kind, each as `REPLICA: MESSAGE`.
#[track_caller]
pub fn events(project: &Project, kind: &str) -> Vec<String> {
    let data = project.run("events --since 1d --json").data();
    let events = data["events"].as_array().unwrap().iter().filter(|event| event["kind"] == kind);
    let text = |field: &serde_json::Value| field.as_str().unwrap_or_default().to_owned();
    events
        .map(|event| format!("{}: {}", text(&event["replica"]), text(&event["message"])))
        .collect()
}
