//! Sidecars, `init` containers, labels, further checks, and the mounts that are made for a replica.

use cutover_spec::{HealthSpec, Secret};

use crate::folder::{Folder, PROCESS};

#[test]
fn each_container_gets_only_its_own_secrets() {
    let lines = "env: {file: own.env}\nvolumes: [{path: /key, content: {env: KEY}}]\n\
                 sidecars: [{name: log, image: 'log:1', env: {file: log.env}, volumes: [{path: /k, files: {a: {env: K}}}]}]";
    let service =
        Folder::container(lines).with("own.env", "A=own").with("log.env", "A=log").service();
    assert_eq!(Vec::from_iter(service.secret_sources.keys()), ["/key", "log:/k/a"]);
    let mut template = service.template;
    template.secrets.insert("/key".into(), Secret::new("file"));
    assert_eq!(Vec::from_iter(template.env()), [("A", "own")]);
    assert_eq!(Vec::from_iter(template.of_container(&template.sidecars[0]).env()), [("A", "log")]);
}

#[test]
fn only_a_template_that_uses_them_stores_their_fields() {
    let plain = Folder::container("healthcheck: {path: /}").service().template;
    let stored = serde_json::to_string(&plain).unwrap();
    assert!(!stored.contains("pod") && !stored.contains("refinements"), "{stored}");
    for line in [
        "labels: {a: b}",
        "restart: never",
        "sidecars: [{name: a, image: a, essential: false}]",
        "liveness: {tcp: 1}",
        "healthcheck: {tcp: 1, restart_after: never}",
    ] {
        let template = Folder::container(line).service().template;
        assert_eq!(serde_json::from_value(serde_json::json!(template)).ok(), Some(template));
    }
}

#[test]
fn with_a_liveness_check_readiness_replaces_nothing() {
    let health = Folder::container("proxy: {host: a, port: 81}\nliveness: {path: /live}")
        .service()
        .template
        .app
        .health;
    assert_eq!(
        (health.restart_after, health.probes.liveness.unwrap().check.port()),
        (HealthSpec::NEVER, Some(81))
    );
    assert_eq!(
        Folder::container("proxy: {host: a}\nhealthcheck: {enabled: false}")
            .service()
            .template
            .app
            .health
            .check,
        None
    );
}

#[test]
fn bad_values_are_refused_with_a_hint() {
    for (line, part) in [
        ("labels: {'a b': c}", "not a label's name"),
        ("labels: {a: 'b c'}", "not a label"),
        ("labels: {cutover.role: a}", "cutover's own"),
        ("run_as: 'no body'", "a number or a name"),
        ("working_dir: app", "start it with `/`"),
        ("liveness: {interval: 1}", "add `path`, `tcp`, `grpc` or `command`"),
        ("sidecars: [{name: a}]", "has no `image`"),
        ("sidecars: [{name: app, image: a}]", "another container"),
        ("sidecars: [{name: a, image: a, healthcheck: {tcp: 1, timeout: 5}}]", "the whole replica"),
        ("sidecars: [{name: a, image: a, essential: false, liveness: {tcp: 1}}]", "has no checks"),
        ("init: [{name: A, image: a}]", "lower-case"),
        ("init: [{name: a, image: a, liveness: {tcp: 1}}]", "is not a key"),
        ("volumes: [{path: /a, files: {../b: c}}]", "not the name of a file"),
        ("volumes: [{path: /a, files: {b: c, b/d: e}}]", "listed as a file"),
        ("volumes: [{path: /a, scratch: a, name: b}]", "does not go with"),
        ("volumes: [{path: /a, content: b}, 'c:/a']", "mounted twice"),
        ("rollout: {recreate: true, max_surge: 1}", "does not go with `recreate`"),
    ] {
        Folder::container(line).assert_only_error(5, part);
    }
    Folder::new(format!("{PROCESS}sidecars: [{{name: a, image: a}}]"))
        .assert_only_error(5, "no container");
}
