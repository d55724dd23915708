//! Tests the handover from one proxy to the next.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cutover_protocol::proxy::{Request, Route};
use cutover_spec::Listen;
use tungstenite::Message;

use crate::harness::{App, Client, LONG, Load, Site, free_address};

#[test]
fn upgrades_under_load_fail_no_request() {
    let app = App::start("one");
    let (site, mut old) = Site::serving(&[&app]);
    let load = Load::start(site.address);
    for build in 0..20 {
        load.flow();
        let new = site.start(&build.to_string());
        old.call(Request::Retire { timeout: LONG }).unwrap();
        old = new;
    }
    load.assert_no_failure();
}

#[test]
fn a_canary_is_handed_over() {
    let (main, canary) = (App::start("old"), App::start("new"));
    let (site, old) = Site::serving(&[]);
    let route = site.canary(&[&main], &[&canary], 100, Some(3));
    old.set(route.clone());
    let new = site.start("two");
    assert_eq!(new.describe().routes, [route]);
    assert_eq!(site.client().get("/").body, "new");
}

#[test]
fn every_listener_is_handed_over_and_the_old_proxy_keeps_none() {
    let app = App::start("one");
    let (site, old) = Site::serving(&[&app]);
    let address = free_address();
    let listen = Listen { address: Some(address.ip()), port: address.port() };
    let second = Route { listen: Some(listen), ..site.route("b", &[&app]) };
    old.set(second.clone());

    let new = site.start("two");
    assert!(old.describe().handed_over && !new.describe().handed_over);
    assert_eq!(site.client().get("/").header("connection"), None);
    assert_eq!(Client::connect(address).get_from("b.test").body, "one");
    new.call(Request::Remove(second.service)).unwrap();
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn the_old_proxy_serves_each_of_its_connections_once_more_by_the_latest_route() {
    let (first, second) = (App::start("first"), App::start("second"));
    let (site, old) = Site::serving(&[&first]);
    let (mut unread, mut kept) = (site.client(), site.client());
    kept.get("/");
    let new = site.start("two");
    let retire = old.begin(Request::Retire { timeout: LONG });
    for proxy in [&new, &old] {
        proxy.set(site.route("a", &[&second]));
    }
    for client in [&mut kept, &mut unread] {
        assert!(!retire.is_finished());
        let response = client.get("/");
        assert_eq!((&*response.body, response.header("connection")), ("second", Some("close")));
        assert!(client.is_closed());
    }
    drop((kept, unread));
    retire.join().unwrap().unwrap();
    assert!(old.describe().handed_over);
}

#[test]
fn a_change_that_only_the_old_proxy_hears_of_is_not_lost() {
    let (first, second) = (App::start("first"), App::start("second"));
    let (site, old) = Site::serving(&[&first]);
    let new = site.start("two");
    old.set(site.route("a", &[&second]));
    assert_eq!(site.client().get("/").body, "second");

    // A late copy must not undo what the new proxy was told itself.
    new.set(site.route("a", &[&first]));
    old.set(site.route("a", &[&second]));
    assert_eq!(site.client().get("/").body, "first");
}

#[test]
fn a_proxy_that_has_handed_over_binds_and_saves_nothing_and_is_not_taken_over() {
    let (site, old) = Site::serving(&[]);
    drop(site.start("two"));
    old.set(site.route("b", &[]));
    assert!(TcpStream::connect(site.address).is_err() && !site.saved("b").exists());
    assert_eq!(site.start("three").describe().routes, [site.route("a", &[])]);
}

#[test]
fn the_old_proxy_goes_on_if_the_new_one_dies_before_it_accepts() {
    let app = App::start("one");
    let (site, old) = Site::serving(&[&app]);
    let mut doomed = UnixStream::connect(&old.socket).unwrap();
    doomed.write_all(b"\"handover\"\n").unwrap();
    let mut offer = String::new();
    BufReader::new(&doomed).read_line(&mut offer).unwrap();
    assert!(offer.contains("default.a.web"), "{offer}");
    assert_eq!(site.client().get("/").body, "one");

    let set = old.begin(Request::Set(site.route("b", &[&app])));
    drop(doomed);
    set.join().unwrap().unwrap();
    assert!(!old.describe().handed_over && site.saved("b").exists());
    assert_eq!(site.client().get_from("b.test").header("connection"), None);
}

#[test]
fn a_request_that_comes_late_on_an_old_connection_has_the_whole_timeout() {
    let app = App::start("one");
    let (site, old) = Site::serving(&[&app]);
    let [mut idle, mut late] = [(); 2].map(|()| site.client());
    idle.get("/");
    late.get("/");
    let _new = site.start("two");
    let retire = old.begin(Request::Retire { timeout: Duration::from_secs(3) });
    late.start("GET /held", "");

    assert!(idle.is_closed());
    app.release();
    assert_eq!(late.response().body, "one");
    drop(late);
    retire.join().unwrap().unwrap();
}

#[test]
fn retirement_closes_what_outstays_its_timeout() {
    let app = App::start("one");
    let (site, old) = Site::serving(&[&app]);
    assert!(old.call(Request::Retire { timeout: Duration::ZERO }).is_err());
    let (mut idle, mut events) = (site.client(), site.client());
    idle.get("/");
    events.start("GET /events", "").head();
    events.chunk().unwrap();
    let mut socket = site.client().websocket("a.test");

    let _new = site.start("two");
    old.call(Request::Retire { timeout: Duration::from_millis(50) }).unwrap();
    assert!(idle.is_closed());
    assert_eq!(events.chunk().unwrap(), "");
    assert!(matches!(socket.read().unwrap(), Message::Close(_)));
}
