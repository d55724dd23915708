//! The shapes that `--json` promises. A later release may add fields.

use cutover_testkit::{Local, Value, json, until};

use crate::ARTIFACTS;

#[track_caller]
fn assert_fields(object: &Value, fields: &str) {
    for field in fields.split(' ') {
        assert!(object.get(field).is_some(), "no `{field}` in {object:#}");
    }
}

#[test]
fn every_command_prints_one_object_with_the_documented_fields() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.var("VERSION", "v2");
    let data = |command: &str, options: &str| {
        let outcome = project.run(&format!("{command} {options} --json"));
        assert_eq!(outcome.json()["command"], command, "{outcome}");
        outcome.data()
    };

    assert_fields(&data("validate", ""), "service runtime image replicas hosts logins warnings");
    for (command, options, revision, previous, changed) in [
        ("deploy", "--rev v2", "v2", "v1", true),
        ("deploy", "--rev v2", "v2", "v2", false),
        ("scale", "--replicas 2", "v2", "v2", true),
        ("rollback", "", "v1", "v2", true),
    ] {
        let data = data(command, options);
        let host = &data["hosts"][0];
        assert_eq!(
            json!([
                data["service"],
                data["revision"],
                data["changed"],
                host["host"],
                host["previous"]
            ]),
            json!(["default.hello.web", revision, changed, "local", previous]),
        );
        assert_fields(host, "replicas");
    }

    let service = &data("status", "")["services"][0];
    assert_fields(
        service,
        "host service revision image live desired declared health locked_by kept",
    );
    assert_fields(&service["replicas"][0], "name revision state address restarts detail");
    let entry = &data("history", "")["entries"][0];
    assert_fields(entry, "time service action revision image replicas user outcome reason hosts");
    until("there is a log line", || data("logs", "")["lines"][0].is_object());
    assert_fields(&data("logs", "")["lines"][0], "time host replica text");
    assert!(data("prune", "")["removed"].is_array());
    let deleted = json!([{"host": "local", "service": "default.hello.web"}]);
    assert_eq!(data("delete", "--yes")["deleted"], deleted);
    assert_fields(&data("host reset", "--yes"), "hosts");
}

#[test]
fn a_failure_is_one_object_too() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.run("scale --json").error(2, "usage");
    project.run("delete --json").error(2, "usage");

    let failed = project.var("EXIT_AFTER_MS", 0).var("NO_LISTEN", 1).run("deploy --json");
    assert_eq!(failed.json()["command"], "deploy");
    let error = failed.error(1, "gate_failed");
    assert!(error["message"].is_string(), "{error}");
    assert!(error.to_string().contains("giving up, as told"), "{error}");
}
