//! Relative mounts: what is sent for them, and what they become.

use std::process::Command;

use cutover_spec::{EphemeralSource, FileContent, SentFiles, Service};

use crate::folder::{ADDRESS, Folder};

const DATABASE: &[u8] = b"SQLite format 3\0";

fn git(folder: &Folder, arguments: &str) {
    let output =
        Command::new("git").args(arguments.split(' ')).current_dir(folder.path("")).output();
    assert!(output.unwrap().status.success());
}

/// Each as `PATH: ENTRIES`.
fn sent(service: &Service) -> Vec<String> {
    let describe = |files: &cutover_spec::ProjectFiles| {
        let names: Vec<_> = files.entries.iter().map(|name| name.to_str().unwrap()).collect();
        format!("{}: {}", files.path, names.join(" "))
    };
    service.project_files.iter().map(describe).collect()
}

/// Each as `VOLUME[/SUBPATH] TARGET`.
fn volumes(service: &Service) -> Vec<String> {
    let describe = |mount: &cutover_spec::Mount| {
        let subpath = mount.subpath.as_ref().map(|path| format!("/{path}")).unwrap_or_default();
        format!("{}{subpath} {}", mount.source.name(), mount.target)
    };
    service.template.app.mounts.iter().map(describe).collect()
}

#[test]
fn local_data_and_secrets_stay_behind_with_and_without_a_checkout_unless_a_mount_names_the_file() {
    let folder = Folder::container(
        "env: {file: src/.env}\nvolumes: ['./src:/app', './data:/data', './src/.env:/.env:ro', './pg:/pg', './new:/new']",
    );
    let folder = (folder
        .with(".gitignore", "/data\n*.log\n")
        .with("data/app.db", DATABASE)
        .with("pg/.keep", ""))
    .with("src/.env", "A=b")
    .with("src/a.log", "local")
    .with("src/lib/logo.png", b"\x89PNG\0");
    for command in ["--version", "init -q", "add ."] {
        git(&folder, command);
        let service = folder.service();
        assert_eq!(sent(&service), ["./src: lib lib/logo.png", "./src/.env: .env"]);
        assert_eq!(
            volumes(&service),
            ["app.path.src /app", "app.path.data /data", "app.path.pg /pg", "app.path.new /new"]
        );
        assert_eq!(service.template.app.mounts[1].project.as_ref().unwrap().files, SentFiles::None);
        assert_eq!(service.project_files[0].has_untracked, command != "add .");
        assert!(folder.messages().contains("`./data` starts empty"));
        assert_eq!(volumes(&folder.load(&ADDRESS).unwrap().service), volumes(&service));
    }
}

#[test]
fn what_may_be_a_local_database_is_refused_until_the_file_or_git_says_what_it_is() {
    let with =
        |item: &str| Folder::container(&format!("volumes: [{item}]")).with("data/app.db", DATABASE);
    let unknown = with("'./data:/data'");
    for words in ["git does not track app.db, which is binary", "send: false", "send: true"] {
        unknown.assert_only_error(5, words);
    }
    assert!(sent(&with("{name: ./data, path: /data, send: false}").service()).is_empty());
    git(&unknown, "init -q");
    git(&unknown, "add .");
    for known in
        [unknown, with("{name: ./data, path: /data, send: true}"), with("'./data:/data:ro'")]
    {
        assert_eq!(sent(&known.service()), ["./data: app.db"]);
    }
}

#[test]
fn text_that_a_checkout_does_not_track_is_sent_only_beside_tracked_files_of_its_kind() {
    let folder = Folder::container("volumes: ['./site:/site']").with("site/index.php", "a");
    for command in ["init -q", "add .", "-c user.name=t -c user.email=t@example.test commit -qm t"]
    {
        git(&folder, command);
    }
    assert!(folder.service().project_files[0].is_tracked);
    let folder = folder.with("site/new.php", "b");
    assert!(!folder.service().project_files[0].is_tracked);
    assert_eq!(sent(&folder.service()), ["./site: index.php new.php"]);
    let folder = folder.with("site/orders/17.json", "{}");
    folder.assert_only_error(5, "git does not track orders/17.json");
    let folder = folder.with(".gitignore", "orders");
    assert_eq!(sent(&folder.service()), ["./site: index.php new.php"]);
}

#[test]
fn files_at_the_top_of_the_project_are_no_data_though_they_are_not_committed_yet() {
    let folder = Folder::container("volumes: ['.:/app']").with("app.py", "a");
    for command in
        ["init -q", "add app.py", "-c user.name=t -c user.email=t@example.test commit -qm t"]
    {
        git(&folder, command);
    }
    let folder = folder.with("NOTES.md", "a").with(".cutover/schema.json", "{}");
    assert_eq!(folder.service().project_files.len(), 1);
    folder.with("orders/17.yml", "a: b").assert_only_error(5, "git does not track orders/17.yml");
}

#[test]
fn a_file_in_a_written_folder_is_mounted_alone_only_if_it_is_the_projects_and_only_read() {
    let with = |item: &str| {
        Folder::container(&format!("volumes: ['./data:/data', '{item}']"))
            .with(".gitignore", "*.db\n")
            .with("data/app.db", DATABASE)
            .with("data/conf", "a")
    };
    for item in ["./data/app.db:/app.db", "./data/app.db:/app.db:ro", "./data/conf:/conf"] {
        with(item).assert_only_error(5, "mount the folder `./data`");
    }
    assert_eq!(with("./data/conf:/conf:ro").messages(), "");
}

