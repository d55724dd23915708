//! Tests that the load generator notices failures, without which every other test would pass.

use std::process::Command;

use cutover_testkit::{Artifacts, Endpoint, FreePort, Load, Running, Signal, until};

fn app(port: &FreePort, vars: &[(&str, &str)]) -> (Running, Endpoint) {
    let cache = env!("CARGO_TARGET_TMPDIR");
    let mut command = Command::new(Artifacts { cutover: "", cache }.app());
    command.env("PORT", port.address().port().to_string()).env("VERSION", "v1");
    let app = Running::start(command.env("LOOPBACK", "1").envs(vars.iter().copied()));
    let endpoint = Endpoint::new(port.address(), "app.test");
    until("the app listens", || endpoint.try_get("/").is_ok());
    (app, endpoint)
}

#[test]
fn an_app_that_is_left_alone_fails_nothing() {
    let port = FreePort::reserve();
    let (_app, endpoint) = app(&port, &[]);
    assert!(endpoint.websocket().echoes());
    assert!(endpoint.events().is_flowing());
    assert_eq!(endpoint.hold_post().finish(), "v1");
    let report = Load::with_slow_posts(&[endpoint]).finish_on("v1").none_failed();
    assert_eq!(report.versions(), ["v1"].into());
}

#[test]
fn sigterm_ends_the_app_at_once_and_every_kind_of_client_notices() {
    let port = FreePort::reserve();
    let (app, endpoint) = app(&port, &[]);
    let (mut socket, mut events) = (endpoint.websocket(), endpoint.events());
    let load = Load::with_slow_posts(&[endpoint]);
    assert_eq!(app.end_with(Signal::TERM).code, None);
    assert!(!socket.echoes() && !events.is_flowing());
    for kind in [" Get ", " LoneGet ", " Post ", " SlowReply ", " SlowUpload "] {
        until(kind, || load.report().failures.iter().any(|failure| failure.contains(kind)));
    }
}

#[test]
fn an_error_status_is_a_failure() {
    let port = FreePort::reserve();
    let (_app, endpoint) = app(&port, &[("UNREADY_WHILE", "/")]);
    let report = Load::quick(&[endpoint]).finish_on("v1");
    assert!(report.answers.is_empty());
    assert!(report.failures[0].contains("503 from `v1`"), "{report:?}");
}
