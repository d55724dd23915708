//! Which of a Compose file's ports go through the proxy, and what another proxy's labels become.

use crate::folder::Folder;

/// The route, and then what is published.
fn ways_in(keys: &str) -> String {
    let outcome = Folder::compose(&format!(
        "services:\n  w: {{{keys}}}\n  other: {{image: a, environment: [A=http://w:81/a]}}"
    ))
    .direct();
    let template = &outcome.service("w").template;
    let route = template
        .proxy
        .iter()
        .map(|proxy| format!("http {}:{}", proxy.listen.unwrap().port, proxy.port));
    let balanced =
        template.networking.tcp_ports.iter().map(|port| format!("tcp {}", port.listen.port));
    let published =
        template.ports.iter().map(|port| format!("{}:{}", port.address, port.container));
    route.chain(balanced).chain(published).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_plain_http_goes_through_the_proxy() {
    for (keys, expected) in [
        ("image: a, ports: ['25565:25565']", "0.0.0.0:25565"),
        ("image: a, ports: ['3000:3000', '8080:80']", "http 8080:80, 0.0.0.0:3000"),
        ("image: a, ports: ['3000:3000', '22:22']", "0.0.0.0:3000, 0.0.0.0:22"),
        ("image: a, ports: ['3000:3000']", "http 3000:3000"),
        ("image: a, ports: ['80:80/udp']", "0.0.0.0:80"),
        ("image: a, ports: ['9:81']", "http 9:81"),
        ("image: a, ports: ['9:7'], healthcheck: {test: 'curl localhost:7/up'}", "http 9:7"),
        ("image: a, ports: ['9:7'], environment: ['URL=http://a.example.com:9/']", "http 9:7"),
        (
            "image: a, ports: ['9:8080'], healthcheck: {test: 'curl https://localhost:8080'}",
            "0.0.0.0:8080",
        ),
        ("image: a, ports: [{published: 9, target: 7, app_protocol: http}]", "http 9:7"),
        ("image: a, ports: [{published: 9, target: 80, app_protocol: tcp}]", "0.0.0.0:80"),
        ("image: a, ports: ['80:80', '443:443']", "0.0.0.0:80, 0.0.0.0:443"),
        ("image: 'nginx:1', ports: ['80:80']", "0.0.0.0:80"),
        ("image: a, ports: ['9:9'], scale: 2", "tcp 9"),
        ("image: a, ports: ['80:80'], network_mode: host", ""),
        ("image: elasticsearch, ports: ['8080:8080']", "127.0.0.1:8080"),
        ("image: acme/store, ports: ['9:5432']", "127.0.0.1:5432"),
        ("image: postgres, ports: ['0.0.0.0:5432:5432']", "0.0.0.0:5432"),
    ] {
        assert_eq!(ways_in(keys), expected, "{keys}");
    }
}

#[test]
fn a_port_that_is_only_presumed_to_be_http_must_prove_it_whatever_the_check() {
    let project = |keys: &str| Folder::compose(&format!("services: {{w: {{image: a, {keys}}}}}"));
    for (keys, must_prove) in [
        ("ports: ['5000:5000']", true),
        ("ports: ['9:8080'], healthcheck: {test: check}", true),
        ("ports: ['9:8080'], healthcheck: {disable: true}", true),
        ("ports: ['9:8080'], x-cutover: {healthcheck: {command: check}}", true),
        ("ports: ['9:7'], environment: ['URL=http://w:7']", true),
        ("ports: [{published: 9, target: 8080, app_protocol: http}]", false),
        ("ports: [{published: 9, target: 8080, app_protocol: tcp}]", false),
    ] {
        let outcome = project(keys).direct();
        let probes = &outcome.service("w").template.app.health.probes;
        assert_eq!((probes.requires_http, outcome.text.as_str()), (must_prove, ""), "{keys}");
    }
    let mut for_cluster = project("ports: ['9:8080'], x-cutover: {kubernetes: {}}");
    for_cluster.hosts = None;
    assert!(for_cluster.direct_refusal().contains("target: 8080, app_protocol: http}`, or `tcp`"));
}

fn labelled(keys: &str, more: &str) -> Folder {
    let networks = "networks: {edge: {external: true}}";
    Folder::compose(&format!(
        "services:\n  w:\n    image: a\n    networks: [edge]\n    {keys}\n{more}{networks}"
    ))
}

const TRAEFIK: &str = "expose: [8000]
    labels:
      team: blue
      traefik.http.routers.w.rule: (Host(`a.test`) || Host(`b.test`)) && PathPrefix(`/app`)
      traefik.http.routers.w.tls.certResolver: le
      traefik.http.routers.w.middlewares: strip@docker
      traefik.http.middlewares.strip.stripprefix.prefixes: /app";

#[test]
fn settings_for_another_proxy_become_a_route() {
    let caddy = "labels: {caddy: 'a.test, b.test', caddy.reverse_proxy: '{{upstreams 8000}}'}";
    let nginx = "environment: {VIRTUAL_HOST: 'a.test,b.test', VIRTUAL_PORT: 8000, LETSENCRYPT_HOST: a.test}";
    for keys in [TRAEFIK, caddy, nginx] {
        let outcome = labelled(keys, "").import();
        outcome.says("host: [a.test, b.test]\n      port: 8000\n").says("tls: true");
    }
    let outcome = labelled(TRAEFIK, "").import();
    outcome.says("path: /app\n      strip_path: true");
    assert_eq!(Vec::from_iter(outcome.service("w").template.app.options.labels.keys()), ["team"]);
}

#[test]
fn a_label_that_would_guard_or_narrow_a_route_is_never_dropped() {
    for label in [
        "traefik.http.routers.x.middlewares: login@file",
        "traefik.http.middlewares.strip.basicauth.users: 'ann:hunter2'",
        "traefik.http.routers.x.rule: Host(`a.test`) && ClientIP(`10.0.0.0/8`)",
        "traefik.http.routers.x.rule: Host(`c.test`)",
        "traefik.tcp.routers.x.rule: HostSNI(`*`)",
    ] {
        let refusal = labelled(&format!("{TRAEFIK}\n      {label}"), "").direct_refusal();
        assert!(refusal.contains("x-cutover.proxy"), "{label}: {refusal}");
    }
}

#[test]
fn a_project_with_its_own_proxy_keeps_its_labels() {
    let own = "  edge: {image: 'traefik:3', ports: ['80:80'], networks: [edge]}\n";
    let outcome = labelled(TRAEFIK, own).direct();
    assert!(outcome.services.iter().all(|service| service.template.proxy.is_none()));
    let labels = &outcome.service("w").template.app.options.labels;
    assert_eq!(labels["traefik.http.routers.w.middlewares"], "strip@docker");
}
