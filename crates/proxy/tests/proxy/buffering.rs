//! Tests that the app does not wait for a slow client, in either direction.

use std::time::Instant;

use cutover_protocol::proxy::Request;
use cutover_protocol::rules::{BasicAuthHashes, Rules};
use cutover_spec::Secret;
use hyper::HeaderMap;

use crate::harness::{App, Client, Http2, LARGE, LONG, Site, read_body, wait_until};

/// Returns once the proxy has begun to read the body, of which the last byte is left to send.
fn begin_upload(site: &Site, body: &str) -> Client {
    let mut client = site.client();
    let headers = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len() + 1);
    assert_eq!(client.start("POST /", &headers).head().status(), 100);
    client.send(body);
    client
}

#[test]
fn an_upload_holds_no_replica_until_it_is_whole() {
    for body in ["small", &LARGE] {
        let (old, new) = (App::start("old"), App::start("new"));
        let (site, proxy) = Site::serving(&[&old]);
        let mut client = begin_upload(&site, body);
        assert_eq!(proxy.tallies()["old"].waiting.len(), 0);
        proxy.set(site.route("a", &[&new]));
        proxy.drain(&old, LONG);
        let resumed = Instant::now();
        assert!(client.send("!").response().body == format!("new{body}!"));
        let slowest = proxy.tallies()["new"].p99().unwrap();
        assert!(slowest <= resumed.elapsed(), "the client's time is not the app's");
        assert_eq!(old.accepted(), 0);
    }
}

#[test]
fn an_upload_outlasts_an_upgrade_of_the_proxy() {
    let (first, second) = (App::start("first"), App::start("second"));
    let (site, old) = Site::serving(&[&first]);
    let mut client = begin_upload(&site, &LARGE);
    let new = site.start("two");
    let retire = old.begin(Request::Retire { timeout: LONG });
    for proxy in [&new, &old] {
        proxy.set(site.route("a", &[&second]));
    }
    assert!(client.send("!").response().body == format!("second{}!", *LARGE));
    drop(client);
    retire.join().unwrap().unwrap();
}

#[test]
fn an_upload_that_breaks_off_reaches_no_app_and_counts_against_none() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    drop(begin_upload(&site, "part"));
    let mut malformed = site.client();
    malformed.start("POST /", "Transfer-Encoding: chunked\r\n").send_chunk("part").send("?\r\n");
    assert_eq!(malformed.response().status(), 400);
    let client = Http2::connect(site.address);
    for reason in [h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        let (_response, mut up) = client.start("POST", "/");
        up.send_data("part".into(), false).unwrap();
        // The proxy reads a connection's frames in order.
        client.get("/.cutover/ready");
        up.send_reset(reason);
    }
    assert_eq!(client.get("/").0, 200);
    assert_eq!((app.requests().len(), proxy.tallies()["one"].failed), (1, 0));
}

#[test]
fn a_body_of_unknown_length_goes_on_with_its_length_unless_it_has_trailers() {
    let app = App::start("");
    let (site, _proxy) = Site::serving(&[&app]);
    let framing = || {
        let seen = app.requests().pop().unwrap();
        let length = seen.header("content-length").map(|length| length.parse().unwrap());
        (length, seen.header("transfer-encoding").is_some())
    };
    for chunks in [&[""][..], &["a", "b", ""], &["a", &LARGE, ""]] {
        let mut client = site.client();
        client.start("POST /", "Transfer-Encoding: chunked\r\n");
        for chunk in chunks {
            client.send_chunk(chunk);
        }
        assert!(client.response().body == chunks.concat());
        assert_eq!(framing(), (Some(chunks.concat().len()), false));
    }
    let client = Http2::connect(site.address);
    let (response, mut up) = client.start("POST", "/");
    up.send_data(LARGE.as_bytes().into(), true).unwrap();
    assert!(client.finish(response).1 == *LARGE);
    assert_eq!(framing(), (Some(LARGE.len()), false));

    let (response, mut up) = client.try_start("POST", "/eager", &[("trailer", "sum")]).unwrap();
    up.send_data("a".into(), false).unwrap();
    up.send_trailers(HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())])).unwrap();
    assert_eq!(client.finish(response).0, 200);
    assert_eq!(framing(), (None, true));
}

#[test]
fn basic_auth_and_maintenance_answer_before_the_body_is_asked_for() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[]);
    let logins =
        BasicAuthHashes::new([0; 32], [(&"ann".to_owned(), &Secret::new("secret"))].into_iter());
    for (rules, status) in [
        (Rules { logins: Some(logins), ..Rules::default() }, 401),
        (Rules { maintenance_page: Some("closed".into()), ..Rules::default() }, 503),
    ] {
        proxy.set(site.ruled("a", &[&app], rules));
        let headers = "Expect: 100-continue\r\nContent-Length: 9\r\n";
        assert_eq!(site.client().start("POST /", headers).head().status(), status);
    }
}

#[test]
fn a_client_that_reads_nothing_holds_no_replica_and_then_gets_all() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let (mut http1, mut broken, http2) =
        (site.client(), site.client(), Http2::connect(site.address));
    http1.start("GET /large", "");
    broken.start("GET /large-and-broken", "");
    let (response, _) = http2.start("GET", "/large-with-trailers");
    wait_until(|| app.requests().len() == 3);
    proxy.set(site.route("a", &[]));
    proxy.drain(&app, LONG);
    drop(app);

    assert!(http1.response().body == *LARGE);
    let mut body = http2.wait(response).unwrap().into_body();
    assert!(http2.wait(read_body(&mut body)).unwrap() == *LARGE);
    assert_eq!(http2.wait(body.trailers()).unwrap().unwrap()["sum"], "7");
    assert_eq!(broken.head().status(), 200);
    assert!(!broken.rest().ends_with(b"0\r\n\r\n"), "a part must not pass for the whole");
}
