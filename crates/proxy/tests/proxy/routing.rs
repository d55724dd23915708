//! Tests routing by host name.

use cutover_protocol::Code;
use cutover_protocol::proxy::{Request, Route};

use crate::harness::{App, LONG, Site};

#[test]
fn the_most_exact_name_wins() {
    let (site, proxy) = Site::serving(&[]);
    let _apps = [("a", "a.test"), ("wide", "*.test"), ("narrow", "*.a.test"), ("any", "*")].map(
        |(name, host)| {
            let app = App::start(name);
            proxy.set(Route { hosts: vec![host.into()], ..site.route(name, &[&app]) });
            app
        },
    );
    let mut client = site.client();
    for (host, app) in [
        ("a.test", "a"),
        ("A.Test.:8080", "a"),
        ("b.test", "wide"),
        ("ba.test", "wide"),
        ("x.y.a.test", "narrow"),
        ("test", "any"),
        ("[::1]:80", "any"),
    ] {
        assert_eq!(client.get_from(host).body, app, "{host}");
    }
}

#[test]
fn an_absolute_target_wins_over_the_host_header() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let request = "GET http://a.test?q=1 HTTP/1.1\r\nHost: b.test\r\n\r\n";
    assert_eq!(site.client().send(request).response().body, "one");
    let seen = &app.requests()[0];
    assert_eq!((seen.path(), seen.header("host")), ("/?q=1", Some("a.test")));
}

#[test]
fn an_unknown_host_gets_404_and_an_unclear_one_400() {
    let (site, _proxy) = Site::serving(&[]);
    assert_eq!(site.client().get_from("b.test").status(), 404);
    for hosts in ["", "Host: a.test\r\nHost: b.test\r\n", "Host: b.test@a.test\r\n"] {
        let request = format!("GET / HTTP/1.1\r\n{hosts}\r\n");
        assert_eq!(site.client().send(&request).response().status(), 400, "{hosts}");
    }
}

#[test]
fn a_kept_alive_connection_follows_the_route() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[&old]);
    let mut client = site.client();
    assert_eq!(client.get("/").body, "old");
    proxy.set(site.route("a", &[&new]));
    assert_eq!(client.get("/").body, "new");
}

#[test]
fn a_request_is_held_until_there_is_a_target() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[]);
    assert_eq!(site.client().get("/").status(), 503);

    proxy.set(Route { hold: LONG, ..site.route("a", &[]) });
    let mut held = site.client();
    held.start("POST /", "Content-Length: 1\r\n").send("!");
    assert_eq!(site.client().get_from("b.test").status(), 404);
    proxy.set(site.route("a", &[&app]));
    assert_eq!(held.response().body, "one!");
}

#[test]
fn a_hold_ends_with_503() {
    let (site, proxy) = Site::serving(&[]);
    let hold = std::time::Duration::from_millis(100);
    proxy.set(Route { hold, ..site.route("a", &[]) });
    let start = std::time::Instant::now();
    assert_eq!(site.client().get("/").status(), 503);
    assert!(start.elapsed() >= hold);
}

#[test]
fn a_name_that_another_service_has_is_refused() {
    let (site, proxy) = Site::serving(&[]);
    let rival = Route { hosts: vec!["b.test".into(), "a.test".into()], ..site.route("b", &[]) };
    for request in [Request::Check(rival.clone()), Request::Set(rival)] {
        let failure = proxy.call(request).unwrap_err();
        assert_eq!(failure.code, Code::RouteTaken);
        assert!(failure.message.contains("`a.test`") && failure.message.contains("default.a.web"));
    }
    assert_eq!(proxy.describe().routes, [site.route("a", &[])]);
}
