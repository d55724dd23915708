//! Tests HTTP/2 from clients, and h2c to apps.

use std::time::Duration;

use cutover_protocol::proxy::{Request, Route};
use hyper::HeaderMap;

use crate::harness::{App, H2cApp, Http2, LONG, Proxy, Site, read_body, wait_until};

fn serving_h2c(app: &H2cApp) -> (Site, Proxy) {
    let (site, proxy) = Site::serving(&[]);
    proxy.set(Route { targets: vec![app.target.clone()], ..site.route("a", &[]) });
    (site, proxy)
}

#[test]
fn an_http_1_app_gets_a_request_of_its_own_protocol() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let client = Http2::connect(site.address);
    let cookies = [("cookie", "a=1"), ("cookie", "b=2")];
    let (response, mut body) = client.try_start("PUT", "/x?y", &cookies).unwrap();
    body.send_data("!".into(), true).unwrap();
    assert_eq!(client.finish(response), (200, "one!".into()));
    let seen = &app.requests()[0];
    assert_eq!(seen.line, "PUT /x?y HTTP/1.1");
    assert_eq!((seen.header("host"), seen.header("cookie")), (Some("a.test"), Some("a=1; b=2")));
    assert_eq!(client.get("/.cutover/ready").0, 200);
}

#[test]
fn a_held_stream_does_not_delay_the_others() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let client = Http2::connect(site.address);
    let (held, _) = client.start("GET", "/held");
    app.wait_for("/held");
    assert_eq!(client.get("/").0, 200);
    app.release();
    assert_eq!(client.finish(held).0, 200);
}

#[test]
fn trailers_of_an_http_1_app_reach_both_kinds_of_client() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let client = Http2::connect(site.address);
    let mut body = client.wait(client.start("GET", "/trailers").0).unwrap().into_body();
    assert_eq!(client.wait(read_body(&mut body)).unwrap(), "body");
    assert_eq!(client.wait(body.trailers()).unwrap().unwrap()["sum"], "7");

    let raw = site.client().start("GET /trailers", "TE: trailers\r\nConnection: close\r\n").rest();
    assert!(raw.ends_with(b"body\r\n0\r\nsum: 7\r\n\r\n"), "{}", raw.escape_ascii());
}

#[test]
fn an_h2c_app_streams_both_ways_with_trailers() {
    let app = H2cApp::start("one");
    let (site, _proxy) = serving_h2c(&app);
    let client = Http2::connect(site.address);
    let (response, mut up) = client.try_start("POST", "/call", &[("te", "trailers")]).unwrap();
    let mut down = client.wait(response).unwrap().into_body();
    for word in ["ping", "pong"] {
        up.send_data(word.into(), false).unwrap();
        assert_eq!(client.wait(down.data()).unwrap().unwrap(), word);
    }
    let mut sent = HeaderMap::new();
    sent.insert("sum", 7.into());
    sent.insert("x-forwarded-for", "10.0.0.1".parse().unwrap());
    up.send_trailers(sent).unwrap();
    client.wait(read_body(&mut down)).unwrap();
    let trailers = client.wait(down.trailers()).unwrap().unwrap();
    assert!(trailers["sum"] == "7" && trailers["status"] == "0" && trailers.len() == 2);

    let seen = app.last_request();
    assert_eq!(seen.uri(), "http://a.test/call");
    assert_eq!(seen.headers()["te"], "trailers");
}

#[test]
fn an_http_1_client_reaches_an_h2c_app() {
    let app = H2cApp::start("one");
    let (site, _proxy) = serving_h2c(&app);
    assert_eq!(site.client().post("/", "hello").body, "hello");
    let raw = site.client().start("GET /", "TE: trailers\r\nConnection: close\r\n").rest();
    assert!(raw.ends_with(b"0\r\nstatus: 0\r\n\r\n"), "{}", raw.escape_ascii());
}

