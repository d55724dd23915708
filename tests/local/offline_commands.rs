//! `init`, `import`, `completions` and `man`, none of which reaches a host.

use std::fs;

use cutover_testkit::{Local, MARKER, Project, assert_no_marker};

use crate::ARTIFACTS;

fn bare_project(local: &Local, name: &str) -> Project {
    let project = local.project(name);
    fs::remove_file(project.path("deploy.yml")).unwrap();
    project
}

fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

#[test]
fn init_takes_what_the_folder_tells_and_overwrites_nothing() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "checkout");
    let error = project.run("init --json").error(2, "usage");
    assert!(error["hint"].as_str().unwrap().contains("--image IMAGE, --hosts USER@HOST, --port"));

    project
        .write("Dockerfile", "FROM a\nEXPOSE 3000\nHEALTHCHECK CMD curl http://localhost:3000/up");
    project.sh("git init -q && git remote add origin git@example.test:acme/My.App.git").ok();
    for (flags, complaint) in [
        ("--hosts a --domain https://a.test", "is not a host name"),
        ("--hosts a --health-path up", "start it with `/`"),
    ] {
        project.run(&format!("init {flags}")).exits(2).says(complaint);
        assert!(!project.path("deploy.yml").exists() && !project.path(".cutover").exists());
    }
    project.run("init --hosts root@a.test").ok().says("next: cutover deploy");
    let expected = r#"# yaml-language-server: $schema=.cutover/schema.json
version: 2
service: my-app
build: .
hosts: [root@a.test]
replicas: 1
healthcheck:
  path: /up
  allow_redirect: true
proxy:
  host: "*"
  port: 3000
rollout:
  shadow:
    requests: [/]
    copy_traffic: false
  verify: true
"#;
    assert_eq!(read(&project, "deploy.yml"), expected);
    assert_eq!(read(&project, ".cutover/schema.json"), project.run("schema").ok().stdout);
    project.run("validate").ok().never_says("warning");
    project.run("init --hosts other").exits(2).says("deploy.yml exists already");
    assert_eq!(read(&project, "deploy.yml"), expected);

    let data = project.run("init -f worker.yml --worker --service jobs --hosts a --json").data();
    assert_eq!(data["files"].as_array().unwrap().len(), 1);
    project.run("validate -f worker.yml").ok().says("default.jobs.web").never_says("warning");
}

#[test]
fn init_writes_a_group_to_which_a_database_is_one_more_line() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    project.write("Dockerfile", "FROM a\nEXPOSE 3000");
    project.run("init -f group.yml --hosts a").ok().says("next: cutover deploy");
    let file = read(&project, "group.yml");
    let start = "group: shop\ndefaults:\n  hosts: [a]\nservices:\n  web:\n    build: .\n";
    assert!(file.contains(start), "{file}");
    let schema = project.run("schema group").ok().stdout;
    assert_eq!(read(&project, ".cutover/group.schema.json"), schema);
    project.write("group.yml", &format!("{file}  db: {{kind: accessory, image: 'postgres:17'}}"));
    project.run("validate").ok().says("shop.web.web").says("shop.db").never_says("warning");

    project.sh("rm group.yml").ok();
    project.write("compose.yaml", "services: {db: {image: postgres}}");
    project.run("init --hosts a").ok().says("read deploy.yml in place of compose.yaml");
}

#[test]
fn init_asks_on_a_terminal_until_the_answers_are_valid() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "site");
    project.write("Dockerfile", "FROM a\nEXPOSE 3000 9090");
    let mut terminal = project.start_on_terminal("init", 24, 100);
    terminal.wait_for("Which servers");
    terminal.press("\x04");
    assert_eq!(terminal.exit_code(), Some(2));

    let mut terminal = project.start_on_terminal("init --domain site.test", 24, 100);
    for (question, answer) in [
        ("Which servers", "not a host\n"),
        ("is not a host", "root@a.test, b.test\n"),
        ("(3000, 9090, or `none`)", "9090\n"),
    ] {
        terminal.wait_for(question);
        terminal.press(answer);
    }
    assert_eq!(terminal.exit_code(), Some(0));
    project.run("validate").ok().says("default.site.web").says("on root@a.test, b.test");
    assert!(read(&project, "deploy.yml").contains("  host: site.test\n  port: 9090\n"));
}

