//! `-e` on the command line. What needs containers is among the fleet's tests.

use cutover_testkit::{Local, MARKER, assert_no_marker};

use crate::ARTIFACTS;

#[test]
fn no_command_or_hint_of_an_environment_reaches_production() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let step = "steps: {after_deploy: {run: 'echo $CUTOVER_ENVIRONMENT >told'}}";
    let overlay = format!("proxy: {{host: qa.test}}\nenv: {{vars: {{VERSION: qa}}}}\n{step}");
    project.write("deploy.qa.yml", &overlay);

    project.run("exec -e qa -- true").exits(1).says("`cutover start -e qa`");
    let first = project.run("deploy -e qa --rev v1").ok().says("deployed default-qa.hello.web");
    first.says("rollback -e qa").says("delete --yes -e qa").never_says("host reset");
    assert_eq!(["hello", "qa"].map(|name| local.endpoint(name).version()), ["v1", "qa"]);
    assert_eq!(project.sh("cat told").stdout, "qa\n");
    project
        .run("deploy -e qa --rev v2 --hold")
        .ok()
        .says("`cutover promote -e qa` or `cutover abort -e qa`");
    let held = project.run("-e qa scale --replicas 2 -f deploy.yml --json").error(1, "held");
    assert!(
        held["hint"].as_str().unwrap().contains("`cutover abort -e qa -f deploy.yml`"),
        "{held}"
    );
    project.run("abort -e qa").ok();

    for command in
        ["deploy", "stop", "status", "delete '*' --yes --hosts local", "host reset --yes"]
    {
        project.run(&format!("{command} -e qq")).exits(2).says("did you mean `-e qa`?");
    }
    project.sh("cd ..; \"$CUTOVER\" delete '*' --yes --hosts local -e qa").exits(2);
    project.run("deploy -e ''").exits(2);
    project.run("deploy -f deploy.qa.yml").exits(2).says("use `-f deploy.yml -e qa`");
    project.run("host reset --yes -e qa").exits(2).says("would also remove default.hello.web");

    for selector in ["", "hello", "default.hello.web", "'*'", "'default.*'"] {
        assert_eq!(
            project.column(&format!("status -e qa {selector}"), "service"),
            ["default-qa.hello.web"]
        );
    }
    project.run("delete '*' --yes -e qa").ok();
    assert_eq!(project.column("status '*'", "service"), ["default.hello.web"]);
    assert_eq!(local.running("hello"), ["v1"]);
}

#[test]
fn validate_prints_a_group_as_one_document_for_each_file() {
    let local = Local::new(ARTIFACTS);
    let mut web = local.project("web");
    web.write(".env", &format!("A={MARKER}"));
    web.write(
        "deploy.qa.yml",
        "replicas: 7\nenv: {file: .env, secrets: {B: {command: [echo, qa]}}}",
    );
    web.set("env.file", ".env").set("env.secrets.B", format!("{{command: [echo, {MARKER}]}}"));
    let shop = web.group("shop", &["web"]);

    let printed = shop.run("validate --print -e qa").ok();
    assert_no_marker(&printed.printed());
    assert_no_marker(&shop.run("validate --print").ok().printed());
    printed.says_in_order(&[
        "# group: shop-qa",
        "---\n# group.yml",
        "---",
        "replicas: 7",
        "# web/deploy.qa.yml:1",
    ]);
    let data = shop.run("validate --print -e qa --json").data();
    assert_no_marker(&data.to_string());
    assert_eq!(data["files"][1]["content"]["replicas"], 7);
}

#[test]
fn an_inherited_env_file_blocks_a_deploy_and_no_command_that_looks_or_removes() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.write(".env", "DATABASE_URL=postgres://live/shop");
    project.set("env.file", ".env").write("deploy.qa.yml", "env: {file: .env}");
    project.run("deploy -e qa").ok();

    project.write("deploy.qa.yml", "");
    for command in ["deploy", "plan", "validate"] {
        project.run(&format!("{command} -e qa")).exits(2).says("cannot inherit `env.file`");
    }
    for command in ["status", "history", "logs", "restart", "delete --yes"] {
        project.run(&format!("{command} -e qa")).ok();
    }
}
