//! Tests the forwarding headers and trusted proxies.

use crate::harness::{App, Site};

fn trusting(app: &App, networks: &[&str]) -> (Site, crate::harness::Proxy) {
    let networks = networks.iter().map(|network| network.parse().unwrap()).collect();
    Site::options(app, |it| it.trusted_proxies = networks)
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

#[test]
fn a_connection_header_removes_nothing_that_a_trusted_proxy_wrote() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| {
        (it.trusted_proxies, it.access_log) = (vec!["127.0.0.0/8".parse().unwrap()], true);
    });
    let written = [
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "b.test"),
        ("x-forwarded-user", "ann"),
        ("x-request-id", "from-the-proxy"),
        ("x-client-verified", "no"),
    ];
    let lines = written.map(|(name, value)| format!("{name}: {value}\r\nConnection: {name}\r\n"));
    site.client().get_with("/", &(lines.concat() + "X-Real-IP: 192.0.2.6\r\n"));
    let seen = &app.requests()[0];
    for (name, value) in written {
        assert_eq!(seen.header(name), Some(value));
    }
    assert_eq!((seen.header("x-real-ip"), seen.header("connection")), (Some("192.0.2.1"), None));
}

#[test]
fn of_proxies_that_append_the_outermost_says_the_scheme() {
    let app = App::start("one");
    let (site, _proxy) = trusting(&app, &["127.0.0.0/8", "10.0.0.0/8"]);
    for (hops, schemes) in [
        ("192.0.2.1, 10.0.0.2", "https, http"),
        ("192.0.2.1, 10.0.0.2", "forged, https, http"),
        ("192.0.2.1, 10.0.0.2", "https"),
        ("10.0.0.2, 192.0.2.1", "forged, https"),
    ] {
        site.client()
            .get_with("/", &format!("X-Forwarded-For: {hops}\r\nX-Forwarded-Proto: {schemes}\r\n"));
        assert_eq!(
            app.requests().pop().unwrap().header("x-forwarded-proto"),
            Some("https"),
            "{schemes}"
        );
    }
}

#[test]
fn nothing_that_a_client_adds_contradicts_a_trusted_proxy() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| {
        (it.trusted_proxies, it.access_log) = (vec!["127.0.0.0/8".parse().unwrap()], true);
    });
    let forged = "Forwarded X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host X-Forwarded-User \
        X-Forwarded-Ssl X-Scheme X-Real-IP Client-IP True-Client-IP CF-Connecting-IP X-Request-Id \
        X_Request_Id X_Forwarded_User";
    let forged: String =
        forged.split(' ').map(|name| format!("{name}: for=192.0.2.6\r\n")).collect();
    for written in [
        "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: http\r\nX-Forwarded-Host: a.test",
        "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: 192.0.2.6, http\r\nX-Forwarded-Host: 192.0.2.6, a.test",
    ] {
        let headers = format!("{forged}{written}\r\nX-Forwarded-User: ann\r\nX-Request-Id: 7\r\n");
        site.client().get_with("/", &headers);
        let seen = app.requests().pop().unwrap();
        assert!(seen.headers.iter().all(|(_, value)| !value.contains("192.0.2.6")), "{seen:?}");
    }
    site.client().get_with("/", "Forwarded: for=192.0.2.6, for=192.0.2.1;proto=https\r\n");
    assert_eq!(app.requests()[2].header("forwarded"), Some("for=192.0.2.1;proto=https"));
}
