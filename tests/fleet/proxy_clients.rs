//! Tests third-party clients and servers through the proxy. They need Debian's packages.

use std::process::Command;

use cutover_testkit::{Local, Running, json};

use crate::ARTIFACTS;

const PYTHON: &str = "/usr/bin/python3";
const GRPC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/clients/echo_grpc.py");
const WEBSOCKET: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fleet/clients/echo_websocket.py");

/// With no environment, which might name an HTTP proxy.
fn start(program: &str, arguments: &[&str]) -> Running {
    Running::start(Command::new(program).env_clear().args(arguments))
}

pub fn grpc_calls_and_streams_work_through_a_deploy() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("api");
    project.set("command", json!([PYTHON, GRPC])).set("proxy.protocol", "h2c");
    project.unset("healthcheck.path").set("healthcheck.tcp", 80).deploy("v1").ok();

    let client = start(PYTHON, &[GRPC, &local.listen().to_string()]);
    client.wait_for("echoed");
    project.deploy("v2").ok();
    assert_eq!(
        client.finish().ok().lines(),
        [
            "v1 with sum 7",
            "NOT_FOUND no such thing",
            "echoed 3000000",
            "v2 beside the old stream",
            "ended [] OK"
        ]
    );
}

pub fn curl_and_h2load_work() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").set("proxy.host", "'*'").deploy("v1").ok();
    let url = format!("http://{}/", local.listen());

    for (flag, answer) in [("--http1.1", "ping 1.1"), ("--http2-prior-knowledge", "ping 2")] {
        let curl = start("curl", &["-fsS", flag, "-d", "ping", "-w", " %{http_version}", &url]);
        assert_eq!(curl.finish().ok().stdout, answer);
    }
    let h2load = start("h2load", &["-n", "1000", "-c", "4", "-m", "8", &url]);
    h2load.finish().ok().says("Application protocol: h2c").says("1000 2xx").says(" 0 failed");
}

pub fn a_websocket_client_and_server_talk_and_close_cleanly() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("chat");
    project.set("command", json!([PYTHON, WEBSOCKET])).set("proxy.host", "'*'");
    project.unset("healthcheck.path").set("healthcheck.tcp", 80).deploy("v1").ok();
    let url = format!("ws://{}/", local.listen());
    start(PYTHON, &[WEBSOCKET, &url]).finish().ok().says("closed with 1000");
}

pub fn an_h2c_app_is_checked_as_h2c() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("files");
    project.write("up", "only HTTP/2");
    let serve = "exec /usr/sbin/nghttpd --no-tls --address 127.0.0.1 --htdocs . $PORT";
    project.set("command", json!(["sh", "-c", serve])).set("healthcheck.path", "/up");
    project.set("proxy.protocol", "h2c").deploy("v1").ok();
    assert_eq!(local.endpoint("files").get("/up").text(), "only HTTP/2");
}
