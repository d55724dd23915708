//! Tests passing connections from a gateway to the proxy.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use cutover_protocol::proxy::{Request, Route};
use tungstenite::Message;

use super::harness::{Network, internal};
use crate::harness::{App, Client, LONG, Load};

#[test]
fn a_name_reaches_its_own_service_whatever_the_host_and_is_not_public() {
    let (network, api, front) = (Network::new(), App::start("api"), App::start("front"));
    let (site, gateway) = (&network.site, network.start());
    let proxy = site.start("one");
    proxy.set(Route { hosts: vec!["*".into()], ..internal(site, "api.web", &[&api]) });
    proxy.set(Route { service: "shop.front.web".parse().unwrap(), ..site.route("a", &[&front]) });

    for (service, body) in [("api.web", "api"), ("front.web", "front")] {
        let mut client = Client::connect(gateway.list(service, &[]));
        for host in ["shop.api", "shop.front", "shop.front.web", "a.test", "unknown.test", ""] {
            assert_eq!(client.get_from(host).body, body);
        }
        assert_eq!(client.get("http://a.test/").body, body);
    }
    for host in ["shop.api", "shop.api.web", "shop.front", "shop.front.web"] {
        assert_eq!(site.client().get_from(host).status(), 404);
    }
    assert_eq!(api.requests()[0].header("x-forwarded-for"), Some("127.0.0.1"));
}

#[test]
fn with_no_route_it_is_503_and_with_no_target_the_request_is_held() {
    let (network, app) = (Network::new(), App::start("api"));
    let (site, gateway) = (&network.site, network.start());
    let proxy = site.start("one");
    let mut client = Client::connect(gateway.list("api.web", &[]));
    assert_eq!(client.get("/").status(), 503);

    proxy.set(Route { hold: LONG, ..internal(site, "api.web", &[]) });
    client.start("GET /", "");
    proxy.set(internal(site, "api.web", &[&app]));
    assert_eq!(client.response().body, "api");
}

#[test]
fn a_route_that_loses_its_listener_frees_the_port_and_still_serves_its_group() {
    let (network, app) = (Network::new(), App::start("api"));
    let (site, gateway) = (&network.site, network.start());
    let (proxy, route) = (site.start("one"), internal(site, "api.web", &[&app]));
    proxy.set(Route { service: route.service.clone(), ..site.route("a", &[&app]) });
    proxy.set(route);
    assert!(TcpStream::connect(site.address).is_err());
    let mut socket = Client::connect(gateway.list("api.web", &[])).websocket("shop.api");
    socket.send(Message::text("hello")).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("hello"));
}

#[test]
fn of_roles_on_one_port_web_wins_and_then_the_first_by_name() {
    let network = Network::new();
    let (site, gateway) = (&network.site, network.start());
    let proxy = site.start("one");
    let _apps = ["jobs", "web", "admin"].map(|role| {
        let app = App::start(role);
        proxy.set(internal(site, &format!("api.{role}"), &[&app]));
        gateway.list(&format!("api.{role}"), &[]);
        app
    });
    for role in ["web", "admin", "jobs"] {
        assert_eq!(Client::connect(gateway.place("api")).get("/").body, role);
        gateway.set(&format!("shop.api.{role}"), None).unwrap();
    }
}

#[test]
fn swaps_and_changes_of_listings_under_load_fail_no_request() {
    let network = Network::new();
    let (site, gateway) = (&network.site, network.start());
    let proxy = site.start("one");
    let revision = |number| [1, 2].map(|index| App::start(&format!("{number}.{index}")));
    let mut old = revision(0);
    proxy.set(internal(site, "api.web", &old.each_ref()));
    let load = Load::start(gateway.list("api.web", &[]));
    for number in 1..=20 {
        load.flow();
        gateway.list("api.web", &[&format!("name{number}")]);
        gateway.list(&format!("other{number}.web"), &["api"]);
        gateway.set(&format!("shop.other{}.web", number - 1), None).unwrap();
        let new = revision(number);
        proxy.set(internal(site, "api.web", &new.each_ref()));
        for app in std::mem::replace(&mut old, new) {
            proxy.drain(&app, LONG);
        }
    }
    load.assert_no_failure();
}

#[test]
fn upgrades_of_the_proxy_under_load_fail_no_request() {
    let (network, app) = (Network::new(), App::start("api"));
    let (site, gateway) = (&network.site, network.start());
    let mut old = site.start("one");
    old.set(internal(site, "api.web", &[&app]));
    let load = Load::start(gateway.list("api.web", &[]));
    for build in 0..20 {
        load.flow();
        let new = site.start(&build.to_string());
        old.call(Request::Retire { timeout: LONG }).unwrap();
        old = new;
    }
    load.assert_no_failure();
}

#[test]
fn a_proxy_that_has_handed_over_takes_no_new_connection() {
    let (network, app) = (Network::new(), App::start("api"));
    let (site, gateway) = (&network.site, network.start());
    let old = site.start("one");
    old.set(internal(site, "api.web", &[&app]));
    let api = gateway.list("api.web", &[]);
    let mut kept = Client::connect(api);
    kept.get("/");

    let _new = site.start("two");
    assert_eq!(kept.get("/").header("connection"), Some("close"));
    let mut fresh = Client::connect(api);
    assert_eq!(fresh.get("/").header("connection"), None);
    drop(kept);
    old.call(Request::Retire { timeout: Duration::ZERO }).unwrap();
    assert_eq!(fresh.get("/").body, "api");
}

#[test]
fn a_connection_waits_for_a_proxy_that_restarts() {
    let (network, app) = (Network::new(), App::start("api"));
    let (site, gateway) = (&network.site, network.start());
    site.start("one").set(internal(site, "api.web", &[&app]));
    let mut client = Client::connect(gateway.list("api.web", &[]));
    client.start("GET /", "");

    // One that dies with the connection in its hands, before it has answered.
    std::fs::remove_file(site.home.socket("one")).unwrap();
    let (offer, _) = UnixListener::bind(site.home.socket("one")).unwrap().accept().unwrap();
    BufReader::new(offer).read_line(&mut String::new()).unwrap();

    let _proxy = site.start("one");
    assert_eq!(client.response().body, "api");
}

#[test]
fn a_connection_that_a_proxy_may_have_taken_goes_to_no_other() {
    let network = Network::new();
    let (site, gateway) = (&network.site, network.start());
    let api = gateway.list("api.web", &[]);
    for answer in ["{\"Ok\":null}\n", "{\"Ok\""] {
        let slow = UnixListener::bind(site.home.socket("slow")).unwrap();
        let mut client = Client::connect(api);
        let (mut offer, _) = slow.accept().unwrap();
        // A plain read closes the attached socket, so that the gateway has the only copy.
        BufReader::new(&offer).read_line(&mut String::new()).unwrap();
        std::fs::remove_file(site.home.socket("slow")).unwrap();

        let _other = site.start("other");
        offer.write_all(answer.as_bytes()).unwrap();
        drop(offer);
        assert!(client.is_closed());
    }
}

#[test]
fn a_proxy_refuses_to_serve_where_no_connection_is_attached() {
    let network = Network::new();
    let refusal = network.site.start("one").call(Request::Serve("shop.api.web".parse().unwrap()));
    assert_eq!(refusal.unwrap_err().message, "the connection did not arrive");
}
