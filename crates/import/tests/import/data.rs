//! No import loses data or changes what the app does, unless it is told that it may.

use cutover_spec::{EphemeralSource, RestartPolicy};

use crate::folder::Folder;

fn compose(service: &str) -> Folder {
    Folder::compose(&format!("name: shop\nservices:\n  app:\n    image: a:1\n    {service}"))
}

fn kamal(more: &str) -> Folder {
    Folder::new()
        .with("config/deploy.yml", &format!("service: shop\nimage: a\nservers: [h]\n{more}"))
}

#[test]
fn what_the_app_would_miss_is_refused_by_name() {
    for (line, key) in [
        ("volumes: ['a:/a']", "app.volumes: `a` is not declared"),
        ("volumes: ['/a:/a:rshared']", "no option `rshared`"),
        ("volumes_from: ['container:b']", "app.volumes_from"),
        ("env_file: absent.env", "app.env_file"),
        ("entrypoint: []", "app.entrypoint"),
        ("secrets: [a]\nsecrets: {a: {external: true}}", "app.secrets"),
        ("post_start: [{command: a}]", "app.post_start"),
        ("network_mode: 'container:b'", "app.network_mode"),
        ("depends_on: [b]\n  b: {image: b, profiles: [off]}", "app.depends_on.b"),
        ("networks: {a: {ipv4_address: 10.0.0.2}}\nnetworks: {a: }", "a.ipv4_address"),
        ("networks: [a]\nnetworks: {a: {external: true}}", "networks.a"),
        ("networks: [a]\nnetworks: {a: {driver: macvlan}}", "networks.a"),
    ] {
        let folder = compose(line);
        let refusal = folder.refusal();
        assert!(
            refusal.contains(key) && folder.direct_refusal().contains(key),
            "{line}: {refusal}"
        );
        folder.import_partial().says("left out: ");
    }
    for (line, key) in [
        ("ssh: {user: app}\nvolumes: ['./state:/state']", "/home/app/state"),
        ("proxy: {forward_headers: true}", "proxy.forward_headers"),
        ("accessories: {db: {image: b, host: h, files: ['a.erb:/a']}}", "db.files"),
    ] {
        let refusal = kamal(line).refusal();
        assert!(refusal.contains(key) && refusal.contains("`--partial`"), "{line}: {refusal}");
    }
}

#[test]
fn what_changes_nothing_for_the_app_is_not_mentioned() {
    let text = compose(
        "command: work
    container_name: main
    networks: [back]
    environment: [UNSET]
    labels: {team: a}
    privileged: False
    logging: {options: {max-size: 1m}}
    deploy: {resources: {reservations: {memory: 1g}}}
networks: {back: {driver: bridge}}
volumes: {unused: {driver: other}}",
    )
    .import()
    .text;
    assert!(!text.contains("\ncheck:") && !text.contains("left out:"), "{text}");
    kamal("aliases: {c: app exec}\nregistry: {username: a}\nbuilder: {remote: b}\nlabels: {a: b}")
        .with("Dockerfile", "FROM a")
        .import();
}

#[test]
fn a_lone_writer_of_a_volume_stops_first() {
    for (line, recreates) in [
        ("volumes: ['/srv/a:/data']", true),
        ("volumes: ['a:/data']", true),
        ("volumes: [/data]", true),
        ("volumes: ['a:/data:ro', '/run/docker.sock:/run/docker.sock']", false),
        ("volumes: ['./data:/data']", true),
        ("volumes: ['a:/data']\n    deploy: {update_config: {order: start-first}}", false),
        ("x-cutover: {volumes: ['b:/data']}", true),
        ("x-cutover: {volumes: [{name: ./data, path: /data}]}", true),
        ("x-cutover: {volumes: ['b:/b:ro', {scratch: c, path: /c}]}", false),
        ("x-cutover: {sidecars: [{name: b, image: b, volumes: ['b:/data']}]}", true),
        ("x-cutover: {volumes: ['b:/data'], replicas: 2}", false),
        ("x-cutover: {replicas: 1}\n    scale: 2\n    volumes: ['a:/data']", true),
        ("x-cutover: {volumes: ['a:/data:ro']}\n    volumes: ['a:/data']", false),
        ("x-cutover: {volumes: ['b:/b:ro']}\n    volumes: ['a:/data']", true),
        ("working_dir: /\nx-cutover: {volumes: ['b:/data']}", true),
    ] {
        let outcome = compose(&format!("ports: ['80:80']\n    {line}\nvolumes: {{a: }}")).import();
        assert_eq!(outcome.service("app").policy.recreates, recreates, "{line}");
    }
}

