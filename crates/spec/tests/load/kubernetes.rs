//! `kubernetes`, and what the other keys come to on a cluster.

use cutover_spec::{Check, Issuer, Kubernetes, Options, parse_hosts};

use crate::folder::{Folder, RELEASE, staging};

/// The line is the fifth.
fn on_cluster(line: &str) -> Folder {
    Folder::new(format!("version: 2\nservice: app\nimage: app:1\nkubernetes:\n{line}\n"))
}

#[test]
fn the_key_alone_is_enough_and_hosts_of_the_command_line_win() {
    let folder = on_cluster("");
    let service = folder.service();
    assert_eq!(
        (service.kubernetes, service.hosts),
        (Some(Kubernetes::default()), vec![Kubernetes::host()])
    );
    let hosts = parse_hosts("a").ok();
    let service = folder.load(&Options { hosts: hosts.clone(), ..RELEASE }).unwrap().service;
    assert_eq!((service.kubernetes, Some(service.hosts)), (None, hosts));
}

#[test]
fn an_overlay_moves_one_environment_to_a_cluster() {
    let overlay = "hosts: null\nkubernetes: {context: 'arn:aws/x', namespace: qa, tls_issuer: Issuer/a, storage_size: 1G}";
    let folder = Folder::container("").with("deploy.staging.yml", overlay);
    let Kubernetes { context, namespace, options, .. } =
        folder.load(&staging()).unwrap().service.kubernetes.unwrap();
    assert_eq!((context.unwrap(), namespace.unwrap()), ("arn:aws/x".into(), "qa".into()));
    assert_eq!(
        (options.tls_issuer, options.storage_bytes),
        (Some(Issuer::OfNamespace("a".into())), 1 << 30)
    );
    assert_eq!(folder.service().kubernetes, None);
}

#[test]
fn what_would_be_missed_is_refused_by_name() {
    for (line, part) in [
        ("hosts: [a]", "both `hosts` and `kubernetes`"),
        ("  namespace: Shop", "not a valid name"),
        ("runtime: podman\npull: local", "`pull` does not apply"),
        ("stop: {signal: INT}", "`stop.signal` does not apply"),
        ("restart: never", "`restart` does not apply"),
        ("proxy: {host: a, sticky: true}", "`proxy.sticky` does not apply"),
        ("proxy: {host: a, basic_auth: {ann: {env: A}}}", "`proxy.basic_auth` does not apply"),
        ("proxy: {host: a.example.com, tls: true}", "needs an issuer"),
        ("rollout: {on_failure: stop}", "`rollout.on_failure` does not apply"),
        ("steps: {before_deploy: [{run: ls}]}", "runs only `exec` steps"),
        ("steps: {after_host: [{exec: ls}]}", "does not deploy host by host"),
        ("volumes: [\"data:/data\"]", "on one node at a time"),
        ("volumes: [{name: a, path: /a, driver: rexray}]", "no such driver"),
        ("volumes: [\"/srv/data:/data\"]", "may not find its data"),
        ("proxy: {host: a}\nrollout: {shadow: true}", "cannot copy the requests"),
        ("proxy: {host: a}\nrollout: {verify: True}", "does not count failed requests"),
        ("proxy: {host: a, limits: {body_size: 1M}}", "`proxy.limits` does not apply"),
        ("proxy: {host: a, trusted_proxies: [10.0.0.1]}", "`proxy.trusted_proxies` does not"),
        ("proxy: {host: a, listen: '127.0.0.1:81'}", "on all addresses"),
        ("healthcheck: {path: /up}\nproxy: {host: a, protocol: h2c}", "probes with HTTP/1.1"),
        ("ports: [80]", "picks no port"),
        ("schedule: '1 * * * * *'", "five plain fields"),
        ("schedule: '0 0 L * *'", "five plain fields"),
    ] {
        on_cluster(line).assert_only_error(4 + line.lines().count(), part);
    }
    Folder::new("version: 2\nservice: a\nkubernetes: {}\ncommand: ./a")
        .assert_only_error(4, "no plain process");
}

#[test]
fn what_is_harmless_is_listed() {
    let lines = "ssh: {user: a}\nproxy: {host: a, listen: 81, sticky: FALSE}\nrollout: {standby: 1m, forks: 2, verify: False}";
    let warnings = on_cluster(lines).load(&RELEASE).unwrap().warnings;
    let keys: Vec<_> = warnings.iter().filter_map(|it| it.message.split('`').nth(1)).collect();
    assert_eq!(keys, ["ssh", "proxy.listen", "rollout.standby", "rollout.forks"]);
}

#[test]
fn a_group_is_in_one_namespace() {
    let folder = Folder::group(&["name: a, file: a.yml", "name: b, file: b.yml"])
        .member("a.yml", "a", "")
        .with("b.yml", "version: 2\nservice: b\nimage: b:1\nkubernetes: {}");
    assert!(folder.group_messages().contains("a.yml and b.yml are not in one namespace"));
}

#[test]
fn an_app_that_speaks_h2c_is_checked_by_a_connection() {
    let service = on_cluster("proxy: {host: a, port: 90, protocol: h2c}").service();
    assert_eq!(service.template.app.health.check, Some(Check::Tcp { port: 90 }));
}
