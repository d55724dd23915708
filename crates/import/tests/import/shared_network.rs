//! Services that share a network, by `network_mode: service:NAME`, become one member.

use cutover_spec::RevisionSource;

use crate::folder::Folder;

#[test]
fn a_service_that_joins_another_is_its_sidecar_and_its_alias() {
    let folder = Folder::compose(
        "services:
  web: {build: ., ports: ['80:80']}
  Tail_Net:
    image: tailscale:1
    network_mode: service:web
    depends_on: [web, db]
    cap_add: [NET_ADMIN]
    command: [up, --key, $KEY]
    environment: {AUTH_KEY: $KEY, MODE: plain}
    volumes: ['state:/state']
    healthcheck: {test: check, start_period: 10m}
  db: {image: postgres}
  late: {image: a, depends_on: {Tail_Net: {condition: service_healthy}}}
volumes: {state: }",
    );
    let folder = folder.with("Dockerfile", "FROM a").with(".env", "KEY=hunter2-key");
    let outcome = folder.direct();
    assert_eq!(outcome.services.len(), 3);
    let web = outcome.service("web");
    let [sidecar] = &web.template.sidecars[..] else { panic!() };
    assert_eq!((sidecar.name.as_str(), sidecar.spec.vars["MODE"].as_str()), ("tail-net", "plain"));
    assert_eq!(sidecar.spec.command, ["up", "--key", "hunter2-key"]);
    assert!(web.secret_sources.contains_key("tail-net:AUTH_KEY"));
    assert!(web.template.secret_values().any(|secret| secret.expose() == "hunter2-key"));
    assert_eq!(Vec::from_iter(&web.template.networking.names.aliases), ["tail_net"]);
    assert!(sidecar.is_essential && sidecar.spec.health.check.is_some() && web.policy.recreates);
    assert_eq!(web.revision, RevisionSource::GitIfChanged);
    assert_eq!(web.template.app.health.timeout.as_secs(), 690);
    assert!(web.membership.needs.contains(&outcome.service("db").name));
    assert!(outcome.service("late").membership.needs.contains(&web.name));
}

#[test]
fn a_service_that_only_joins_gates_nothing_and_takes_the_policy_that_is_stated() {
    let folder = Folder::compose(
        "services:
  web: {image: a, ports: ['80:80'], restart: unless-stopped}
  metrics: {image: b, network_mode: 'service:web', healthcheck: {test: check}}",
    );
    for outcome in [folder.direct(), folder.import()] {
        let template = &outcome.service("web").template;
        let [metrics] = &template.sidecars[..] else { panic!() };
        assert!(!metrics.is_essential && metrics.spec.health.check.is_none());
        assert!(template.restart.follows(true));
    }
}

#[test]
fn a_service_that_sets_the_network_up_starts_first() {
    let folder = Folder::compose(
        "services:
  vpn: {image: vpn, cap_add: [NET_ADMIN], hostname: box, ports: ['81:81'], restart: always}
  fetch: {image: a, network_mode: 'service:vpn', environment: [PASSWORD=hunter2]}
  index: {image: b, network_mode: 'service:vpn', environment: [PASSWORD=hunter2-b]}",
    );
    for outcome in [folder.direct(), folder.import()] {
        assert_eq!(outcome.services.len(), 1);
        let template = &outcome.service("fetch").template;
        let sidecars = template.sidecars.iter().map(|sidecar| sidecar.name.as_str());
        assert_eq!(Vec::from_iter(sidecars), ["vpn", "index"]);
        assert!(template.sidecars[0].is_essential && !template.sidecars[1].is_essential);
        assert!(template.app.options.cap_add.is_empty());
        assert!(template.sidecars[0].spec.options.cap_add.contains("NET_ADMIN"));
        assert_eq!(template.app.options.hostname.as_deref(), Some("box"));
        assert_eq!(template.fixed_port(), Some(81));
        assert_eq!(Vec::from_iter(&template.networking.names.aliases), ["box", "index", "vpn"]);
    }
}

#[test]
fn what_one_replica_cannot_do_is_refused_by_name() {
    for (first, second, reason) in [
        ("build: .", "build: .", "b.network_mode: `b` would run beside `a` as a sidecar"),
        ("image: postgres", "image: redis", "though it is a database"),
        ("image: a, scale: 2", "image: b", "`a` does not have exactly one replica"),
        ("image: a, x-cutover: {kind: task}", "image: b", "`a` runs to its end"),
        ("image: a", "image: b, depends_on: {a: {condition: service_healthy}}", "`b` waits"),
        ("image: a", "image: b, x-cutover: {hosts: [c]}", "move that to `a`"),
        ("image: a", "image: b, stop_signal: INT", "remove `stop_signal`"),
        ("image: a", "image: b, volumes: [/data]", "give that volume a name"),
        ("image: a", "image: b, ports: ['1:1']", "b.ports: it has the network of `a`"),
        ("image: a, restart: always", "image: b, restart: 'no'", "b.restart: services that share"),
        ("image: a, network_mode: 'service:b'", "image: b", "names no service that runs here"),
        ("image: a, profiles: [other]", "image: b", "names no service that runs here"),
    ] {
        let text =
            format!("services:\n  a: {{{first}}}\n  b: {{network_mode: 'service:a', {second}}}");
        let refusal = Folder::compose(&text).with("Dockerfile", "FROM a").direct_refusal();
        assert!(refusal.contains(reason), "{first}; {second}: {refusal}");
    }
}
