//! Tests HTTPS: protocol negotiation, HTTP/2 over TLS, and the redirect.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use cutover_protocol::proxy::{Https, Request, Route};
use cutover_spec::{Acme, Certificate, Secret};
use cutover_testkit::Authority;
use rustls::{ClientConnection, StreamOwned};

use crate::harness::{
    App, H2cApp, Http2, LONG, Proxy, Site, free_address, read_body, slow_link, wait_until,
};

/// A site with a port for HTTPS.
struct Secure {
    site: Site,
    address: SocketAddr,
    authority: Authority,
}

impl Secure {
    /// A proxy that routes `a.test` to `apps`.
    fn serving(apps: &[&App]) -> (Self, Proxy) {
        let (site, proxy) = Site::serving(&[]);
        let secure = Self { site, address: free_address(), authority: Authority::generate() };
        proxy.set(secure.route("a", apps));
        (secure, proxy)
    }

    /// Routes `<name>.test`, with a certificate for it.
    fn route(&self, name: &str, apps: &[&App]) -> Route {
        let issued = self.authority.issue(&[&format!("{name}.test")], 2100);
        let certificate = Certificate::read(&issued.certificate, Secret::new(issued.key)).unwrap();
        let https = Https {
            port: self.address.port(),
            redirect: true,
            certificates: vec![certificate],
            acme: None,
            thumbprint: None,
            temporary: Default::default(),
            thumbprints: Default::default(),
        };
        Route { https: Some(https), ..self.site.route(name, apps) }
    }

    fn http2(&self) -> Http2 {
        Http2::connect_tls(self.address, &self.authority.client())
    }
}

#[test]
fn a_client_of_http_1_is_served_whatever_it_calls_that() {
    let app = App::start("one");
    let (secure, _proxy) = Secure::serving(&[&app]);
    for (offer, version) in [(None, "1.1"), (Some("http/1.1"), "1.1"), (Some("http/1.0"), "1.0")] {
        let mut config = Arc::unwrap_or_clone(secure.authority.client());
        config.alpn_protocols = offer.into_iter().map(Vec::from).collect();
        let session = ClientConnection::new(config.into(), "a.test".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, TcpStream::connect(secure.address).unwrap());
        write!(stream, "GET / HTTP/{version}\r\nHost: a.test\r\n\r\n").unwrap();
        assert_eq!(stream.conn.alpn_protocol(), offer.map(str::as_bytes));
        let first = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert_eq!(first, format!("HTTP/{version} 200 OK"));
    }
}

#[test]
fn http_2_carries_large_bodies_and_a_held_request_side_by_side() {
    let app = App::start("one");
    let (secure, _proxy) = Secure::serving(&[&app]);
    let client = secure.http2();
    let (held, _) = client.start("GET", "/held");
    app.wait_for("/held");
    let text = "0123456789".repeat(200_000);
    let (response, mut body) = client.start("POST", "/");
    body.send_data(text.clone().into(), true).unwrap();
    assert!(client.finish(response) == (200, format!("one{text}")));
    app.release();
    assert_eq!(client.finish(held), (200, "one".into()));
    assert!(app.requests().iter().all(|it| it.header("x-forwarded-proto") == Some("https")));
}

#[test]
fn an_h2c_stream_goes_on_through_a_new_certificate_and_ends_with_its_trailers() {
    let app = H2cApp::start("one");
    let (secure, proxy) = Secure::serving(&[]);
    let route = || Route { targets: vec![app.target.clone()], ..secure.route("a", &[]) };
    proxy.set(route());
    let client = secure.http2();
    let (response, mut up) = client.try_start("POST", "/call", &[("te", "trailers")]).unwrap();
    let mut down = client.wait(response).unwrap().into_body();
    for word in ["ping", "pong"] {
        up.send_data(word.into(), false).unwrap();
        assert_eq!(client.wait(down.data()).unwrap().unwrap(), word);
        proxy.set(route());
    }
    up.send_data("".into(), true).unwrap();
    client.wait(read_body(&mut down)).unwrap();
    assert_eq!(client.wait(down.trailers()).unwrap().unwrap()["status"], "0");
}

#[test]
fn an_http_2_client_that_is_sent_away_gets_the_end_of_its_download_on_a_slow_link() {
    let app = App::start("one");
    let (secure, old) = Secure::serving(&[&app]);
    let client = Http2::connect_tls(slow_link(secure.address), &secure.authority.client());
    let text = "x".repeat(2 << 20);
    let (response, mut body) = client.start("POST", "/held");
    // The proxy reads a connection's frames in order, so it has taken the upload by this answer.
    assert_eq!(client.get("/").0, 200);

    let _new = secure.site.start("two");
    let retire = old.begin(Request::Retire { timeout: LONG });
    wait_until(|| {
        let Ok((response, _)) = client.try_start("GET", "/", &[]) else { return true };
        match client.wait(response) {
            Ok(response) => assert_eq!(response.status(), 200),
            // The client's library had only queued it when the GOAWAY came.
            Err(error) => assert_eq!(error.reason(), Some(h2::Reason::NO_ERROR)),
        }
        false
    });
    assert_eq!(secure.http2().get("/").0, 200);
    app.release();
    body.send_data(text.clone().into(), true).unwrap();
    assert!(client.finish(response) == (200, format!("one{text}")));
    drop((body, client));
    retire.join().unwrap().unwrap();
}

#[test]
fn a_name_is_not_redirected_to_a_neighbours_certificate_while_its_own_is_on_order() {
    let app = App::start("one");
    let (secure, proxy) = Secure::serving(&[]);
    proxy.set(Route { hosts: vec!["*".into()], ..secure.route("a", &[&app]) });
    let acme = Acme { directory: "https://ca.test".into(), contact: None, root: None };
    let mut issued = secure.route("b", &[&app]);
    issued.https.as_mut().unwrap().acme = Some(acme);
    let mut on_order = issued.clone();
    on_order.https.as_mut().unwrap().certificates.clear();

    let status = |host| secure.site.client().get_from(host).status();
    proxy.set(on_order);
    assert_eq!([status("a.test"), status("b.test"), status("c.test")], [301, 200, 301]);
    proxy.set(issued);
    assert_eq!(status("b.test"), 301);
}
