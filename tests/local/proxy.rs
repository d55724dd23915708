//! Tests routing and load balancing of a deployed service.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use cutover_testkit::{Endpoint, Local};

use crate::ARTIFACTS;

/// How many of these requests, one after another, each replica answered.
fn shares(endpoint: &Endpoint, requests: usize) -> Vec<usize> {
    let mut connection = endpoint.connect().unwrap();
    let mut counts = BTreeMap::<String, usize>::new();
    for _ in 0..requests {
        let reply = connection.request("GET", "/", b"").unwrap();
        *counts.entry(reply.header("x-instance").to_owned()).or_default() += 1;
    }
    counts.into_values().collect()
}

#[test]
fn requests_are_routed_by_host_name() {
    let local = Local::new(ARTIFACTS);
    local.project("a").set("proxy.tls", false).deploy("va").ok();
    local.project("b").set("proxy.host", "[b.test, '*.b.test']").deploy("vb").ok();

    let at = |host| local.endpoint("a").named(host);
    assert_eq!(at("A.test:80").version(), "va");
    assert_eq!(at("b.test").version(), "vb");
    assert_eq!(at("www.b.test").version(), "vb");
    assert_eq!(at("c.test").get("/").status, 404);
    assert!(at("a.test").get("/head").text().lines().any(|line| line == "host: a.test"));

    let mut thief = local.project("thief");
    thief.set("proxy.host", "a.test").run("deploy --json").error(1, "route_taken");
    assert_eq!(at("a.test").version(), "va");
}

#[test]
fn idle_replicas_take_turns_and_a_busy_one_is_passed_over() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").set("replicas", 3).deploy("v1").ok();
    let endpoint = local.endpoint("hello");
    let idle = shares(&endpoint, 60);
    assert!(idle.len() == 3 && idle.iter().all(|share| *share >= 10), "{idle:?}");

    let _busy = endpoint.events();
    assert_eq!(shares(&endpoint, 60).len(), 2);
}

#[test]
fn a_large_body_passes_both_ways() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").deploy("v1").ok();
    let body: Vec<u8> = (0..8_000_000_u32).map(|index| (index % 251) as u8).collect();
    let reply = local.endpoint("hello").connect().unwrap().request("POST", "/", &body).unwrap();
    assert!(reply.body == body, "{} with {} bytes", reply.status, reply.body.len());
}

#[test]
fn an_app_that_closes_idle_connections_causes_no_502() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").var("IDLE_CLOSE_MS", 200).deploy("v1").ok();
    let mut connection = local.endpoint("hello").connect().unwrap();
    // The pauses are the input: GETs race the app's close, and POSTs come well after it.
    let gets = (194..=206).map(|pause| ("GET", pause));
    for (method, pause) in gets.chain([("POST", 600); 3]) {
        thread::sleep(Duration::from_millis(pause));
        assert_eq!(
            connection.request(method, "/", b"").unwrap().status,
            200,
            "{method} at {pause} ms"
        );
    }
}

#[test]
fn a_post_that_the_app_may_have_read_is_not_sent_again() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").deploy("v1").ok();
    let endpoint = local.endpoint("hello");
    assert_eq!(endpoint.get("/posts").text(), "0");
    for body in ["", "pay"] {
        let reply = endpoint.connect().unwrap().request("POST", "/drop", body.as_bytes()).unwrap();
        assert_eq!(reply.status, 502);
    }
    assert_eq!(endpoint.get("/posts").text(), "2");
}

#[test]
fn requests_that_an_app_drops_do_not_fill_the_proxys_log() {
    let local = Local::new(ARTIFACTS);
    local.project("hello").deploy("v1").ok();
    let mut connection = local.endpoint("hello").connect().unwrap();
    for _ in 0..50 {
        assert_eq!(connection.request("POST", "/drop", b"").unwrap().status, 502);
    }
    let log = std::fs::read_to_string(local.home().join("processes/runtime/proxy.log")).unwrap();
    assert_eq!(log.matches("sent no valid response").count(), 1, "{log}");
}
