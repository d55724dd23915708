//! The files that a build or `files` must leave out.

use std::os::unix::fs::symlink;

use cutover_spec::*;

use crate::folder::{Folder, PROCESS, staging};

fn paths(service: &Service, folder: &Folder) -> Vec<String> {
    let paths = service.secret_paths.within(&folder.path(""));
    paths.iter().map(|path| path.display().to_string()).collect()
}

#[test]
fn every_source_is_found_in_all_members_and_environments() {
    let web = "extends: base.yml\nbuild: {secrets: {npm: {file: s/build}}}\nssh: ssh.yml\n\
               env: {file: .env}\nregistry: {username: me, password: {file: s/registry}}\n\
               notify: {url: {file: s/webhook}}";
    let other = "env: {secrets: {A: {file: s/variable}, B: {command: [cat, s/cat]}},\n  \
                 secret_files: {C: {file: s/file}, D: {command: [sh, s/plain]}}}\n\
                 sidecars: [{env: {file: s/sidecar}}]\ninit: {volumes: [{content: {file: s/content}}]}\n\
                 volumes: [{files: {a: {file: s/files}, file: s/plain}}]\n\
                 proxy: {tls: {cert: s/plain, key: s/tls}, basic_auth: {me: {file: s/password}}}\n\
                 etcd: {key: s/etcd}\ninventory: hosts.ini";
    let mut secrets = Vec::from_iter(
        "base build cat content db etcd file files identity inventory password registry sidecar \
         staging target tls variable webhook worker"
            .split(' ')
            .map(|name| format!("s/{name}")),
    );
    secrets.push("deploy/secrets/unused".into());
    let mut folder = Folder::group(&["name: db, file: db/db.yml", "name: web, file: deploy.yml"])
        .member("db/db.yml", "db", "kind: accessory\nenv: {file: ../s/db}")
        .with("db/db.staging.yml", "env: null")
        .member("deploy.yml", "web", web)
        .with("base.yml", "env: {secrets: {E: {file: s/base}}}")
        .with("deploy.staging.yml", "env: {file: s/staging, secrets: null}")
        .with("deploy.qa.yml", other)
        .member("worker.yml", "worker", "env: {file: s/worker}")
        .with("ssh.yml", "identity: s/identity")
        .with("Dockerfile", "")
        .with("s/plain", "");
    let key = folder.path("s/inventory");
    folder = folder.with("hosts.ini", format!("h1 ansible_ssh_private_key_file={}", key.display()));
    for name in &secrets {
        folder = folder.with(name, "A=1");
    }
    symlink("link", folder.path(".env")).unwrap();
    symlink("s/target", folder.path("link")).unwrap();
    secrets.extend([".env".into(), "link".into()]);
    secrets.sort();

    assert_eq!(paths(&folder.service(), &folder), secrets);
    assert_eq!(paths(&folder.load(&staging()).unwrap().service, &folder), secrets);
    assert_eq!(paths(&folder.load_group().unwrap().group.members[1].service, &folder), secrets);
}

#[test]
fn files_may_list_a_secret_after_its_folder() {
    let with = |files: &str| {
        let env = "env: {file: .env, secrets: {A: {file: key}}}";
        Folder::new(format!("{PROCESS}files: {files}\n{env}")).with(".env", "B=1").with("key", "")
    };
    let folder = with("[., .env]");
    assert_eq!(paths(&folder.service(), &folder), ["key"]);
    with("[., absent]").assert_only_error(5, "list the folder first");
}
