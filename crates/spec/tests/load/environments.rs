//! `-e`: overlays, the group's name, and what cannot be inherited.

use cutover_spec::*;

use crate::folder::{CONTAINER, Folder, RELEASE, staging};

const OVERLAY: &str = "deploy.staging.yml";

fn shop() -> Folder {
    Folder::group(&["name: db, file: db/db.yml", "name: web, file: deploy.yml, needs: db"])
        .member("db/db.yml", "db", "kind: accessory")
        .member("deploy.yml", "web", "")
        .with("db/db.staging.yml", "")
        .with(OVERLAY, "replicas: 2")
}

#[test]
fn each_file_is_overlaid_before_the_next_extends_it() {
    let vars = |names: &str, value| {
        let vars: Vec<_> = names.chars().map(|name| format!("{name}: {value}")).collect();
        format!("env: {{vars: {{{}}}}}\n", vars.join(", "))
    };
    let folder = Folder::new(vars("CDE", 3) + "extends: base.yml")
        .with("base.yml", vars("ABCDE", 1) + CONTAINER)
        .with("base.staging.yaml", vars("BCDE", 2))
        .with("staging.yml", vars("DE", 4))
        .with(OVERLAY, vars("E", 5) + "extends: staging.yml\nservice: app");
    let values = |options: &Options<cutover_spec::Runnable>| {
        let service = folder.load(options).unwrap().service;
        (service.name.to_string(), service.template.app.vars.into_values().collect::<String>())
    };
    assert_eq!(values(&staging()), ("default-staging.app.web".into(), "12345".into()));
    assert_eq!(values(&RELEASE), ("default.app.web".into(), "11333".into()));
}

#[test]
fn a_member_is_in_the_environments_group_however_it_is_addressed() {
    let folder = shop();
    let group = load_group(&folder.path("group.yml"), &staging()).unwrap().group;
    let web = &group.members[1].service;
    assert_eq!((group.name.as_str(), web.replicas), ("shop-staging", 2));
    assert_eq!(web.membership.needs, ["shop-staging.db".parse().unwrap()].into());
    assert_eq!(folder.load(&staging()).unwrap().service, **web);
}

#[test]
fn a_groups_overlay_chooses_its_members() {
    let folder = shop().with("group.staging.yml", "services: [{name: db, file: db/db.yml}]");
    assert_eq!(load_group(&folder.path("group.yml"), &staging()).unwrap().group.members.len(), 1);
    assert!(folder.staging_messages().contains("the overlay of group.yml leaves it out"));
}

#[test]
fn every_member_needs_an_overlay() {
    let folder = shop();
    std::fs::remove_file(folder.path("db/db.staging.yml")).unwrap();
    let problems = load_group(&folder.path("group.yml"), &staging()).unwrap_err();
    assert!(folder.relative(problems).contains("there is no db/db.staging.yml for `-e staging`"));
}

