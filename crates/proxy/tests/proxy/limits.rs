//! Tests the limits on sizes and connections, and the timeouts.

use std::time::Duration;

use crate::harness::{App, Client, Http2, Site, read_body, wait_until};

const SHORT: Duration = Duration::from_millis(100);

fn padding(bytes: usize) -> String {
    format!("X-Padding: {}\r\n", "x".repeat(bytes))
}

#[test]
fn a_head_may_have_64k_unless_the_route_says_otherwise() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    assert_eq!(site.client().start("GET /", &padding(63 << 10)).response().status(), 200);
    assert_eq!(site.client().start("GET /", &padding(65 << 10)).response().status(), 431);
    assert_eq!(site.client().start("GET /", &"A: b\r\n".repeat(100)).response().status(), 431);

    let (site, _proxy) = Site::options(&app, |it| it.connection.header_size = 2048);
    let endless = format!("GET / HTTP/1.1\r\n{}", padding(3000));
    assert_eq!(site.client().send(&endless).response().status(), 431);
    let client = Http2::connect(site.address);
    let (response, _) = client.try_start("GET", "/", &[("x", &"x".repeat(3000))]).unwrap();
    assert_eq!(client.finish(response).0, 431);
}

#[test]
fn a_listener_takes_the_widest_limits_of_its_services() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.connection.header_size = 2048);
    proxy.set(site.route("b", &[&app]));
    assert_eq!(site.client().start("GET /", &padding(3000)).response().status(), 200);
}

#[test]
fn a_body_over_the_limit_gets_413() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.request.body_size = Some(4));
    let announced = "Expect: 100-continue\r\nContent-Length: 5\r\n";
    assert_eq!(site.client().start("POST /", announced).response().status(), 413);
    assert!(app.requests().is_empty());
    assert_eq!(site.client().post("/", "1234").status(), 200);

    let mut chunked = site.client();
    chunked.start("POST /", "Transfer-Encoding: chunked\r\n").send_chunk("123").send_chunk("45");
    assert_eq!(chunked.response().status(), 413);
    let client = Http2::connect(site.address);
    let (response, mut body) = client.start("POST", "/");
    body.send_data("12345".into(), true).unwrap();
    assert_eq!(client.finish(response).0, 413);
    assert_eq!(proxy.tallies()["one"].failed, 0);
}

#[test]
fn ambiguous_framing_reaches_no_app() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    for (headers, status) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked\r\n", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 5\r\n", 400),
        ("Content-Length: 5\r\nContent-Length: 6\r\n", 400),
        ("Content-Length: +5\r\n", 400),
        ("Content-Length : 5\r\n", 400),
        ("Transfer-Encoding: chunked, gzip\r\n", 400),
        ("Transfer-Encoding:\r\n chunked\r\n", 400),
        ("Transfer-Encoding: gzip, chunked\r\n", 501),
    ] {
        let mut client = site.client();
        assert_eq!(client.get("/.cutover/ready").status(), 200);
        let response = client.start("POST /", headers).send_chunk("").response();
        assert_eq!(response.status(), status, "{headers}");
        assert!(client.rest().is_empty());
    }
    assert!(app.requests().is_empty());
}

#[test]
fn a_head_that_trickles_or_never_begins_is_closed() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.connection.header_timeout = SHORT * 10);
    let (mut silent, mut trickling, mut idle) = (site.client(), site.client(), site.client());
    idle.get("/");
    trickling.get("/");
    trickling.send("GET / HTTP/1.1\r\nX: ");
    wait_until(|| !trickling.try_send("x"));
    assert!(silent.is_closed());
    // By now it has given up its buffers, too.
    assert_eq!(idle.post("/", "!").body, "one!");
}

#[test]
fn an_idle_connection_is_closed_and_a_busy_one_is_not() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.connection.idle_timeout = SHORT);
    let (mut busy, mut idle) = (site.client(), site.client());
    let mut socket = site.client().websocket("a.test");
    busy.start("GET /held", "");
    idle.get("/");
    let idle_http2 = Http2::connect(site.address);
    idle_http2.get("/");
    assert!(idle.is_closed());
    wait_until(|| idle_http2.is_closed());
    app.release();
    assert_eq!(busy.response().status(), 200);
    socket.send("hello".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "hello".into());
}

