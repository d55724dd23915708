//! On a Docker host, a secret is in the replica's environment and in the state, and nowhere else.

use cutover_testkit::{Fleet, MARKER, assert_no_marker, until};

use crate::ARTIFACTS;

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
    let engine = host.sh("docker events --since 1 --until $(date +%s)
         docker inspect -f '{{.Name}} {{json .Config.Labels}} {{json .Args}}' $(docker ps -aq)
         for kind in agent proxy; do
           docker inspect $(docker ps -q -f label=cutover.kind=$kind)
           docker logs $(docker ps -q -f label=cutover.kind=$kind)
         done
         find /var/lib/cutover /root /tmp -type f -perm -004 -size -1000k -exec cat {} +
         find /var/lib/cutover/proxy -type f -exec cat {} +");
    assert_no_marker(&engine.ok().says("container start").printed());
}