#[test]
fn what_could_lead_to_production_is_refused() {
    let with = |base: &str, overlay: &str| Folder::container(base).with(OVERLAY, overlay);
    let volumes = "volumes:\n- own:/a\n- /etc/ssl:/b:ro\n- /srv/db:/c\n- {name: pg, path: /d, external: true}";
    let haproxy = "load_balancer: {haproxy: {delegate_to: lb, backend: web}}";
    let secret = "env: {secrets: {URL: {env: URL}}}";
    let refused = [
        Folder::container("").with("deploy.stagging.yml", ""),
        with("", "").with("deploy.staging.yaml", ""),
        with("", "service: other\nrole: qa"),
        with("", "extends: deploy.yml"),
        with(volumes, ""),
        with(haproxy, "load_balancer: {haproxy: {timeout: 5}}"),
        with("env: {vars: {URL: a}}", "env: {file: .env}").with(".env", "URL=hunter2"),
        with("", "ssh: ssh.yml").with("ssh.yml", "hosts: h2"),
        with("extends: a.yml", "").with("a.yml", "replicas: 2").with("a.staging.yml", "hosts: h2"),
        with(&format!("extends: a.yml\n{secret}"), "")
            .with("a.yml", "replicas: 2")
            .with("a.staging.yml", "env: {secrets: {URL: {env: STAGING_URL}}}"),
        with("build: .", "image: app:2").with("Dockerfile", ""),
        shop().with("group.staging.yml", "group: blog"),
        shop().with(
            "group.yml",
            format!(
                "{{version: 2, group: {}, services: {{name: a, file: deploy.yml}}}}",
                "g".repeat(56)
            ),
        ),
    ];
    insta::assert_snapshot!(refused.map(|it| it.staging_messages()).join("\n\n---\n\n"));

    for mended in [
        with(volumes, volumes),
        with("build: .", "image: app:2\nbuild: null").with("Dockerfile", ""),
        with("build: .", "image: app:2\nbuild: {}").with("Dockerfile", ""),
        with(haproxy, "load_balancer: {haproxy: {backend: staging}}"),
        with(haproxy, "load_balancer: null"),
        with(secret, "env: {file: .env, secrets: {URL: null}}").with(".env", "URL=a"),
        with("", "ssh: ssh.yml\nhosts: null").with("ssh.yml", "hosts: h2"),
    ] {
        assert_eq!(mended.staging_messages(), "");
    }
}

#[test]
fn no_secret_is_inherited_unless_the_overlay_names_it() {
    let looking = staging().with_purpose(Purpose::ADDRESS);
    for (base, key) in [
        ("env: {file: .env}", "env.file"),
        ("env: {secrets: {A: {env: A}}}", "env.secrets.A"),
        ("env: {secret_files: {A: {file: .env}}}", "env.secret_files.A"),
        ("volumes: [{path: /a, content: {env: A}}, {path: /b, content: text}]", "volumes.content"),
        ("volumes: [{path: /a, files: {a: {env: A}, b: text}}]", "volumes.files.a"),
        ("sidecars: [{name: s, image: s, env: {file: .env}}]", "sidecars.env.file"),
        (
            "init: [{name: s, image: s, volumes: {path: /a, content: {env: A}}}]",
            "init.volumes.content",
        ),
        ("proxy: {host: a.test, basic_auth: {me: {env: A}}}", "proxy.basic_auth.me"),
    ] {
        let direct = Folder::container(base);
        let extended = Folder::container("extends: base.yml").with("base.yml", base);
        let member = shop().member("deploy.yml", "web", base);
        for folder in [direct, extended, member] {
            let folder = folder.with(".env", "B=1").with(OVERLAY, "");
            let problems = folder.load(&staging()).unwrap_err();
            assert_eq!(problems.0.len(), 1, "{problems}");
            assert!(problems.to_string().contains(&format!("inherit `{key}`")), "{problems}");
            if folder.path("group.yml").exists() {
                assert!(load_group(&folder.path("group.yml"), &staging()).is_err(), "{base}");
            }
            assert!(folder.load(&looking).is_ok(), "{base}");
            assert_eq!(folder.with(OVERLAY, base).staging_messages(), "");
        }
    }
}

#[test]
fn an_environment_does_not_push_to_an_inherited_tag() {
    let folder = Folder::container("build: {push: true}").with("Dockerfile", "").with(OVERLAY, "");
    assert!(folder.staging_messages().contains("cannot inherit the `image` that it pushes"));
    assert_eq!(folder.with(OVERLAY, "image: app:staging").staging_messages(), "");
}

#[test]
fn an_overlay_is_no_file_to_deploy_unless_it_names_a_service() {
    for overlay in ["hosts: h2", "extends: ./deploy.yml"] {
        let folder = Folder::container("").with(OVERLAY, overlay);
        let problems = folder.relative(folder.load_file(OVERLAY).unwrap_err());
        assert!(problems.contains("use `-f deploy.yml -e staging`"), "{problems}");
    }
    assert!(Folder::container("").with(OVERLAY, CONTAINER).load_file(OVERLAY).is_ok());
}
