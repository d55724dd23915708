//! Tests canary traffic, previews and the circuit breaker.

use std::time::Duration;

use cutover_protocol::proxy::Route;

use crate::harness::{App, LONG, Proxy, Site, free_address, target};

const TOKEN: &str = "Cutover-Preview: sesame\r\n";
const ON_TRIAL: &str = "Cookie: a=1; cutover_default.a.web=new.trial\r\n";
const ON_MAIN: &str = "Cookie: cutover_default.a.web=new.main\r\n";

fn start(percent: u16, breaker_threshold: Option<u32>) -> (Site, Proxy, App, App) {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.canary(&[&old], &[&new], percent, breaker_threshold));
    (site, proxy, old, new)
}

/// Who answered, and the cookie that was set, if any.
fn ask(site: &Site, path: &str, headers: &str) -> String {
    let response = site.client().start(&format!("GET {path}"), headers).response();
    match (response.status(), response.header("set-cookie")) {
        (200, None) => response.body,
        (200, Some(cookie)) => format!("{} {cookie}", response.body),
        (status, _) => status.to_string(),
    }
}

fn with_cookie(app: &str, side: &str) -> String {
    format!("{app} cutover_default.a.web=new.{side}; Path=/; HttpOnly; SameSite=Lax; Max-Age=3600")
}

#[test]
fn a_canary_gets_its_share_evenly_whatever_the_targets_and_however_often_the_route_is_set() {
    let [old, first, second] = ["old", "new.1", "new.2"].map(App::start);
    let (site, proxy) = Site::serving(&[]);
    let mut client = site.client();
    for number in 0..40 {
        if number % 7 == 0 {
            proxy.set(site.canary(&[&old], &[&first, &second], 10, None));
        }
        assert_eq!(client.get("/").body.starts_with("new"), number % 10 == 9, "{number}");
    }
    assert_eq!([first, second].map(|app| app.requests().len()), [2, 2]);
}

#[test]
fn a_cookie_keeps_a_browser_on_its_track_unless_it_is_from_another_rollout() {
    let (site, _proxy, _old, _new) = start(50, None);
    assert_eq!(ask(&site, "/", ""), with_cookie("old", "main"));
    for _ in 0..3 {
        assert_eq!([ON_MAIN, ON_TRIAL].map(|cookie| ask(&site, "/", cookie)), ["old", "new"]);
    }
    let stale = "Cookie: cutover_default.a.web=newer.main; cutover_default.b.web=new.main\r\n";
    assert_eq!(ask(&site, "/", stale), with_cookie("new", "trial"));
    let cookies = site.client().get("/hop").headers;
    assert_eq!(cookies.iter().filter(|(name, _)| name == "set-cookie").count(), 3);
}

#[test]
fn with_no_share_or_all_of_it_the_cookie_is_neither_set_nor_heeded() {
    for (percent, app) in [(0, "old"), (100, "new")] {
        let (site, _proxy, _old, _new) = start(percent, None);
        assert_eq!(["", ON_MAIN, ON_TRIAL].map(|cookie| ask(&site, "/", cookie)), [app; 3]);
    }
}

#[test]
fn only_the_token_reaches_a_canary_with_no_share() {
    let (site, proxy, old, new) = start(0, None);
    for (path, headers, answer) in [
        ("/", TOKEN, "new"),
        ("/", "Cookie: a=1\r\nCookie: b=2; cutover_preview=sesame\r\n", "new"),
        (
            "/?a&cutover_preview=sesame",
            "",
            "new cutover_preview=sesame; Path=/; HttpOnly; SameSite=Lax",
        ),
        ("/", "Cutover-Preview: sesam\r\n", "old"),
        ("/", "Cookie: cutover_preview=\r\n", "old"),
        ("/?cutover_preview=sesame2", "", "old"),
    ] {
        assert_eq!(ask(&site, path, headers), answer, "{path} {headers}");
    }
    proxy.set(site.canary(&[], &[&new], 0, None));
    assert_eq!(ask(&site, "/", ""), "503");
    proxy.set(site.route("a", &[&old]));
    assert_eq!(ask(&site, "/", TOKEN), "old");
    let requests = [old.requests(), new.requests()].concat();
    assert!(requests.iter().all(|request| request.header("cutover-preview").is_none()));
}

#[test]
fn a_request_falls_back_on_the_other_track_unless_it_has_the_token() {
    let (site, proxy, old, new) = start(50, None);
    proxy.set(Route { hold: LONG, ..site.canary(&[&old], &[], 50, None) });
    assert_eq!([ON_TRIAL, TOKEN].map(|headers| ask(&site, "/", headers)), ["old", "503"]);
    proxy.set(site.canary(&[], &[&new], 50, None));
    assert_eq!(ask(&site, "/", ON_MAIN), "new");
    assert_eq!(ask(&site, "/", ""), with_cookie("new", "trial"));

    let mut route = site.canary(&[&old], &[], 50, None);
    route.canary.as_mut().unwrap().targets.push(target("new", free_address()));
    proxy.set(route);
    assert_eq!([ON_TRIAL, TOKEN].map(|headers| ask(&site, "/", headers)), ["old", "502"]);
    assert_eq!(proxy.tallies()["new"].failed, 2);
}

#[test]
fn a_tripped_breaker_keeps_all_but_the_token_away_until_the_stats_are_read() {
    let (site, proxy, old, new) = start(50, Some(2));
    assert_eq!([(); 2].map(|()| ask(&site, "/error", ON_TRIAL)), ["500"; 2]);
    assert_eq!([(); 3].map(|()| ask(&site, "/", TOKEN)), ["new"; 3]);
    proxy.set(site.canary(&[], &[&new], 50, Some(2)));
    assert_eq!(ask(&site, "/", ""), "new");
    proxy.set(site.canary(&[&old], &[&new], 50, Some(2)));
    assert_eq!(["", "", ON_TRIAL].map(|cookie| ask(&site, "/", cookie)), ["old"; 3]);
    assert_eq!(proxy.tallies()["new"].server_errors, 2);
    assert_eq!(ask(&site, "/", ON_TRIAL), "new");
}

#[test]
fn a_breaker_holds_while_most_requests_succeed() {
    let (site, _proxy, _old, _new) = start(100, Some(2));
    let answers = ["/", "/", "/", "/error", "/error", "/"].map(|path| ask(&site, path, ""));
    assert_eq!(answers, ["new", "new", "new", "500", "500", "new"]);
}

#[test]
fn a_promotion_keeps_requests_connections_and_the_count() {
    let (site, proxy, _old, new) = start(100, None);
    let mut client = site.client();
    client.start("GET /held", "");
    new.wait_for("/held");
    proxy.drain(&new, Duration::ZERO);
    proxy.set(site.route("a", &[&new]));
    proxy.drain(&new, Duration::ZERO);
    new.release();
    assert_eq!(client.response().body, "new");
    proxy.set(site.canary(&[], &[&new], 100, None));
    assert_eq!(client.get("/").body, "new");
    assert_eq!((new.accepted(), proxy.tallies()["new"].answered), (1, 2));
}

#[test]
fn an_aborted_canary_drains() {
    let (site, proxy, old, new) = start(100, None);
    let mut held = site.client();
    held.start("GET /held", "");
    new.wait_for("/held");
    proxy.set(site.route("a", &[&old]));
    let drain = proxy.begin_drain(&new);
    assert_eq!(ask(&site, "/", ON_TRIAL), "old");
    assert!(!drain.is_finished());
    new.release();
    assert_eq!(held.response().body, "new");
    drain.join().unwrap().unwrap();
}