#[test]
fn a_volume_on_several_hosts_is_refused_with_what_to_write_in_compose() {
    let project = |more: &str| {
        let part = "{type: volume, source: a, target: /data, volume: {subpath: part}}";
        let own = format!("x-cutover: {{hosts: [a, b], {more}}}");
        let mut folder =
            compose(&format!("volumes: [{part}, '/etc/ssl:/ssl:ro']\n    {own}\nvolumes: {{a: }}"));
        folder.hosts = None;
        folder
    };
    let fix = "volumes: [{name: a, path: /data, per_host: true, subpath: part}]";
    let refusal = project("").direct_refusal();
    assert!(refusal.contains(&format!("`x-cutover: {{{fix}}}` under the service")), "{refusal}");

    let outcome = project(fix).direct();
    let app = outcome.service("app");
    let targets = app.template.app.mounts.iter().map(|mount| mount.target.as_str());
    assert_eq!((Vec::from_iter(targets), app.hosts.len()), (vec!["/ssl", "/data"], 2));
    assert!(!app.template.keeps_image_volumes);
}

#[test]
fn internal_networks_keep_a_service_in_and_publish_none_of_its_ports() {
    let outcome = compose(
        "networks: [back]
    ports: ['80:80']
  edge: {image: b, networks: [back, default], dns: 192.0.2.53}
networks: {back: {internal: true}}",
    )
    .import();
    outcome.says("    networks: [back]\n").says("    networks: [back, default]\n");
    outcome.says("internal_networks: [back]").says("publishes nothing").says("192.0.2.53");
    let template = &outcome.service("app").template;
    assert!(template.proxy.is_none() && template.ports.is_empty());
}

#[test]
fn a_dockerfiles_volume_is_kept_for_compose_and_discarded_for_kamal_as_each_does() {
    let dockerfile = "FROM a\nVOLUME /app/uploads /named/";
    compose("build: .").with("Dockerfile", dockerfile).import().says("image_volumes: keep");
    let outcome = kamal("volumes: ['n:/named']").with("Dockerfile", dockerfile).import();
    let [scratch] = &outcome.service("shop").template.app.ephemeral_mounts[..] else { panic!() };
    assert!(
        scratch.target == "/app/uploads"
            && matches!(scratch.source, EphemeralSource::Scratch { .. })
    );
}

#[test]
fn a_hosts_path_keeps_its_label_for_selinux() {
    let long = "{type: bind, source: /c, target: /c, bind: {selinux: z}}";
    let outcome =
        compose(&format!("volumes: ['/a:/a:Z', '/b:/b:ro,z', {long}, 'n:/n:z']\nvolumes: {{n: }}"))
            .import();
    outcome.says("- /a:/a:z\n      - \"/b:/b:ro,z\"\n      - /c:/c:z\n      - n:/n\n");
    let outcome = kamal("volumes: ['/a:/a:z']").import();
    assert!(outcome.service("shop").template.app.mounts[0].relabels);
}

#[test]
fn data_on_the_hosts_stays_in_use() {
    let outcome = kamal(
        "volumes: ['./state:/state']\naccessories: {db: {image: b, host: h, directories: ['data:/d']}}",
    )
    .import();
    outcome.says("  - /root/state:/state\n").says("  - /root/shop-db/data:/d\n");
    compose("volumes: ['d:/d']\nvolumes: {d: {name: old}}").import().says("  - old:/d\n");
}

#[test]
fn options_of_the_engine_are_carried_over() {
    let outcome = compose("shm_size: 1gb\n    cap_add: [net_admin, CAP_SYS_PTRACE]").import();
    let options = &outcome.service("app").template.app.options;
    assert_eq!(options.shm_size, Some(1 << 30));
    assert_eq!(Vec::from_iter(&options.cap_add), ["NET_ADMIN", "SYS_PTRACE"]);
}

#[test]
fn how_a_container_is_entered_and_restarted_is_carried_over() {
    let lines =
        "entrypoint: /tick -v\n    user: root:5\n    working_dir: /srv\n    restart: on-failure:3
  extra: {image: b, profiles: [a]}
  other: {image: c, profiles: [b]}";
    let outcome = compose(lines).with(".env", "COMPOSE_PROFILES=x,a").import();
    let template = &outcome.service("app").template;
    assert_eq!(template.app.entrypoint, ["/tick", "-v"]);
    assert_eq!(
        (template.app.run_as.clone().unwrap().to_string(), template.restart),
        ("root:5".into(), RestartPolicy::OnFailure)
    );
    assert_eq!((template.app.working_dir.as_deref(), outcome.services.len()), (Some("/srv"), 2));
}