#[test]
fn init_keeps_what_the_dockerfile_declares_a_volume() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "notes");
    project.write("Dockerfile", "FROM a\nEXPOSE 80\nVOLUME [\"/app/uploads\"]\n");
    project.run("init --hosts a --service notes").ok().says("volumes keep /app/uploads");
    let file = read(&project, "deploy.yml");
    assert!(file.contains("- notes-app-uploads:/app/uploads\n"), "{file}");
    assert!(file.contains("recreate: true"), "{file}");
}

#[test]
fn import_lists_what_it_left_out_and_git_sees_no_secret() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    project.run("import").exits(2).says("name the file to import");
    project.write(".gitignore", "/.env\n");
    project.write(".env", &format!("WORD={MARKER}"));
    project.write(
        "compose.yml",
        "services:\n  web:\n    image: a\n    volumes_from: [b]\n    environment: [A=a$WORD]",
    );
    project.run("import").exits(2).says("compose.yml:4").says("`--partial`");
    project.run("import --dry-run --partial").ok().says("would write group.yml");
    assert!(!project.path("deploy").exists());

    let outcome = project.run("import --hosts root@a.test --partial").ok().says_in_order(&[
        "wrote group.yml (group)",
        "not carried over:\n  compose.yml:4: services.web.volumes_from: ",
        "next: cutover deploy",
    ]);
    assert_no_marker(&outcome.printed());
    project.run("validate").ok().never_says("warning");
    project.commit();
    assert_no_marker(&project.sh("git show").ok().says("group.yml").stdout);

    project.sh("rm group.yml").ok();
    project.run("import --partial").exits(2).says("deploy/secrets/A: the file exists already");
    assert!(!project.path("group.yml").exists());
    let data = project.run("import compose.yml --into other --partial --json").data();
    assert_eq!((&data["left_out"][0]["line"], &data["format"]), (&4.into(), &"compose".into()));
    project.run("validate -f other/group.yml").ok();
}

#[test]
fn init_takes_the_port_of_a_web_server_and_a_check_that_follows_redirects() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "site");
    project.write("Dockerfile", "FROM nginx:alpine\nHEALTHCHECK CMD curl -fL http://localhost");
    project.run("init --hosts a").ok();
    project.sh("cat deploy.yml").ok().says("port: 80\n").says("allow_redirect: true");
}

#[test]
fn compose_files_are_taken_where_there_is_none_of_ours() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    project.write("compose.yaml", "services: {web: {image: a}}");
    project.write("compose.override.yaml", "services: {dev: {image: a}}");
    project.write("prod.yaml", "services: {prod: {image: a}}\nx-cutover: {hosts: [b]}");
    project.run("validate").ok().says("compose.yaml is valid");
    project.run("plan").exits(2).says("names no server");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a},
  spec: {containers: [{name: a, image: 'a:1'}]}}";
    project.write("pod.yaml", pod);
    project.run("validate -f pod.yaml").ok().says("on HOST");
    project.run("validate --hosts a").ok().says("compose.yaml is valid").says("web -> dev");
    project.run("validate -f compose.yaml -f prod.yaml").ok().says("order: web -> prod");

    project.write("deploy.yml", "version: 2\nservice: own\nimage: a");
    project.run("validate --hosts a").ok().says("default.own.web");
    project.run("validate -f deploy.yml -f prod.yaml").exits(2).says("`-f` is given twice");
}