#[test]
fn a_folder_that_would_always_be_empty_is_refused() {
    let folder = Folder::container("volumes: ['./dist:/html:ro']")
        .with(".gitignore", "dist")
        .with("dist/a", "a");
    folder.assert_only_error(5, "send: true");
}

#[test]
fn a_folder_of_the_home_is_left_to_the_host() {
    for item in ["~/no-such-saves:/saves", "~/no-such-saves:/saves:ro"] {
        let service = Folder::container(&format!("volumes: ['{item}']")).service();
        let project = service.template.app.mounts[0].project.as_ref().unwrap();
        assert_eq!((&*project.path, &project.files), ("~/no-such-saves", &SentFiles::None));
    }
}

#[test]
fn members_share_a_path_that_one_writes_and_each_gets_a_copy_of_any_other() {
    let folder = Folder::group(&["name: php, file: php/deploy.yml", "name: web, file: web.yml"])
        .member("php/deploy.yml", "php", "volumes: ['../src:/app', '../src/up/:/up']")
        .member("web.yml", "web", "volumes: ['./src/public:/public:ro', './conf:/conf:ro']")
        .with("src/public/a", "a")
        .with("src/up/b", "b")
        .with("conf/c", "c");
    let group = folder.load_group().unwrap().group;
    let [php, web] = [0, 1].map(|index| &group.members[index].service);
    let inner = php.template.app.mounts[1].source.name();
    assert_eq!(
        volumes(php),
        ["path.src /app".to_owned(), format!("{inner} /app/up"), format!("{inner} /up")]
    );
    assert_eq!(sent(php), ["./src: public public/a", "./src/up: b"]);
    assert_eq!(volumes(web), ["path.src/public /public"]);
    assert_eq!(sent(web), ["./src: public public/a", "./conf: c"]);
    assert!(matches!(
        web.template.app.ephemeral_mounts[0].source,
        EphemeralSource::Project { file: None, .. }
    ));
    assert_eq!(folder.load_file("web.yml").unwrap().service.template, web.template);
}

#[test]
fn a_volume_on_several_hosts_must_say_that_each_has_its_own() {
    let with = |lines: &str| {
        Folder::new(format!("version: 2\nservice: a\nimage: a:1\nhosts: [h1, h2]\n{lines}\n"))
            .with("conf/a", "a")
    };
    for name in ["data", "./data", "./conf"] {
        let folder = with(&format!("volumes: ['{name}:/data']"));
        folder.assert_only_error(5, &format!("{{name: {name}, path: /data, per_host: true}}"));
        let running = folder.load(&ADDRESS).unwrap().service;
        let said = with(&format!("volumes: [{{name: {name}, path: /data, per_host: true}}]"));
        assert_eq!(said.load(&ADDRESS).unwrap().service.template, running.template);
        assert_eq!(said.messages(), "");
    }
    for lines in [
        "volumes: ['a:/a:ro', '/srv:/srv', './conf:/conf:ro']",
        "volumes: ['a:/a']\nplacement: daemon",
    ] {
        assert_eq!(with(lines).messages(), "");
    }
}

#[test]
fn a_cluster_gets_read_only_text_and_refuses_the_rest() {
    let with = |item: &str| {
        let file = format!(
            "version: 2\nservice: a\nimage: a:1\nkubernetes: {{}}\nvolumes: [{item}]\nsingleton: true\n"
        );
        Folder::new(file).with("conf/d/a", "a").with("bin/b", DATABASE)
    };
    let service = with("'./conf:/conf:ro', './bin/../conf/d/a:/a:ro', './data:/data'").service();
    let sources: Vec<_> =
        service.template.app.ephemeral_mounts.iter().map(|mount| mount.source.clone()).collect();
    let folder = EphemeralSource::Folder([("d/a".into(), FileContent::Text("a".into()))].into());
    assert_eq!(sources, [folder, EphemeralSource::File(FileContent::Secret)]);
    assert!(service.secret_sources.contains_key("/a") && service.project_files.is_empty());
    assert_eq!(volumes(&service), ["a.path.data /data"]);
    with("'./conf:/conf'").assert_only_error(5, "`:ro`");
    with("'./bin:/b:ro'").assert_only_error(5, "b is binary");
}

#[test]
fn an_environment_does_not_inherit_a_written_folder_of_the_home() {
    for (item, overlay, is_refused) in [
        ("'~/no-such-saves:/saves'", "replicas: 1", true),
        ("'~/no-such-saves:/saves:ro'", "replicas: 1", false),
        ("'~/no-such-saves:/saves'", "volumes: ['~/no-such-saves:/saves']", false),
        ("{name: ~/no-such-saves, path: /saves, send: true}", "replicas: 1", false),
    ] {
        let folder = Folder::container(&format!("volumes: [{item}]"));
        let messages = folder.with("deploy.staging.yml", overlay).staging_messages();
        assert_eq!(messages.contains("cannot inherit the host's ~/"), is_refused, "{messages}");
    }
    let seeded = Folder::container("volumes: [{name: ~/no-such-saves, path: /saves, send: true}]");
    assert_eq!(seeded.service().template.app.mounts[0].project.as_ref().unwrap().in_home(), None);
}

#[test]
fn an_environment_does_not_inherit_a_mounted_file_of_secrets() {
    let folder = Folder::container("env: {file: live.env}\nvolumes: ['./live.env:/.env:ro']");
    let folder = folder.with("live.env", "A=b").with("deploy.staging.yml", "env: {file: null}");
    assert!(folder.staging_messages().contains("cannot inherit the mount of a file of secrets"));
}
