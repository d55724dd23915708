//! Tests how headers and bodies pass through.

use crate::harness::{App, Site};

#[test]
fn the_app_sees_the_true_origin_and_no_hop_by_hop_header() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let headers = "Forwarded: for=x\r\nX-Forwarded-For: x\r\nX-Forwarded-Port: 1\r\n\
        X_Forwarded_For: x\r\nX-Real-IP: x\r\nKeep-Alive: 1\r\nX-Private: 1\r\nX-Kept: 1\r\n\
        Upgrade: h2c\r\nConnection: X-Private, upgrade, host, x-forwarded-for\r\n";
    site.client().start("GET /", headers).response();
    let mut seen: Vec<_> =
        app.requests()[0].headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    seen.sort();
    assert_eq!(
        seen,
        [
            "host: a.test",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-host: a.test",
            "x-forwarded-proto: http",
            "x-kept: 1"
        ]
    );
}

#[test]
fn the_client_sees_the_apps_headers_but_for_hop_by_hop_ones() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut names: Vec<_> = site.client().get("/hop").headers.into_iter().map(|h| h.0).collect();
    names.sort();
    assert_eq!(names, ["content-length", "date", "set-cookie", "set-cookie"]);
}

#[test]
fn a_head_response_has_a_length_and_no_body() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    assert_eq!(client.start("HEAD /", "").head().header("content-length"), Some("3"));
    assert_eq!(client.get("/").body, "one");
}

#[test]
fn a_client_that_expects_100_continue_gets_it() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    client.start("POST /", "Expect: 100-continue\r\nContent-Length: 1\r\n");
    assert_eq!(client.head().status(), 100);
    assert_eq!(client.send("!").response().body, "one!");
}

#[test]
fn a_chunked_body_arrives_whatever_the_method() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    for start in ["POST /", "GET /"] {
        client.start(start, "Transfer-Encoding: chunked\r\n");
        let response = client.send_chunk("a").send_chunk("b").send_chunk("").response();
        assert_eq!((response.body.as_str(), response.header("connection")), ("oneab", None));
    }
}

#[test]
fn a_large_body_arrives_whole_both_ways() {
    let app = App::start("");
    let (site, _proxy) = Site::serving(&[&app]);
    let body = "0123456789".repeat(800_000);
    assert!(site.client().post("/", &body).body == body);
}

#[test]
fn http_1_0_works_on_either_track() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    app.release();
    let request =
        |path| format!("GET {path} HTTP/1.0\r\nHost: a.test\r\nConnection: keep-alive\r\n\r\n");
    let mut old = site.client();
    assert_eq!(old.send(&request("/")).response().header("connection"), Some("keep-alive"));
    let last = old.send(&request("/download")).response();
    assert_eq!((last.body.as_str(), last.header("connection")), ("firstlast", Some("close")));

    let mut new = site.client();
    assert_eq!(new.get("/old").body, "to the end");
    assert_eq!(new.get("/").body, "one");
}

#[test]
fn an_answer_that_comes_before_the_body_is_read_reaches_the_client() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let body = "x".repeat(16 << 20);
    for _ in 0..10 {
        let response = site.client().post("/early", &body);
        assert_eq!((response.status(), response.body.as_str()), (413, "no"));
    }
}

#[test]
fn an_answer_that_breaks_off_arrives_as_far_as_it_came() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    assert_eq!(client.start("POST /broken", "").head().status(), 200);
    assert_eq!(client.chunk().unwrap(), "half");
    assert_eq!(client.rest(), b"");
}

#[test]
fn a_refusal_with_an_unread_body_announces_the_close() {
    let (site, _proxy) = Site::options(&App::start("one"), |it| it.request.body_size = Some(1));
    let response = site.client().post("/", &"x".repeat(16 << 20));
    assert_eq!((response.status(), response.header("connection")), (413, Some("close")));
}

#[test]
fn a_transfer_coding_that_the_proxy_cannot_decode_gets_502() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    for coding in ["gzip, chunked", "gzip"] {
        let header = format!("Reply-Transfer-Encoding: {coding}\r\n");
        assert_eq!(site.client().get_with("/mirror", &header).status(), 502, "{coding}");
    }
    assert_eq!(proxy.tallies()["one"].failed, 2);
}
