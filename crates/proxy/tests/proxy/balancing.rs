//! Tests how requests are balanced over targets.

use crate::harness::{App, Site};

#[test]
fn sequential_requests_spread_evenly() {
    let apps = ["1", "2", "3"].map(App::start);
    let (site, _proxy) = Site::serving(&apps.each_ref());
    let counts = || apps.each_ref().map(|app| app.requests().len());
    let mut client = site.client();
    for _ in 0..30 {
        client.get("/");
    }
    assert_eq!(counts(), [10; 3]);
    for _ in 0..30 {
        site.client().get("/");
    }
    assert_eq!(counts(), [20; 3]);
}

#[test]
fn a_busy_target_is_passed_over_until_its_body_has_ended() {
    let (busy, free) = (App::start("busy"), App::start("free"));
    let (site, _proxy) = Site::serving(&[&busy, &free]);
    let mut stream = site.client();
    stream.start("GET /events", "").head();
    for _ in 0..5 {
        assert_eq!(site.client().get("/").body, "free");
    }
    busy.release();
    while !stream.chunk().unwrap().is_empty() {}
    assert_eq!(site.client().get("/").body, "busy");
}

#[test]
fn connections_are_kept_alive_on_both_sides() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    app.release();
    let mut client = site.client();
    for _ in 0..10 {
        assert_eq!(client.get("/").body, "one");
        assert_eq!(client.get("/download").body, "firstlast");
        assert_eq!(client.get("/hop").body, "");
    }
    assert_eq!(app.accepted(), 1);
}