#[test]
fn the_name_of_a_sidecar_leads_to_its_member_by_a_command_that_can_be_pasted() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    let metrics = "metrics: {image: b, network_mode: 'service:web'}";
    project.write("compose.yaml", &format!("services: {{web: {{image: a}}, {metrics}}}"));
    for command in ["logs metrics", "exec metrics -- true", "deploy metrics"] {
        let refused = project.run(&format!("--hosts local {command}")).exits(2);
        refused.says("metrics is a sidecar of web").says("`cutover logs --hosts local web`");
    }
}

#[test]
fn compose_files_and_manifests_are_printed_with_their_own_lines_and_no_secret() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    project.write(".env", &format!("TOKEN={MARKER}\nWORD=open1sesame\n"));
    let compose = r#"x-cutover: {hosts: [a]}
services:
  web:
    image: a
    command: serve $TOKEN --mode $WORD
    environment: [URL=x://a:$TOKEN@b]
    labels: {key: $TOKEN}
    x-cutover: {role: api, steps: {before_deploy: [{exec: [migrate, $WORD]}]}}
  helper: {image: b, network_mode: "service:web", command: [wait, $TOKEN]}"#;
    project.write("compose.yaml", compose);
    let printed = project.run("validate --print").ok().says_in_order(&[
        "group: shop",
        r#"command: [serve, "[hidden]", --mode, "[hidden]"] # compose.yaml:5"#,
    ]);
    assert_no_marker(&printed.never_says("group.yml").never_says("sesame").printed());
    let file = project.run("validate --print --json").data()["files"][0].take();
    assert_no_marker(&file.to_string());
    assert_eq!(file["file"], "compose.yaml");
    assert_eq!(file["content"]["services"]["web"]["role"], "api");

    let manifests = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{A: {MARKER}}}}}\n---
{{apiVersion: v1, kind: Pod, metadata: {{name: a}},
  spec: {{containers: [{{name: a, image: 'a:1', envFrom: [{{secretRef: {{name: s}}}}]}}]}}}}"
    );
    project.write("app.yaml", &manifests);
    let printed = project.run("validate --print -f app.yaml --hosts a").ok();
    assert_no_marker(&printed.says("service: a").says("secrets:").printed());
}

#[test]
fn the_network_policies_that_render_writes_are_imported_as_networks() {
    let local = Local::new(ARTIFACTS);
    let project = bare_project(&local, "shop");
    let group = "version: 2
group: shop
defaults: {kubernetes: {}, image: 'a:1'}
services: {api: {networks: [back]}, web: {networks: [front]}}";
    project.write("group.yml", group);
    project.write("app.yaml", &project.run("render").ok().says("kind: NetworkPolicy").stdout);
    project.run("import app.yaml --hosts a --into out").ok();
    let imported = read(&project, "out/group.yml");
    assert!(imported.contains("networks: [back]") && imported.contains("networks: [front]"));
}

#[test]
fn bash_completes_the_commands_and_the_manual_has_them_all() {
    let local = Local::new(ARTIFACTS);
    let project = local.project("manual");
    let script = project.run("completions bash").ok().stdout;
    let complete = |words: &str| {
        let ask = r#"COMP_WORDS=(cutover "$@"); COMP_CWORD=$#
                     _cutover cutover "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        project.write("ask.bash", &format!("{script}\n{ask}"));
        project.sh(&format!("bash ask.bash {words}")).ok().stdout.trim().to_owned()
    };
    assert_eq!(complete("de"), "deploy delete");
    assert_eq!(complete("group install --start"), "--start-accessories");
    for shell in ["zsh", "fish"] {
        project.run(&format!("completions {shell}")).ok().says("dry-run").never_says("bridge");
    }

    let page = project.run("man").ok().says(".TH cutover 1").says(r"\-\-start\-accessories");
    let help = project.run("--help").ok().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let commands = names.filter(|it| !["help", "demo"].contains(it));
    let commands: Vec<_> = commands.map(|name| format!(".SS \"cutover {name}")).collect();
    assert!(commands.len() > 20, "{help}");
    page.says_in_order(&Vec::from_iter(commands.iter().map(String::as_str)));
}
