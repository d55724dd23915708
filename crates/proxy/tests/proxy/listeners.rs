//! Tests opening and closing listeners.

use std::net::{Ipv6Addr, TcpListener, TcpStream};

use cutover_protocol::Code;
use cutover_protocol::proxy::{Request, Route};
use cutover_spec::Listen;

use crate::harness::{App, Client, Site};

#[test]
fn a_taken_port_is_refused_with_the_hint() {
    let site = Site::new();
    let proxy = site.start("one");
    let route = site.route("a", &[]);
    let holder = TcpListener::bind(site.address).unwrap();
    for request in [Request::Check(route.clone()), Request::Set(route.clone())] {
        let failure = proxy.call(request).unwrap_err();
        assert_eq!(failure.code, Code::PortTaken);
        let hint = failure.hint.unwrap();
        assert!(hint.contains("ss -ltnp") && hint.contains("proxy.listen"), "{hint}");
    }
    drop(holder);
    proxy.call(Request::Check(route)).unwrap();
    assert!(proxy.describe().routes.is_empty() && TcpStream::connect(site.address).is_err());
}

#[test]
fn a_listener_closes_with_its_last_route_and_its_requests_finish() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    proxy.set(site.route("b", &[]));
    let mut held = site.client();
    held.start("GET /held", "");
    app.wait_for("/held");

    proxy.call(Request::Remove(site.route("a", &[]).service)).unwrap();
    assert_eq!(site.client().get("/").status(), 404);
    proxy.call(Request::Remove(site.route("b", &[]).service)).unwrap();
    assert!(TcpStream::connect(site.address).is_err());
    app.release();
    assert_eq!(held.response().body, "one");
}

#[test]
fn a_listener_with_no_address_serves_both_families() {
    let (app, site) = (App::start("one"), Site::new());
    let proxy = site.start("one");
    let port = site.address.port();
    proxy.set(Route { listen: Some(Listen { address: None, port }), ..site.route("a", &[&app]) });
    site.client().get("/");
    assert_eq!(app.requests()[0].header("x-forwarded-for"), Some("127.0.0.1"));
    if TcpListener::bind("[::1]:0").is_ok() {
        Client::connect((Ipv6Addr::LOCALHOST, port).into()).get("/");
        assert_eq!(app.requests()[1].header("x-forwarded-for"), Some("::1"));
    }
}

#[test]
fn a_move_to_an_overlapping_listener_is_refused() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let listen = Listen { address: None, port: site.address.port() };
    let failure = proxy
        .call(Request::Set(Route { listen: Some(listen), ..site.route("a", &[]) }))
        .unwrap_err();
    assert!(failure.message.starts_with("default.a.web cannot move from 127.0.0.1:"), "{failure}");
    assert_eq!(site.client().get("/").body, "one");
}
