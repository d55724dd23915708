//! Tests WebSockets and streamed responses.

use std::time::Duration;

use tungstenite::Message;
use tungstenite::protocol::frame::coding::CloseCode;

use crate::harness::{App, LONG, Site, wait_until};

#[test]
fn an_event_arrives_before_its_stream_ends() {
    let app = App::start("one");
    let (site, _proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    client.start("GET /events", "").head();
    assert_eq!(client.chunk().unwrap(), "first");
    app.release();
    assert_eq!(client.chunk().unwrap(), "last");
}

#[test]
fn unbuffered_bodies_flow_both_ways_at_once() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| it.is_unbuffered = true);
    let mut client = site.client();
    client.start("POST /duplex", "Transfer-Encoding: chunked\r\n").head();
    for text in ["a", "b", ""] {
        assert_eq!(client.send_chunk(text).chunk().unwrap(), text);
    }
}

#[test]
fn a_websocket_holds_a_drain_until_it_closes() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let mut socket = site.client().websocket("a.test");
    proxy.set(site.route("a", &[]));
    let drain = proxy.begin_drain(&app);
    for size in [1, 1000, 100_000] {
        let message = Message::binary(vec![7; size]);
        socket.send(message.clone()).unwrap();
        assert_eq!(socket.read().unwrap(), message);
    }
    assert!(!drain.is_finished());
    drop(socket);
    drain.join().unwrap().unwrap();
}

#[test]
fn a_client_that_goes_away_ends_its_stream() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    let mut client = site.client();
    client.start("GET /events", "").head();
    proxy.set(site.route("a", &[]));
    drop(client);
    proxy.drain(&app, LONG);
    app.release();
    wait_until(|| app.open() == 0);
}

#[test]
fn a_drains_timeout_closes_that_replicas_streams_cleanly_and_no_others() {
    let (a, b) = (App::start("a"), App::start("b"));
    let (site, proxy) = Site::serving(&[&a]);
    proxy.set(site.route("b", &[&b]));
    let [mut socket, mut other] = ["a.test", "b.test"].map(|host| site.client().websocket(host));
    socket.send(Message::text("hello")).unwrap();
    socket.read().unwrap();
    let [mut events, mut download] = ["GET /events", "GET /download"].map(|start| {
        let mut client = site.client();
        client.start(start, "").head();
        client.chunk().unwrap();
        client
    });
    let mut unanswered = site.client();
    unanswered.start("GET /held", "");
    a.wait_for("/held");

    proxy.set(site.route("a", &[]));
    proxy.drain(&a, Duration::from_millis(50));
    drop(a);

    let Message::Close(Some(close)) = socket.read().unwrap() else { panic!("no close frame") };
    assert_eq!(close.code, CloseCode::Away);
    assert_eq!(events.chunk().unwrap(), "");
    assert!(download.is_closed(), "a part must not pass for the whole");
    assert_eq!(unanswered.response().status(), 504);
    other.send(Message::text("hello")).unwrap();
    assert_eq!(other.read().unwrap(), Message::text("hello"));
}
