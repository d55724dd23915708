//! `liveness`, `startup`, `restart` and `labels`, on processes.

use cutover_testkit::{Local, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn a_failing_liveness_check_restarts_a_replica_and_a_failing_readiness_check_does_not() {
    let local = Local::new(ARTIFACTS);
    let mut app = local.project("app");
    let (sick, dead) = (app.path("sick"), app.path("dead"));
    app.var("SICK_WHILE", sick.display()).set("healthcheck.interval", "50ms");
    app.set(
        "liveness",
        format!(
            "{{command: [/bin/sh, -c, '! /bin/rm {}'], interval: 50ms, failures: 1}}",
            dead.display()
        ),
    );
    app.deploy("v1").ok();
    let replica = || app.run("status --json").data()["services"][0]["replicas"][0].take();

    app.write("sick", "");
    until_eq(|| replica()["state"].take(), "unready");
    std::fs::remove_file(sick).unwrap();
    until_eq(|| replica()["state"].take(), "ready");
    assert_eq!(replica()["restarts"], 0);
    app.write("dead", "");
    until("it is ready again", || replica()["restarts"] == 1 && replica()["state"] == "ready");
}

#[test]
fn a_startup_check_that_never_passes_fails_the_deploy() {
    let local = Local::new(ARTIFACTS);
    let mut app = local.project("app");
    app.set("startup", "{command: [/bin/false], interval: 100ms, failures: 2}");
    app.deploy("v1").exits(1).says("health gate failed").says("/bin/false");
    app.run("events").ok().says("its startup check has failed");
}

#[test]
fn a_port_that_must_speak_http_fails_the_deploy_with_tls_though_its_check_passes() {
    let local = Local::new(ARTIFACTS);
    let mut app = local.project("app");
    app.set("healthcheck", "{command: [/bin/true], require_http: true}").deploy("v1").ok();
    let server = "exec openssl s_server -www -nocert -accept 127.0.0.1:$PORT";
    app.set("command", format!("[/bin/sh, -c, '{server}']"));
    let failed = app.deploy("v2").exits(1).says("was stopped, since its HTTP check failed: port");
    failed.says("speaks TLS").says("hint: if the port is not").never_says("exited with code");
    assert_eq!(local.endpoint("app").version(), "v1");
}

#[test]
fn a_replica_that_is_never_restarted_stays_down_until_it_is_started() {
    let local = Local::new(ARTIFACTS);
    let mut app = local.project("app");
    app.set("restart", "never").set("labels", "{tier: front}").deploy("v1").ok();
    app.run("stop").ok();
    app.run("start").ok();
    app.run("status -l tier=front --check").ok();
    app.run("status -l tier=back").ok().says("no service matches `tier=back`");
    local.endpoint("app").try_get("/exit").ok();
    until_eq(|| app.column("status", "health"), ["down"]);
    app.run("deploy --rev v1").exits(1).says("exited with code 7");
    app.run("restart").ok();
    assert_eq!(local.endpoint("app").version(), "v1");
}
