//! Tests gzip compression.

use std::io::Write;

use cutover_protocol::rules::Rules;
use flate2::write::GzDecoder;

use crate::harness::{App, Client, Proxy, Site};

const GZIP: &str = "Accept-Encoding: br, gzip;q=0.5\r\n";
const HTML: &str = "Reply-Content-Type: text/html; charset=utf-8\r\n";

fn compressing(app: &App) -> (Site, Proxy) {
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.ruled("a", &[app], Rules { compresses: true, ..Rules::default() }));
    (site, proxy)
}

fn mirror(client: &mut Client, headers: &str, body: &str) {
    client
        .start("POST /mirror", &format!("{headers}Content-Length: {}\r\n", body.len()))
        .send(body);
}

/// The rest of the body, whose checksum must hold.
pub fn gunzip(client: &mut Client, mut decoder: GzDecoder<Vec<u8>>) -> String {
    while let Some(chunk) = Some(client.binary_chunk()).filter(|it| !it.is_empty()) {
        decoder.write_all(&chunk).unwrap();
    }
    String::from_utf8(decoder.finish().unwrap()).unwrap()
}

#[test]
fn a_compressed_response_has_headers_to_match() {
    let app = App::start("one");
    let (site, _proxy) = compressing(&app);
    let mut client = site.client();
    let more = "Reply-ETag: \"1\"\r\nReply-Accept-Ranges: bytes\r\nReply-Vary: Cookie\r\n";
    for count in [400, 100_000] {
        let text: String = (0..count).map(|number| format!("{number} ")).collect();
        mirror(&mut client, &format!("{GZIP}{HTML}{more}"), &text);
        let head = client.head();
        let names = ["content-encoding", "etag", "accept-ranges", "content-length"];
        assert_eq!(names.map(|it| head.header(it)), [Some("gzip"), Some("W/\"1\""), None, None]);
        let varies = head.headers.iter().filter(|it| it.0 == "vary").map(|it| &it.1);
        assert_eq!(Vec::from_iter(varies), ["Cookie", "Accept-Encoding"]);
        assert!(gunzip(&mut client, GzDecoder::new(Vec::new())) == text);
    }

    mirror(&mut client, &format!("{GZIP}{more}If-None-Match: W/\"1\"\r\nStatus: 304\r\n"), "");
    assert_eq!(client.head().header("etag"), Some("W/\"1\""));
}

#[test]
fn some_responses_stay_as_they_are() {
    let app = App::start("one");
    let (site, _proxy) = compressing(&app);
    for (headers, length, varies) in [
        (HTML.to_owned(), 2000, true),
        (format!("{HTML}Accept-Encoding: gzip;q=0, *\r\n"), 2000, true),
        (format!("{GZIP}{HTML}"), 1000, true),
        (format!("{GZIP}{HTML}Status: 206\r\n"), 2000, true),
        (format!("{GZIP}{HTML}Reply-Content-Encoding: br\r\n"), 2000, false),
        (format!("{GZIP}{HTML}Reply-Cache-Control: public, no-transform\r\n"), 2000, false),
        (format!("{GZIP}Reply-Content-Type: image/png\r\n"), 2000, false),
        (format!("{GZIP}Reply-Content-Type: text/event-stream\r\n"), 2000, false),
        (format!("{GZIP}Reply-Content-Type: application/grpc+json\r\n"), 2000, false),
    ] {
        let (mut client, text) = (site.client(), "x".repeat(length));
        mirror(&mut client, &format!("{headers}Reply-ETag: \"1\"\r\n"), &text);
        let response = client.response();
        assert!(response.body == text && response.header("etag") == Some("\"1\""), "{headers}");
        assert_eq!(response.header("vary").is_some(), varies, "{headers}");
    }
}

#[test]
fn what_the_app_has_sent_is_not_held_back() {
    let app = App::start("one");
    let (site, _proxy) = compressing(&app);
    let mut client = site.client();
    assert_eq!(client.start("GET /download", GZIP).head().header("content-encoding"), Some("gzip"));
    let mut decoder = GzDecoder::new(Vec::new());
    while decoder.get_ref() != b"first" {
        decoder.write_all(&client.binary_chunk()).unwrap();
        decoder.flush().unwrap();
    }
    app.release();
    assert_eq!(gunzip(&mut client, decoder), "firstlast");
}
