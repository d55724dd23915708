//! Tests that on a Docker host, a secret is only in the replica's environment or files and in the
//! state.

use cutover_testkit::{Fleet, MARKER, assert_no_marker, until, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;

pub fn a_secret_is_in_no_output_label_event_or_process_list() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.set("env.secrets.TOKEN", "{env: TOKEN}").env("TOKEN", MARKER).var("PRINT_ENV", 1);
    // At this level ssh logs each command that it sends.
    project.set("ssh.options", "[-v, -E, /var/log/ssh.log]");
    assert_no_marker(&project.deploy("v1").ok().printed());
    assert_eq!(host.endpoint("hello").get("/env/TOKEN").text(), MARKER);
    until("the app's environment is in its log", || project.run("logs").stdout.contains("TOKEN="));

    let failing =
        project.var("UNREADY_WHILE", "/").set("healthcheck.timeout", 3).start_deploy("v2");
    failing.wait_for("run ok");
    assert_no_marker(&fleet.sh("ps -Awwo args").ok().says("ssh").stdout);
    assert_no_marker(&host.run("ps -Awwo args"));
    assert_no_marker(&failing.finish().exits(1).says("VERSION=v2").printed());

    for command in ["status", "status --json", "history --json", "logs"] {
        assert_no_marker(&project.run(command).ok().printed());
    }
    assert_no_marker(&fleet.sh("cat /var/log/ssh.log").ok().says("Sending command").stdout);
    let engine = host.sh(
        "docker inspect -f '{{.Name}} {{json .Config.Labels}} {{json .Args}}' $(docker ps -aq)
         for kind in agent proxy; do
           docker inspect $(docker ps -q -f label=cutover.kind=$kind)
           docker logs $(docker ps -q -f label=cutover.kind=$kind)
         done",
    );
    assert_no_marker(&engine.ok().printed());
    assert_no_marker(&host.run(&format!(
        "find {0} /root /tmp -type f -perm -004 -size -1000k -exec cat {{}} +
         find {0}/proxy -type f -exec cat {{}} +",
        host.state()
    )));
    assert_no_marker(&host.sh(host.engine.past_events()).ok().says("container start").printed());
}

pub fn a_secret_file_reaches_any_user_of_the_app_and_none_of_the_host() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let (mut web, mut db) = (fleet.project("hello"), accessory(&fleet, "db"));
    host.run("tar -C /tmp/tree -c . | docker import -c 'USER 4242' -c 'ENV PATH=/bin' - nobody:1");
    // It starts only if it can read the file, which it then leaks into its log.
    let command = "[tini-static, --, sh, -c, 'cat $TOKEN_FILE && echo && exec /app']";
    for project in [&mut web, &mut db] {
        project.set("image", "nobody:1").set("command", command).env("TOKEN", MARKER);
        project.set("env.secret_files.TOKEN", "{env: TOKEN}");
        project.var("PORT", 8000).set("healthcheck.port", 8000);
    }
    web.set("proxy.port", 8000).set("steps.before_deploy", "[{exec: [cat, /run/secrets/TOKEN]}]");
    assert_no_marker(&web.deploy("v1").ok().says("[secret]").printed());
    assert_no_marker(&db.run("start").ok().printed());
    let read = "sh -c 'busybox id -u; cat $TOKEN_FILE; ! touch /run/secrets/new 2>/dev/null'";
    for (project, command) in [(&web, "exec"), (&web, "run"), (&db, "exec")] {
        assert_eq!(project.run(&format!("{command} -- {read}")).ok().lines(), ["4242", MARKER]);
    }
    assert_no_marker(&web.run("logs").ok().says("[secret]").printed());

    let seen =
        host.sh("docker inspect $(docker ps -aq); ps -Awwo args; cat /proc/[0-9]*/environ || true");
    assert_no_marker(&host.run(host.engine.past_events()));
    assert_no_marker(&seen.ok().says("TOKEN_FILE=/run/secrets/TOKEN").printed());
    let files = || host.sh(&format!("find {} -name TOKEN | sort", host.state())).lines();
    until("only the replica and the accessory have one", || files().len() == 2);
    let pid = host.inspect("default.db", ".State.Pid");
    for path in files().into_iter().chain([format!("/proc/{pid}/root/run/secrets/TOKEN")]) {
        assert_eq!(host.run(&format!("cat {path}")), MARKER);
        fleet.sh(&format!("ssh deploy@h1 cat {path}")).exits(1).says("Permission denied");
    }

    let value = |container: &str| {
        host.sh(&format!("docker exec {container} cat /run/secrets/TOKEN")).stdout
    };
    web.unset("steps").env("TOKEN", "rotated-value").deploy("v2").ok();
    assert_eq!(value("default.hello.web.v2"), "rotated-value");
    until("the old revision's file goes", || !files().concat().contains(".v1/"));
    web.run("rollback --old-secrets").ok();
    host.run("docker rm -f default.hello.web.v1");
    until_eq(|| value("default.hello.web.v1"), MARKER);

    let secrets = format!("{}/runtime/secrets", host.state());
    host.run_as_in_a_container(&format!("cd {secrets}; mkdir gone; touch gone/TOKEN"));
    host.power_off();
    host.boot();
    for container in ["default.hello.web.v1", "default.db"] {
        until_eq(|| value(container), MARKER);
    }
    until("the agent answers", || web.run("status --check").code == Some(0));
    web.run("delete '*' --yes").ok();
    assert!(files().is_empty(), "{:?}", files());
}
