//! The client's address.

use crate::rig::{App, Site};

fn trusting(app: &App, networks: &[&str]) -> (Site, crate::rig::Proxy) {
    let networks = networks.iter().map(|network| network.parse().unwrap()).collect();
    Site::handling(app, |it| it.trusted_proxies = networks)
}

#[test]
fn a_peer_that_is_not_trusted_is_believed_in_nothing() {
    let app = App::start("one");
    let (site, _proxy) = trusting(&app, &["10.0.0.0/8"]);
    let names = "Forwarded X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host X-Forwarded-Ssl \
        X-Real-IP True-Client-IP CF-Connecting-IP Client-IP client_ip X-Cluster-Client-IP X-Scheme";
    let headers: String = names.split(' ').map(|name| format!("{name}: 10.0.0.1\r\n")).collect();
    site.client().start("GET /", &headers).response();
    let seen = &app.requests()[0];
    assert!(seen.headers.iter().all(|(_, value)| value != "10.0.0.1"), "{seen:?}");
    assert_eq!(seen.header("x-forwarded-for"), Some("127.0.0.1"));
}

#[test]
fn the_client_is_the_last_hop_that_is_not_trusted() {
    let app = App::start("one");
    let (site, _proxy) = trusting(&app, &["127.0.0.1/32", "10.0.0.0/8"]);
    for (headers, client) in [
        ("X-Other: 1", "127.0.0.1"),
        ("X-Forwarded-For: 192.0.2.1", "192.0.2.1"),
        ("X-Forwarded-For: 10.6.6.6, 192.0.2.1, 10.0.0.1", "192.0.2.1"),
        ("X-Forwarded-For: 192.0.2.6\r\nX-Forwarded-For: 192.0.2.1:4711", "192.0.2.1"),
        ("X-Forwarded-For: 192.0.2.6, unknown, 10.0.0.1", "10.0.0.1"),
        ("X-Forwarded-For: 192.0.2.1, ::ffff:10.0.0.1", "192.0.2.1"),
        ("X-Forwarded-For: 192.0.2.1\r\nForwarded: for=192.0.2.6", "192.0.2.1"),
        ("Forwarded: for=192.0.2.6, proto=https;For=\"[2001:db8::1]:80\"", "2001:db8::1"),
        ("X-Real-IP: 192.0.2.1", "192.0.2.1"),
    ] {
        site.client().start("GET /", &format!("{headers}\r\n")).response();
        let seen = app.requests().pop().unwrap();
        assert_eq!(seen.header("x-forwarded-for"), Some(client), "{headers}");
    }
}

#[test]
fn a_trusted_proxy_says_the_scheme_and_the_host() {
    let app = App::start("one");
    let (site, _proxy) = trusting(&app, &["127.0.0.0/8"]);
    let headers = "X-Forwarded-Proto: https\r\nX-Forwarded-Host: b.test\r\nX_Forwarded_For: x\r\n\
        X-Forwarded-For: 192.0.2.1\r\nX-Real-IP: 192.0.2.6\r\n";
    site.client().start("GET /", headers).response();
    let names = ["x-forwarded-proto", "x-forwarded-host", "x-real-ip", "x_forwarded_for"];
    let seen = &app.requests()[0];
    assert_eq!(
        names.map(|name| seen.header(name)),
        [Some("https"), Some("b.test"), Some("192.0.2.1"), None]
    );
}