#[test]
fn a_request_that_an_h2c_app_has_read_goes_again_only_after_a_reused_connection_closed() {
    let app = H2cApp::start("one");
    let (site, _proxy) = serving_h2c(&app);
    let mut client = site.client();
    assert_eq!((client.get("/crash").status(), app.request_count()), (502, 1));
    client.get("/");
    assert_eq!((client.get("/crash").status(), app.request_count()), (502, 4));
    client.get("/");
    assert_eq!((client.get("/reset").status(), app.request_count()), (502, 6));
}

#[test]
fn each_target_is_spoken_to_in_its_own_protocol() {
    let (old, new) = (App::start("old"), H2cApp::start("new"));
    let (site, proxy) = Site::serving(&[]);
    let targets = vec![old.target.clone(), new.target.clone()];
    proxy.set(Route { targets, ..site.route("a", &[]) });
    let mut bodies = [(); 2].map(|()| site.client().post("/", "!").body);
    bodies.sort();
    assert_eq!(bodies, ["!", "old!"]);
}

#[test]
fn an_upload_that_is_reset_never_passes_for_a_whole_one() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.is_unbuffered = true);
    let client = Http2::connect(site.address);
    for reason in [h2::Reason::CANCEL, h2::Reason::NO_ERROR] {
        let (response, mut up) = client.start("POST", "/duplex");
        let mut down = client.wait(response).unwrap().into_body();
        up.send_data("part".into(), false).unwrap();
        client.wait(down.data()).unwrap().unwrap();
        up.send_reset(reason);
        // Had it read a last chunk, it would keep the connection.
        wait_until(|| app.open() == 0);
    }
    assert_eq!(proxy.tallies()["one"].failed, 0);
}

#[test]
fn a_drain_waits_for_an_h2c_stream_and_then_resets_it() {
    let app = H2cApp::start("one");
    let (site, proxy) = serving_h2c(&app);
    let client = Http2::connect(site.address);
    let (response, mut up) = client.start("POST", "/");
    let mut down = client.wait(response).unwrap().into_body();
    proxy.set(site.route("a", &[]));
    let drain = |timeout| Request::Drain { replica: app.target.name.clone(), timeout };
    let patient = proxy.begin(drain(LONG));
    up.send_data("still".into(), false).unwrap();
    assert_eq!(client.wait(down.data()).unwrap().unwrap(), "still");
    assert!(!patient.is_finished());

    proxy.call(drain(Duration::ZERO)).unwrap();
    assert!(client.wait(read_body(&mut down)).unwrap_err().is_reset());
    patient.join().unwrap().unwrap();
}

#[test]
fn a_hand_over_sends_clients_away_and_answers_all_that_it_has_taken() {
    let app = App::start("one");
    let (site, old) = Site::serving(&[&app]);
    let [busy, idle] = [(); 2].map(|()| Http2::connect(site.address));
    assert_eq!(idle.get("/").0, 200);
    let (held, _) = busy.start("GET", "/held");
    app.wait_for("/held");

    let mut answered = 0;
    let _new = std::thread::scope(|scope| {
        let new = scope.spawn(|| site.start("two"));
        wait_until(|| {
            let begun: Vec<_> =
                (0..8).map_while(|_| busy.try_start("GET", "/", &[]).ok()).collect();
            let has_heard = begun.len() < 8;
            for (response, _) in begun {
                match busy.wait(response) {
                    Ok(head) => {
                        assert_eq!(head.status(), 200);
                        answered += 1;
                    }
                    // The library may answer the proxy's ping ahead of a request that it has queued.
                    Err(error) => assert!(error.is_go_away(), "{error}"),
                }
            }
            has_heard
        });
        new.join().unwrap()
    });
    assert_eq!(app.requests().len(), answered + 2, "what was refused has not reached the app");
    wait_until(|| idle.is_closed());
    app.release();
    assert_eq!(busy.finish(held), (200, "one".into()));
    old.call(Request::Retire { timeout: LONG }).unwrap();
    assert_eq!(Http2::connect(site.address).get("/").0, 200);
}
