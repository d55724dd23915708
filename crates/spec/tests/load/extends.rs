//! `extends`, and the rules by which one file is laid over another.

use cutover_spec::*;

use crate::folder::{CONTAINER, Folder, RELEASE};

fn over(base: &str, own: &str) -> Folder {
    Folder::new(format!("extends: base.yml\n{own}")).with("base.yml", format!("{CONTAINER}{base}"))
}

#[test]
fn the_result_is_that_of_one_file_with_the_merged_keys() {
    for (base, own, merged) in [
        ("replicas: 2", "", "replicas: 2"),
        ("replicas: 2", "replicas: 3", "replicas: 3"),
        ("replicas: 2", "replicas: null", ""),
        (
            "env: {vars: {A: a, B: b}}",
            "env: {vars: {B: 1.10, C: no}}",
            "env: {vars: {A: a, B: 1.10, C: no}}",
        ),
        ("env: {vars: {A: a, B: b}}", "env: {vars: {A: ~, B: 'null'}}", "env: {vars: {B: 'null'}}"),
        ("", "env: {vars: {A: null}}\nproxy: null", ""),
        ("env: {vars: {A: a}}", "env:\n  # vars: {A: b}", "env: {vars: {A: a}}"),
        ("volumes: [a:/a, b:/b]", "volumes: [c:/c]", "volumes: [c:/c]"),
        ("volumes: [a:/a]", "volumes: []", ""),
        (
            "volumes: {name: a, path: /a, read_only: true}",
            "volumes: {name: b, path: /b}",
            "volumes: b:/b",
        ),
        (
            "env: {secrets: {A: {file: /a}}}",
            "env: {secrets: {A: {env: B}}}",
            "env: {secrets: {A: {env: B}}}",
        ),
        (
            "healthcheck: {path: /, timeout: 5}",
            "healthcheck: {path: null, tcp: 1}",
            "healthcheck: {tcp: 1, timeout: 5}",
        ),
        ("rollout: {verify: {for: 5s}}", "rollout: {verify: false}", ""),
        (
            "x-a: &a {cpus: 1}\nresources: *a",
            "x-a: &a {memory: 1G}\nresources: {<<: *a}",
            "resources: {cpus: 1, memory: 1G}",
        ),
    ] {
        let Loaded { service, warnings } = over(base, own).load(&RELEASE).unwrap();
        let expected = Folder::container(merged).service();
        let parts = |it: Service| (it.template, it.replicas, it.policy, it.secret_sources);
        assert_eq!((parts(service), warnings), (parts(expected), vec![]), "{own}");
    }
}

#[test]
fn a_path_stays_relative_to_the_file_that_wrote_it() {
    let base = "ssh: {identity: id}\nenv: {file: .env, secrets: {A: {command: ./fetch}}}";
    let folder = Folder::new("extends: ../common/base.yml\nenv: {secrets: {B: {file: b}}}")
        .with("../common/base.yml", "extends: deep/root.yml")
        .with("../common/deep/root.yml", format!("{CONTAINER}{base}"))
        .with("../common/deep/.env", "C=c");
    let (service, deep) = (folder.service(), folder.path("../common/deep").canonicalize().unwrap());
    assert_eq!((service.folder, service.ssh.identity), (folder.path(""), Some(deep.join("id"))));
    let command = SecretSource::Command { words: vec!["./fetch".into()], folder: deep };
    assert_eq!(service.secret_sources["A"], command);
    assert_eq!(service.secret_sources["B"], SecretSource::File(folder.path("b")));
    assert_eq!(service.template.secrets["C"], Secret::new("c"));
}

#[test]
fn a_change_to_a_base_changes_the_content_revision() {
    let revision = |base| over(base, "").service().content_revision;
    assert_eq!(revision("replicas: 2"), revision("replicas: 2"));
    assert_ne!(revision("replicas: 2"), revision("replicas: 3"));
}

#[test]
fn each_problem_is_shown_in_the_file_that_has_it() {
    let base = "stop: {signal: STOP}\nproxy: {host: a, prot: 1}\nreplicas: 2";
    let wrong = over(base, "stop: {timeout: soon}\nreplica: null\nhosts:\n");
    let slip = over("env: {secrets: {TOKEN: {env: A}}}", "env: {secrets: {TOKN: null}}");
    let circle = over("extends: a/b.yml", "").with("a/b.yml", "extends: ../base.yml");
    let others = ["extends: deploy.yml", "extends: absent.yml", "extends: [a.yml, b.yml]"];
    let others = others.map(Folder::new).into_iter().chain([over("", "").with("base.yml", "- a")]);
    let all = [wrong, slip, circle].into_iter().chain(others).map(|it| it.messages());
    insta::assert_snapshot!(all.collect::<Vec<_>>().join("\n\n---\n\n"));
}

#[test]
fn ten_bases_are_the_most() {
    let chain = |count: usize| {
        let link =
            |folder: Folder, n| folder.with(&format!("{n}.yml"), format!("extends: {}.yml", n + 1));
        (1..count)
            .fold(Folder::new("extends: 1.yml"), link)
            .with(&format!("{count}.yml"), CONTAINER)
    };
    assert_eq!(chain(10).service().name.to_string(), "default.app.web");
    chain(11).assert_only_error(1, "more than 10 files deep");
}

#[test]
fn roles_of_one_base_are_members_by_their_merged_names() {
    let folder =
        Folder::group(&["name: web, file: deploy.yml", "name: jobs, file: deploy.jobs.yml"])
            .member("deploy.yml", "app", "proxy: {host: a}")
            .with("deploy.jobs.yml", "extends: deploy.yml\nrole: jobs\nproxy: null");
    let members = folder.load_group().unwrap().group.members;
    assert_eq!(members[1].service.name.to_string(), "shop.app.jobs");
    assert_eq!(members[1].service.template.proxy, None);
    assert_eq!(folder.load_file("deploy.jobs.yml").unwrap().service, members[1].service);
}

#[test]
fn a_build_keeps_its_folder_under_a_block_that_names_none() {
    for (base, context) in [("app", "shared/app"), ("{args: {A: a}}", "shared")] {
        let folder = Folder::new("extends: shared/base.yml\nbuild: {target: top}")
            .with("shared/base.yml", format!("{CONTAINER}build: {base}"))
            .with("Dockerfile", "")
            .with(&format!("{context}/Dockerfile"), "");
        let ArtifactSource::Build { build, .. } = folder.load(&RELEASE).unwrap().service.origin
        else {
            panic!("nothing is built")
        };
        assert_eq!((build.context, build.target), (folder.path(context), Some("top".into())));
    }
}
