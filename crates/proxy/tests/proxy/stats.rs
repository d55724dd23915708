//! Tests the request statistics of each revision.

use std::time::Duration;

use cutover_protocol::proxy::Route;

use crate::harness::{App, Proxy, Site, free_address, target, wait_until};

const SECOND: Duration = Duration::from_secs(1);

/// Answers, server errors and failures.
fn counts(proxy: &Proxy, revision: &str) -> [u64; 3] {
    let tally = &proxy.tallies()[revision];
    [tally.answered, tally.server_errors, tally.failed]
}

#[test]
fn answers_are_counted_by_service_and_revision() {
    let apps = ["one.1", "one.2", "two"].map(App::start);
    let (site, proxy) = Site::serving(&apps.each_ref());
    proxy.set(site.route("b", &[&apps[0]]));
    let mut client = site.client();
    client.get_from("b.test");
    for path in ["/", "/", "/", "/error", "/error", "/error"] {
        client.get(path);
    }
    assert_eq!([counts(&proxy, "one"), counts(&proxy, "two")], [[4, 2, 0], [2, 1, 0]]);
    let tally = &proxy.tallies()["one"];
    assert_eq!(tally.failed_paths, [("/error".to_owned(), 2)].into());
    assert_eq!((tally.latency.values().sum::<u64>(), tally.waiting.len()), (4, 0));
}

#[test]
fn a_count_lasts_while_its_revision_has_a_target_or_a_request() {
    let [first, second, new] = ["old.1", "old.2", "new"].map(App::start);
    let (site, proxy) = Site::serving(&[&first]);
    let mut client = site.client();
    client.get("/");
    proxy.set(site.route("a", &[&second]));
    client.start("GET /held", "");
    second.wait_for("/held");
    proxy.set(site.route("a", &[&new]));
    assert_eq!(counts(&proxy, "old"), [1, 0, 0]);
    second.release();
    client.response();
    wait_until(|| !proxy.tallies().contains_key("old"));
    proxy.set(site.route("a", &[&second]));
    assert_eq!(counts(&proxy, "old"), [0, 0, 0]);
}

#[test]
fn a_canary_that_loses_its_last_target_keeps_its_count() {
    let new = App::start("new");
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.canary(&[], &[&new], 100, None));
    site.client().post("/crash", "!");
    proxy.set(site.canary(&[], &[], 100, None));
    assert_eq!(counts(&proxy, "new"), [0, 0, 1]);
}

#[test]
fn a_failed_connect_counts_though_another_target_answers() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[]);
    let targets = vec![target("dead", free_address()), app.target.clone()];
    proxy.set(Route { targets, ..site.route("a", &[]) });
    assert_eq!(site.client().get("/").body, "one");
    assert_eq!([counts(&proxy, "dead"), counts(&proxy, "one")], [[0, 0, 1], [1, 0, 0]]);
}

#[test]
fn a_held_request_counts_once_against_a_refusing_target() {
    let (site, proxy) = Site::serving(&[]);
    let targets = vec![target("dead", free_address())];
    proxy.set(Route { targets, hold: SECOND / 3, ..site.route("a", &[]) });
    assert_eq!(site.client().get("/").status(), 502);
    assert_eq!(counts(&proxy, "dead"), [0, 0, 1]);
}

#[test]
fn a_stale_connection_that_is_retried_is_no_failure() {
    let app = App::at("one", ([127, 0, 0, 1], 0).into(), Some(Duration::ZERO));
    let (site, proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    for _ in 0..5 {
        assert_eq!(client.get("/").body, "one");
    }
    assert_eq!(counts(&proxy, "one"), [5, 0, 0]);
}

#[test]
fn a_request_that_hangs_is_seen_waiting_and_fails_when_its_client_gives_up() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    client.start("POST /held", "Content-Length: 1\r\n").send("!");
    wait_until(|| proxy.tallies()["one"].overdue(SECOND) == 1);
    drop(client);
    wait_until(|| counts(&proxy, "one") == [0, 0, 1]);
    assert!(proxy.tallies()["one"].waiting.is_empty());
}

#[test]
fn a_slow_or_broken_upload_is_not_held_against_the_app() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.is_unbuffered = true);
    let [mut slow, mut broken, mut held] = [(); 3].map(|()| site.client());
    slow.start("POST /slow", "Content-Length: 1\r\n");
    broken.start("POST /garbled-upload", "Transfer-Encoding: chunked\r\n");
    app.wait_for("/slow");
    app.wait_for("/garbled-upload");
    held.start("GET /held", "");
    wait_until(|| proxy.tallies()["one"].overdue(SECOND) > 0);
    assert_eq!(proxy.tallies()["one"].overdue(Duration::ZERO), 1);

    let resumed = std::time::Instant::now();
    assert_eq!(slow.send("!").response().body, "one!");
    assert!(proxy.tallies()["one"].p99().unwrap() <= resumed.elapsed());
    assert_eq!(broken.send("not a chunk\r\n").response().status(), 400);
    assert_eq!(counts(&proxy, "one"), [1, 0, 0]);
}

#[test]
fn a_cut_at_a_drains_timeout_is_no_failure() {
    let [first, second] = ["one.1", "one.2"].map(App::start);
    let (site, proxy) = Site::serving(&[&first]);
    let mut client = site.client();
    client.start("GET /held", "");
    first.wait_for("/held");
    proxy.set(site.route("a", &[&second]));
    proxy.drain(&first, Duration::ZERO);
    assert_eq!(client.response().status(), 504);
    assert_eq!(proxy.tallies()["one"], Default::default());
}