#[test]
fn a_body_that_stops_coming_gets_408_and_is_no_fault_of_the_app() {
    let app = App::start("one");
    for (is_unbuffered, requests) in [(false, 0), (true, 2)] {
        let (site, proxy) = Site::options(&app, |it| {
            (it.connection.client_timeout, it.is_unbuffered) = (SHORT, is_unbuffered);
        });
        let mut client = site.client();
        client.start("POST /", "Content-Length: 2\r\n").send("1");
        assert_eq!(client.response().status(), 408);
        let client = Http2::connect(site.address);
        let (response, _open) = client.start("POST", "/");
        assert_eq!(client.finish(response).0, 408);
        wait_until(|| app.requests().len() == requests && app.open() == 0);
        assert_eq!(proxy.tallies()["one"].failed, 0);
    }
}

#[test]
fn a_client_that_stops_reading_lets_go_of_the_app() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.connection.client_timeout = SHORT);
    let mut client = site.client();
    client.start("GET /endless", "").head();
    wait_until(|| app.open() == 0);

    let client = Http2::connect(site.address);
    let mut paused = client.wait(client.start("GET", "/events").0).unwrap().into_body();
    let mut unread = client.wait(client.start("GET", "/endless").0).unwrap().into_body();
    wait_until(|| app.open() == 1);
    assert!(client.wait(read_body(&mut unread)).is_err());
    app.release();
    assert_eq!(client.wait(read_body(&mut paused)).unwrap(), "firstlast");
}

#[test]
fn streams_that_wait_their_turn_on_a_slow_connection_are_not_reset() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| {
        // Buffered, these streams would write gigabytes to the disk.
        (it.connection.client_timeout, it.is_unbuffered) = (SHORT * 20, true);
    });
    let client = Http2::connect(site.address);
    let begin = |()| client.wait(client.start("GET", "/endless").0).unwrap().into_body();
    let mut bodies = [(); 14].map(begin);
    // The pauses are the input: each stream gets far less than a buffer's worth in a timeout.
    for turn in 0..60 {
        let body = &mut bodies[turn % 14];
        let data = client.wait(body.data()).unwrap().unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        std::thread::sleep(SHORT / 2);
    }
    assert_eq!(app.open(), 14);
}

#[test]
fn a_silent_app_gets_504_and_a_failure_but_a_stream_may_pause() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.request.app_timeout = Some(SHORT * 10));
    let [mut stream, mut half, mut silent, mut deaf] = [(); 4].map(|()| site.client());
    stream.start("GET /events", "").head();
    half.start("GET /half", "").head();
    silent.start("GET /held", "");
    assert_eq!(deaf.post("/held", &"x".repeat(32 << 20)).status(), 504);
    assert_eq!(silent.response().status(), 504);
    assert_eq!(half.rest(), b"half");
    assert_eq!(proxy.tallies()["one"].failed, 2);
    assert_eq!(app.requests().len(), 4);
    app.release();
    assert_eq!([stream.chunk().unwrap(), stream.chunk().unwrap()], ["first", "last"]);
}

#[test]
fn a_full_listener_gives_up_stalled_clients_but_no_request() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.connection.connections = 150);
    let mut busy = site.client();
    busy.start("GET /held", "");
    app.wait_for("/held");
    let mut stalled: Vec<_> = (0..200).map(|_| site.client()).collect();
    assert_eq!(site.client().get("/").status(), 200);
    wait_until(|| stalled.iter_mut().map(Client::has_ended).filter(|ended| *ended).count() >= 52);
    app.release();
    assert_eq!(busy.response().status(), 200);
}

#[test]
fn a_listener_full_of_requests_closes_a_newcomer() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.connection.connections = 2);
    let mut busy = [(); 2].map(|()| site.client());
    busy.iter_mut().for_each(|client| _ = client.start("GET /held", ""));
    wait_until(|| app.requests().len() == 2);
    assert!(site.client().is_closed());
    app.release();
    assert_eq!(busy.map(|mut client| client.response().status()), [200, 200]);
}

#[test]
fn the_rest_of_a_body_is_never_taken_for_a_request() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.is_unbuffered = true);
    let body = "GET /inner HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
    let mut client = site.client();
    client.start("POST /eager", &format!("Content-Length: {}\r\n", body.len())).response();
    // Long enough for an idle connection to give up its buffers, which nothing outside can see.
    std::thread::sleep(SHORT * 15);
    client.try_send(body);
    assert_eq!(client.rest(), b"");
    assert_eq!(app.requests().len(), 1);
}
