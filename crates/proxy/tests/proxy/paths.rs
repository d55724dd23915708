//! Tests routing by path prefix.

use cutover_protocol::Code;
use cutover_protocol::proxy::{Https, Request, Route};
use cutover_protocol::rules::Rules;

use crate::harness::{App, LONG, Site, free_address};

fn at(path: &str) -> Rules {
    Rules { path: path.into(), ..Rules::default() }
}

#[test]
fn the_longest_prefix_wins_at_the_end_of_a_segment() {
    let (site, proxy) = Site::serving(&[]);
    let _apps = [("api", "/api"), ("a", ""), ("v2", "/api/v2")].map(|(name, path)| {
        let app = App::start(name);
        proxy.set(site.ruled(name, &[&app], at(path)));
        app
    });
    let mut client = site.client();
    for (path, app) in [
        ("/", "a"),
        ("/apis", "a"),
        ("/api", "api"),
        ("/api?to=/../x", "api"),
        ("/api/v22", "api"),
        ("/api/files/a%2Fb", "api"),
        ("/api/v2/", "v2"),
    ] {
        assert_eq!(client.get(path).body, app, "{path}");
    }
    for path in ["/x/../api", "/api/../x", "/api/%2e%2e/x", "/api%2Fv2", "//api", "/api/%762"] {
        assert_eq!(client.get(path).status(), 400, "{path}");
    }
}

#[test]
fn a_name_with_no_prefix_passes_any_path_on() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    assert_eq!(site.client().get("/a/../b%2F").body, "one");
    assert_eq!(app.requests()[0].path(), "/a/../b%2F");
}

#[test]
fn other_paths_go_to_a_wildcard_or_get_404() {
    let (api, rest) = (App::start("api"), App::start("rest"));
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.ruled("a", &[&api], at("/api")));
    assert_eq!(site.client().get("/").status(), 404);
    assert_eq!(site.client().get("/.cutover/ready").body, "ready\n");
    proxy.set(Route { hosts: vec!["*.test".into()], ..site.route("rest", &[&rest]) });
    assert_eq!(site.client().get("/").body, "rest");
    assert_eq!(site.client().get("/api").body, "api");
}

#[test]
fn a_stripped_prefix_is_told_in_a_header() {
    let app = App::start("api");
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.ruled("a", &[&app], Rules { strips_path: true, ..at("/api") }));
    for (asked, seen) in [("/api", "/"), ("/api?q=1", "/?q=1"), ("/api/api/a%20b?", "/api/a%20b?")]
    {
        site.client().get_with(asked, "X-Forwarded-Prefix: /other\r\n");
        let request = app.requests().pop().unwrap();
        assert_eq!((request.path(), request.header("x-forwarded-prefix")), (seen, Some("/api")));
    }
}

#[test]
fn a_request_whose_service_goes_never_falls_to_another() {
    let (root, api) = (App::start("root"), App::start("api"));
    let (site, proxy) = Site::serving(&[&root]);
    let route = Route {
        hold: LONG,
        ..site.ruled("api", &[&api], Rules { strips_path: true, ..at("/api") })
    };
    proxy.set(route.clone());
    let mut client = site.client();
    // The request has its service, and gets a replica only once its body has come.
    client.start("POST /api/x", "Expect: 100-continue\r\nContent-Length: 1\r\n").head();
    proxy.call(Request::Remove(route.service)).unwrap();
    assert_eq!(client.send("!").response().status(), 404);
    assert!(root.requests().is_empty());
}

#[test]
fn one_name_and_path_has_one_service() {
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.ruled("api", &[], at("/api")));
    let failure = proxy.call(Request::Check(site.ruled("rival", &[], at("/api")))).unwrap_err();
    assert_eq!(failure.code, Code::RouteTaken);
    assert!(failure.message.contains("`a.test/api`"), "{failure}");
}

#[test]
fn a_challenge_is_answered_for_a_name_that_has_only_a_prefix() {
    let (site, proxy) = Site::serving(&[]);
    let (port, thumbprint) = (free_address().port(), Some("print".into()));
    let https = Some(Https {
        temporary: Default::default(),
        thumbprints: Default::default(),
        port,
        redirect: true,
        certificates: Vec::new(),
        acme: None,
        thumbprint,
    });
    let rules = Rules { maintenance_page: Some("closed".into()), ..at("/api") };
    proxy.set(Route { https, ..site.ruled("a", &[], rules) });
    assert_eq!(site.client().get("/.well-known/acme-challenge/token").body, "token.print");
}
