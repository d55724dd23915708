//! What becomes of Kamal's files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use cutover_spec::{Hook, Service, StepAction};

use crate::folder::{Folder, run};

fn kamal(text: &str) -> Folder {
    let mut folder = Folder::new().with("config/deploy.yml", text);
    folder.hosts = None;
    folder
}

#[test]
fn roles_an_accessory_erb_and_secrets() {
    let folder = kamal(include_str!("samples/rails/config/deploy.yml"))
        .with(".kamal/secrets", include_str!("samples/rails/.kamal/secrets"))
        .with(".kamal/secrets-common", "SIGNING_KEY='hunter2-$signing'")
        .with(".kamal/hooks/pre-deploy", "")
        .with(".kamal/hooks/post-deploy.sample", "")
        .with(".env", "MAIL_LOGIN=hunter2-mail")
        .with("Dockerfile", "FROM ruby")
        .with("db/setup.sql", "select 1;")
        .with("config/master.key", "hunter2-master")
        .with("vault.txt", "db hunter2-db\n");
    let outcome = folder.import_partial();
    insta::assert_snapshot!(outcome.text);
    let env = outcome.env("blog.job");
    assert_eq!(env["DATABASE_URL"], "postgres://blog:hunter2-db@blog-db/blog");
    assert_eq!([&env["SIGNING_KEY"], &env["MAIL_LOGIN"]], ["hunter2-$signing", "hunter2-mail"]);
    assert_eq!([&env["RAILS_MASTER_KEY"], &env["THREADS"]], ["hunter2-master", "10"]);
    assert_eq!(outcome.env("blog-db")["POSTGRES_PASSWORD"], "hunter2-db");
}

#[test]
fn a_lone_role_is_one_file_and_a_destination_is_a_group_of_its_own() {
    let base = "service: app\nimage: acme/app\nservers: [a]\nproxy: {ssl: true, host: app.test}
env: {clear: {A: base, B: base}, secret: [KEY, MIXED, ECHOED]}";
    let secrets = "KEY=hunter2-staging\nMIXED=$(pwd)$KEY\nECHOED=$(echo hunter2)";
    kamal(base).import().says("==> deploy.yml\nversion: 2\nservice: app\n");
    let mut folder = kamal(base)
        .with("config/deploy.staging.yml", "servers: [b, c]\nenv: {clear: {B: staging}}")
        .with(".kamal/secrets", "KEY=hunter2-production")
        .with(".kamal/secrets.staging", secrets);
    folder.sources = vec!["config/deploy.yml", "config/deploy.staging.yml"];
    let outcome = folder.import_partial();
    let values = ["base", "staging", "$ECHOED", "hunter2-staging", "$MIXED"];
    assert_eq!(Vec::from_iter(outcome.env("app").values()), values);
    outcome
        .says("    service: app\n    image: acme/app\n    hosts: [b, c]\n")
        .says("group: app-staging\n")
        .says("ssh:\n      user: root\n")
        .says("left out: .kamal/secrets.staging:2: MIXED: ")
        .says("  tls: true\n");
}

#[test]
fn servers_that_ruby_computes_must_be_named() {
    let mut folder = kamal("service: app\nimage: a\nservers: <%= `./list`.split %>");
    assert!(folder.refusal().contains("name the servers with `--hosts`"));
    folder.hosts = Some("a,b");
    folder
        .import_partial()
        .says("hosts: [a, b]")
        .says("config/deploy.yml:3: servers: it is computed by Ruby");
}

const TWO_ROLES: &str =
    "service: shop\nimage: a\nservers: {job: {hosts: [a], cmd: work}, web: [a, b]}\n";

