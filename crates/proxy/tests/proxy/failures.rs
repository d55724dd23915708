//! Tests retries and errors when apps fail.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use cutover_protocol::proxy::Route;

use crate::harness::{App, LONG, Site, free_address, target, wait_until};

const IDLE_TIMEOUT: Duration = Duration::from_millis(200);

#[test]
fn a_request_that_meets_the_apps_idle_timeout_is_served_once() {
    let app = App::at("one", free_address(), Some(IDLE_TIMEOUT));
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    let pauses = [0, 190, 200, 200, 210, 250];
    for pause in pauses {
        thread::sleep(Duration::from_millis(pause));
        assert_eq!(client.post("/", "!").body, "one!");
    }
    thread::sleep(IDLE_TIMEOUT + IDLE_TIMEOUT / 2);
    assert_eq!(client.get("/").body, "one");
    assert_eq!(app.requests().len(), pauses.len() + 1);
    wait_until(|| app.open() == 1);
}

#[test]
fn a_request_that_the_app_has_read_is_not_sent_again_unless_that_is_safe() {
    let apps = ["1", "2", "3", "4"].map(App::start);
    let (site, _proxy) = Site::serving(&apps.each_ref());
    let sent = || apps.iter().map(|app| app.requests().len()).sum::<usize>();
    assert_eq!(site.client().post("/crash", "!").status(), 502);
    assert_eq!(site.client().post("/crash", "").status(), 502);
    let put = site.client().start("PUT /crash", "Content-Length: 1\r\n").send("!").response();
    assert_eq!((put.status(), sent()), (502, 3));
    assert_eq!((site.client().get("/crash").status(), sent()), (502, 4));
}

#[test]
fn a_get_goes_again_only_to_the_replica_whose_reused_connection_closed() {
    let apps = ["1", "2", "3"].map(App::start);
    for (path, expected) in [("/crash", [0, 0, 2]), ("/crash-in-head", [0, 0, 1])] {
        let (site, proxy) = Site::serving(&apps.each_ref());
        let mut client = site.client();
        for _ in 0..6 {
            client.get("/");
        }
        assert_eq!(client.get(path).status(), 502);
        let count = |app: &App| app.requests().iter().filter(|seen| seen.path() == path).count();
        let mut counts = apps.each_ref().map(count);
        counts.sort_unstable();
        assert_eq!(counts, expected, "{path}");
        assert_eq!(proxy.tallies().values().map(|tally| tally.failed).sum::<u64>(), 1);
    }
}

#[test]
fn a_get_whose_replica_dies_reaches_no_other() {
    let (dying, other) = (App::start("dying"), App::start("other"));
    let (site, proxy) = Site::serving(&[&dying]);
    let mut client = site.client();
    client.get("/");
    client.start("GET /held", "");
    dying.wait_for("/held");
    proxy.set(site.route("a", &[&dying, &other]));
    drop(dying);
    client.response();
    assert!(other.requests().is_empty());
    assert_eq!(client.get("/").body, "other");
}

#[test]
fn a_refusing_target_fails_no_post_and_gets_traffic_again_when_it_listens() {
    let (app, dead) = (App::start("one"), free_address());
    let (site, proxy) = Site::serving(&[]);
    let targets = vec![target("dead", dead), app.target.clone()];
    proxy.set(Route { targets, ..site.route("a", &[]) });
    let mut client = site.client();
    for _ in 0..10 {
        assert_eq!(client.post("/", "!").body, "one!");
    }
    let _revived = App::at("revived", dead, None);
    wait_until(|| client.get("/").body == "revived");
}

#[test]
fn where_all_targets_refuse_a_request_waits_for_its_hold() {
    let (site, proxy) = Site::serving(&[]);
    let dead = free_address();
    let route = |hold| Route { targets: vec![target("dead", dead)], hold, ..site.route("a", &[]) };
    proxy.set(route(Duration::from_millis(150)));
    assert_eq!(site.client().get("/").status(), 502);

    proxy.set(route(LONG));
    let mut client = site.client();
    client.start("POST /", "Content-Length: 1\r\n").send("!");
    assert_eq!(site.client().get_from("b.test").status(), 404);
    let _late = App::at("late", dead, None);
    assert_eq!(client.response().body, "late!");
}

/// A listener whose backlog is full, so that the kernel ignores those who connect.
fn silent_listener() -> (SocketAddr, impl Sized) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = || TcpStream::connect_timeout(&address, Duration::from_millis(200)).ok();
    (address, (std::iter::from_fn(connect).take(200).collect::<Vec<_>>(), listener))
}

#[test]
fn a_silent_target_is_given_up_for_another() {
    let (app, (silent, _listener)) = (App::start("one"), silent_listener());
    let (site, proxy) = Site::serving(&[]);
    let targets = vec![target("silent", silent), app.target.clone()];
    proxy.set(Route { targets, ..site.route("a", &[]) });
    assert_eq!(site.client().post("/", "!").body, "one!");
}

#[test]
fn a_connect_is_given_up_when_its_target_leaves() {
    let (app, (silent, _listener)) = (App::start("one"), silent_listener());
    let (site, proxy) = Site::serving(&[]);
    proxy.set(Route {
        targets: vec![target("silent", silent)],
        hold: LONG,
        ..site.route("a", &[])
    });
    let mut client = site.client();
    client.start("POST /", "Content-Length: 1\r\n").send("!");
    assert_eq!(site.client().get_from("b.test").status(), 404);
    proxy.set(site.route("a", &[&app]));
    assert_eq!(client.response().body, "one!");
}
