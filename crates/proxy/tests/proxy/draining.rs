//! Tests draining the replicas that leave a route.

use std::time::Duration;

use crate::harness::{App, LONG, Load, Site, wait_until};

#[test]
fn swaps_under_load_fail_no_request_though_the_old_apps_die_at_once() {
    let revision = |number| [1, 2].map(|index| App::start(&format!("{number}.{index}")));
    let mut old = revision(0);
    let (site, proxy) = Site::serving(&old.each_ref());
    let load = Load::start(site.address);
    for number in 1..=25 {
        load.flow();
        let new = revision(number);
        proxy.set(site.route("a", &new.each_ref()));
        for app in std::mem::replace(&mut old, new) {
            proxy.drain(&app, LONG);
        }
    }
    load.assert_no_failure();
}

#[test]
fn a_drain_waits_for_its_request_and_delays_nothing_else() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[&old]);
    let mut held = site.client();
    held.start("GET /held", "");
    old.wait_for("/held");
    proxy.set(site.route("a", &[&new]));
    let drain = proxy.begin_drain(&old);

    proxy.set(site.route("b", &[&new]));
    for host in ["a.test", "b.test"] {
        assert_eq!(site.client().get_from(host).body, "new");
    }
    assert!(!drain.is_finished());
    old.release();
    assert_eq!(held.response().body, "old");
    drain.join().unwrap().unwrap();
}

#[test]
fn a_drains_timeout_closes_the_connection_to_an_app_that_lives_on() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.is_unbuffered = true);
    let mut client = site.client();
    client.start("POST /", "Content-Length: 1\r\n");
    app.wait_for("/");
    proxy.set(site.route("a", &[]));
    proxy.drain(&app, Duration::ZERO);
    assert_eq!(client.response().status(), 504);
    wait_until(|| app.open() == 0);

    proxy.set(site.route("a", &[&app]));
    assert_eq!(site.client().get("/").body, "one");
}

#[test]
fn a_replica_that_returns_ends_its_drain_and_keeps_its_requests() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let mut held = site.client();
    held.start("GET /held", "");
    app.wait_for("/held");
    proxy.set(site.route("a", &[]));
    let drain = proxy.begin_drain(&app);
    proxy.set(site.route("a", &[&app]));
    drain.join().unwrap().unwrap();
    proxy.drain(&app, Duration::ZERO);

    proxy.set(site.route("a", &[]));
    let drain = proxy.begin_drain(&app);
    proxy.describe();
    assert!(!drain.is_finished());
    app.release();
    assert_eq!(held.response().body, "one");
    drain.join().unwrap().unwrap();
}

#[test]
fn a_drain_of_an_unknown_replica_answers_at_once() {
    let (_site, proxy) = Site::serving(&[]);
    assert_eq!(proxy.begin_drain(&App::start("unknown")).join().unwrap(), Ok(()));
}

#[test]
fn idle_connections_to_a_target_that_left_are_closed() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    site.client().get("/");
    assert_eq!(app.open(), 1);
    proxy.set(site.route("a", &[]));
    wait_until(|| app.open() == 0);
}