#[test]
fn hooks_run_in_the_project_with_kamals_variables_around_all_roles() {
    let script =
        "#!/bin/sh\n# kamal runs this\necho $KAMAL_SERVICE_VERSION $KAMAL_HOSTS $(ls config)";
    let folder = kamal(TWO_ROLES)
        .with(".kamal/hooks/pre-deploy", script)
        .with(".kamal/hooks/post-deploy", script)
        .with(".kamal/hooks/.keep", "")
        .with(".kamal/hooks/pre-build.sample", "");
    fs::set_permissions(folder.path(".kamal/hooks/post-deploy"), Permissions::from_mode(0o755))
        .unwrap();
    let outcome = folder.import();
    let [web, job] = ["shop.web", "shop.job"].map(|name| outcome.service(name));
    let hooks = |role: &Service| Vec::from_iter(role.strategy.steps.all().map(|(hook, _)| hook));
    assert_eq!([web, job].map(hooks), [[Hook::BeforeDeploy], [Hook::AfterDeploy]]);
    assert!(job.membership.needs.contains(&web.name));
    let StepAction::Run(command) = &job.strategy.steps.at(Hook::AfterDeploy)[0].action else {
        panic!()
    };
    let env = [("CUTOVER_REVISION", "v1"), ("CUTOVER_HOSTS", "a b")];
    let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let printed = run(&["sh".into(), "-c".into(), command.clone()], &job.folder, &env);
    assert_eq!(printed, "shop@v1 a,b deploy.yml\n");

    let folder =
        kamal(TWO_ROLES).with(".kamal/hooks/pre-deploy", "bin/kamal app exec 'rails db:migrate'");
    assert!(folder.refusal().contains("pre-deploy:1: it runs `kamal`"));
}

#[test]
fn files_options_and_what_ruby_reads_are_carried_over() {
    let text = "service: shop
servers:
  web:
    hosts: [a]
    options: {user: app, cap-add: [NET_ADMIN], read-only: true, ulimit: 'nofile=10:20', add-host: 'db:10.0.0.1'}
logging: {options: {max-size: 1m}}
volumes: ['store:/store']
env: {clear: {PLACE: <%= `ls db`.strip %>, NOTE: <%= File.read('note').chomp %>}}
builder: {args: {RUBY: <%= File.read('.ruby-version').strip.delete_prefix('ruby-') %>}}
accessories:
  db: {image: 'postgres:16', host: a, files: ['db/first.sql:/init/first.sql'], volumes: ['store:/store']}";
    let folder = kamal(text).with("Dockerfile", "FROM ruby").with("db/first.sql", "select 1;");
    let outcome = folder.with(".ruby-version", "ruby-3.4.1\n").with("note", "hunter2\n");
    let outcome = outcome.import();
    outcome
        .says("RUBY: ")
        .says("3.4.1")
        .says("run_as: app")
        .says("KAMAL_VERSION: revision")
        .says("max-size: ");
    let env = outcome.env("shop.web");
    assert_eq!([env["PLACE"].trim(), &env["NOTE"]], ["first.sql", "hunter2"]);
    let options = &outcome.service("shop.web").template.app.options;
    assert!(
        options.read_only && options.cap_add.contains("NET_ADMIN") && options.ulimits.len() == 1
    );
    outcome.says("{path: /init/first.sql, content: {file: db/first.sql}}");
}

#[test]
fn a_certificate_comes_from_the_files_of_its_secrets() {
    let issued = cutover_testkit::Authority::generate().issue_for(&["shop.test"], 90);
    let text = "service: shop\nimage: a\nservers: [a]\nproxy: {host: shop.test, ssl: {certificate_pem: CERT, private_key_pem: KEY}}";
    let with = |secrets| {
        kamal(text)
            .with("tls/a.crt", &issued.certificate)
            .with("tls/a.key", &issued.key)
            .with(".kamal/secrets", secrets)
    };
    with("CERT=$(cat tls/a.crt)\nKEY=$(cat tls/a.key)")
        .import()
        .says("cert: tls/a.crt\n    key: tls/a.key");
    assert!(with("CERT=$(cat tls/a.crt)\nKEY=$KEY").refusal().contains("write `KEY=$(cat PATH)`"));

    // The key need not be on the machine that imports.
    let folder = with("CERT=$(cat tls/a.crt)\nKEY=$(cat tls/absent.key)");
    let imported = cutover_import::import(&folder.request()).unwrap();
    assert!(imported.notes.iter().any(|note| note.message.contains("`proxy.tls.key` does not")));
    imported.files.write().unwrap();
    let written = fs::read_to_string(folder.path("deploy.yml")).unwrap();
    assert!(written.contains("cert: tls/a.crt\n    key: tls/absent.key"), "{written}");
}
