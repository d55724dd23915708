//! Tests what a shared cache in front of the proxy may store.

use cutover_protocol::proxy::Route;
use cutover_protocol::rules::{BasicAuthHashes, Rules};
use cutover_spec::Secret;

use crate::harness::{App, Site};

#[test]
fn a_cookie_of_the_proxy_is_only_on_an_answer_that_no_shared_cache_keeps() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[]);
    let rules = Rules { is_sticky: true, ..Rules::default() };
    proxy.set(Route { rules, ..site.canary(&[&old], &[&new], 50, None) });
    // The app's header, and the `Cache-Control` that comes with the cookies, if they come.
    for (header, expected) in [
        ("Cache-Control: public", None),
        ("Cache-Control: Max-Age=60", None),
        ("Cache-Control: max-age=0, s-maxage=60", None),
        ("Expires: Thu, 01 Jan 2099 00:00:00 GMT", None),
        ("CDN-Cache-Control: max-age=60\r\nReply-Cache-Control: private", None),
        ("Surrogate-Control: max-age=60", None),
        ("Cache-Control: private=\"x\", max-age=60", None),
        ("Cache-Control: private, max-age=60", Some("private, max-age=60")),
        ("Cache-Control: no-store", Some("no-store")),
        ("Cache-Control: no-cache", Some("no-cache, private")),
        ("Expires: 0", Some("private")),
        ("Last-Modified: Thu, 01 Jan 2015 00:00:00 GMT", Some("private")),
    ] {
        let response = site.client().get_with("/mirror", &format!("Reply-{header}\r\n"));
        let cookies = response.headers.iter().filter(|(name, _)| name == "set-cookie").count();
        assert_eq!(cookies, if expected.is_some() { 2 } else { 0 }, "{header}");
        if expected.is_some() {
            assert_eq!(response.header("cache-control"), expected, "{header}");
        }
    }
}

#[test]
fn no_cache_keeps_the_answer_of_a_held_revision() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.canary(&[&old], &[&new], 0, None));
    let public =
        "Reply-Cache-Control: public, max-age=60\r\nReply-CDN-Cache-Control: max-age=60\r\n";
    for (path, token) in [
        ("/mirror", "Cutover-Preview: sesame\r\n"),
        ("/mirror", "Cookie: cutover_preview=sesame\r\n"),
        ("/?cutover_preview=sesame", ""),
    ] {
        let response = site.client().get_with(path, &format!("{token}{public}"));
        assert_eq!(response.header("cache-control"), Some("private, no-store"));
        assert_eq!(response.header("cdn-cache-control"), None);
        assert_eq!(response.header("set-cookie").is_some(), token.is_empty());
    }
    let live = site.client().get_with("/mirror", public);
    assert_eq!(live.header("cache-control"), Some("public, max-age=60"));
}

#[test]
fn no_shared_cache_keeps_what_basic_auth_guards() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[]);
    let logins = BasicAuthHashes::new([0; 32], [(&"a".to_owned(), &Secret::new("b"))].into_iter());
    proxy.set(site.ruled("a", &[&app], Rules { logins: Some(logins), ..Rules::default() }));
    let headers = "Authorization: Basic YTpi\r\nReply-Cache-Control: public, max-age=60\r\n";
    let response = site.client().get_with("/mirror", headers);
    assert_eq!(response.header("cache-control"), Some("max-age=60, private"));
}
