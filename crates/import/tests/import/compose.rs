//! What becomes of a Compose file's services.

use crate::folder::Folder;

#[test]
fn a_web_service_a_worker_and_two_stores() {
    let folder = Folder::compose(include_str!("samples/shop/compose.yaml"))
        .with("Dockerfile", "FROM app")
        .with(".env", "DB_PASSWORD=hunter2-db\nCACHE_PASSWORD=hunter2-cache\n")
        .with("app.env", "TOKEN=hunter2-app\n");
    let outcome = folder.import();
    insta::assert_snapshot!(outcome.text);
    let env = outcome.env("web");
    assert_eq!(env["REDIS_URL"], "redis://:hunter2-cache@cache:6379/0");
    assert_eq!([&env["PGPASSWORD"], &env["TOKEN"]], ["hunter2-db", "hunter2-app"]);
}

#[test]
fn later_files_and_extends_merge_as_in_compose() {
    let base = "services:
  base: {image: a, env_file: base.env, environment: [FROM=base, KEPT=base], command: [a, b]}";
    let first = r#"services:
  web:
    extends: {file: common/base.yml, service: base}
    environment: {FROM: first, GONE: x}
    ports: ["80:80", "53:53/udp"]
    volumes: ["/a:/data", "/b:/other"]
    stop_signal: INT
  worker: {image: b, ports: ["25:25"]}"#;
    let second = r#"services:
  web:
    command: [c]
    environment: {ADDED: second, GONE: !reset null}
    ports: ["53:53/udp", "22:22"]
    volumes: ["/c:/data"]
    stop_signal: !reset null
  worker: {ports: !override ["587:587"]}"#;
    let folder = Folder::compose(first).with("compose.override.yaml", second);
    let folder = folder.with("common/base.yml", base).with("common/base.env", "FILE=base");
    let outcome = folder.import();
    let env = Vec::from_iter(outcome.env("web").iter().map(|(name, it)| format!("{name}={it}")));
    assert_eq!(env, ["ADDED=second", "FILE=base", "FROM=first", "KEPT=base"]);
    let (web, worker) = (&outcome.service("web").template, &outcome.service("worker").template);
    assert_eq!((&web.app.command[..], web.stop.signal), (&["c".to_owned()][..], None));
    assert_eq!(Vec::from_iter(web.ports.iter().map(|it| it.container)), [53, 22]);
    assert_eq!(Vec::from_iter(worker.ports.iter().map(|it| it.container)), [587]);
    outcome.says("  - /c:/data\n  - /b:/other\n");
}

#[test]
fn what_keeps_data_or_speaks_no_http_is_an_accessory() {
    let folder = Folder::compose(
        r#"services:
  site: {image: wordpress, ports: ["8080:80"], volumes: ["html:/var/www"], depends_on: [mail, api],
    environment: {API: "http://api:9000/v1"}}
  api: {image: acme/api}
  mail: {image: acme/smtp}
  index: {image: acme/index, volumes: ["index:/index"]}
  store: {image: "docker.io/bitnami/postgresql:16", volumes: ["./pg:/bitnami/postgresql"]}
  custom: {build: db}
  viewer: {image: rediscommander/redis-commander, ports: ["127.0.0.1:8081:8081"]}
  queue.worker: {image: acme/worker}
  seed: {image: acme/seed}
  late: {image: acme/late, depends_on: {seed: {condition: service_completed_successfully}}}
volumes: {html: {external: true, name: old_html}, index: {}}"#,
    );
    let outcome = folder.with("db/Dockerfile", "FROM postgres:16").import_partial();
    let accessories = outcome.services.iter().filter(|it| it.name.is_accessory());
    let mut names: Vec<_> = accessories.map(|it| it.name.service.as_str()).collect();
    names.sort();
    assert_eq!(names, ["custom", "index", "mail", "store"]);
    assert_eq!(outcome.service("api").template.proxy.as_ref().unwrap().port, 9000);
    outcome
        .says("{name: old_html, path: /var/www, external: true}")
        .says("store-bitnami-postgresql:/bitnami/postgresql")
        .says("listen: \"127.0.0.1:8081\"")
        .says("services.queue.worker: it is now called `queue-worker`")
        .says("left out: compose.yaml:11: services.seed: it runs once");
}

#[test]
fn what_the_loader_would_refuse_is_listed_with_its_own_line() {
    let folder = Folder::compose(
        r#"services:
  web:
    image: a
    scale: 2
    ports: ["22:22", "1000-9000:1000-9000"]
    stop_signal: SIGPWR
    mem_limit: 1k
    environment: {discovery.type: single, GOOD: "no", NESTED: {a: b}}
    healthcheck: {test: [CMD, "true"], intervall: 1s}
    x-note: ignored"#,
    );
    let outcome = folder.import_partial();
    insta::assert_snapshot!(outcome.text);
}

#[test]
fn names_and_ports_are_looked_for_in_every_source_of_variables() {
    for variables in ["env_file: web.env", "environment: [PEER]"] {
        let project = |more: &str, peer: &str| {
            let file =
                format!("services:\n  web: {{image: a, {variables}}}\n  api: {{image: a, {more}}}");
            let line = format!("PEER={peer}");
            Folder::compose(&file).with("web.env", &line).with(".env", &line)
        };
        for name in
            ["container_name: old", "hostname: old", "networks: {default: {aliases: [old]}}"]
        {
            let refusal = project(name, "http://hunter2@old/").refusal();
            assert!(refusal.contains("only its service's name"), "{refusal}");
            project(name, "other").import();
        }
        let refusal = project("expose: [80]", "hunter2@api:9000").refusal();
        assert!(refusal.contains("calls a port of `api`"), "{refusal}");
        let outcome = project("", "http://api:9000").import();
        assert_eq!(outcome.service("api").template.proxy.as_ref().unwrap().port, 9000);
    }
}

#[test]
fn a_restart_policy_is_read_as_restart_is_and_wins_over_it() {
    let import =
        |keys: &str| Folder::compose(&format!("services: {{w: {{image: a, {keys}}}}}")).import();
    for (condition, restart) in
        [("none", "'no'"), ("on-failure", "on-failure:3"), ("any", "always")]
    {
        let policy = format!("{{condition: {condition}, delay: 5s, max_attempts: 3, window: 1m}}");
        let expected = import(&format!("restart: {restart}")).text;
        for other in ["", "restart: always,", "restart: 'no',"] {
            let outcome = import(&format!("{other} deploy: {{restart_policy: {policy}}}"));
            assert_eq!(outcome.text, expected);
        }
    }
    import("deploy: {restart_policy: {condition: none}}").says("restart: never");
}
