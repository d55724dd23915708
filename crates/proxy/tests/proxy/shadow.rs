//! Tests what the shadow step sends to each revision, and that nothing counts it as traffic.

use cutover_plan::analysis::shadow::{Comparison, Focus, Source};
use cutover_protocol::proxy::{Route, ShadowRound};
use cutover_protocol::rules::Rules;
use cutover_spec::Shadow;

use crate::harness::{App, Proxy, Site, wait_until};

fn round(old: &App, new: &App, settings: Shadow) -> ShadowRound {
    ShadowRound {
        service: "default.a.web".parse().unwrap(),
        began: jiff::Timestamp::UNIX_EPOCH,
        settings,
        headers: vec![("host".into(), "a.test".into())],
        old: vec![old.target.clone()],
        new: vec![new.target.clone()],
        focus: Focus::default(),
    }
}

/// Runs rounds until all that is listed or kept has been compared.
fn compare(proxy: &Proxy, round: &ShadowRound) -> Vec<Comparison> {
    let mut all = Vec::new();
    wait_until(|| {
        let report = proxy.shadow(round);
        all.extend(report.comparisons);
        report.untried == 0
    });
    all
}

#[test]
fn a_replay_is_as_the_app_got_it_but_has_no_credentials_and_is_not_counted() {
    let [old, new] = ["old", "new"].map(App::start);
    let (site, proxy) = Site::serving(&[&old]);
    let mut client = site.client();
    client.get("/before-shadow");
    let settings = Shadow { excluded: vec!["/logout".into()], ..Shadow::default() };
    let rules = Rules { path: "/shop".into(), strips_path: true, ..Rules::default() };
    proxy.set(Route { shadow: Some(settings.clone().into()), ..site.ruled("a", &[&old], rules) });
    let headers = "Cookie: id=1\r\nCutover-Shadow: copy\r\nCutover_Shadow: copy\r\n";
    client.get_with("/shop/cart?token=1&page=2", headers);
    client.get("/shop/logout/now");
    client.post("/shop/order", "!");
    assert_eq!(old.requests()[1].header("cutover-shadow"), None);
    assert_eq!(old.requests()[1].header("cutover_shadow"), None);

    compare(&proxy, &round(&old, &new, settings));
    assert!(!new.requests().is_empty() && old.requests().len() > 4);
    for replay in new.requests().iter().chain(&old.requests()[4..]) {
        let names = ["host", "x-forwarded-prefix", "cutover-shadow", "cookie"];
        assert_eq!(replay.path(), "/cart?page=2");
        assert_eq!(
            names.map(|name| replay.header(name)),
            [Some("a.test"), Some("/shop"), Some("replay"), None]
        );
    }
    let tallies = proxy.tallies();
    assert_eq!((tallies["old"].answered, tallies.contains_key("new")), (4, false));
}

#[test]
fn a_live_request_is_copied_whole_and_its_user_gets_the_old_answer() {
    let [old, new] = ["old", "new"].map(App::start);
    let (site, proxy) = Site::serving(&[]);
    proxy.set(Route { shadow: Some(Box::default()), ..site.route("a", &[&old]) });
    let (round, mut client) = (round(&old, &new, Shadow::default()), site.client());
    wait_until(|| {
        let report = proxy.shadow(&round);
        assert_eq!(client.get_with("/account", "Cookie: id=1\r\n").status(), 200);
        report.comparisons.iter().any(|comparison| comparison.source == Source::Copied)
    });
    let copy = &new.requests()[0];
    assert_eq!(
        [copy.header("cookie"), copy.header("cutover-shadow")],
        [Some("id=1"), Some("copy")]
    );
    assert!(!proxy.tallies().contains_key("new"));
}

#[test]
fn listed_requests_need_no_route_and_an_endless_stream_holds_up_none() {
    let [old, new] = ["old", "new"].map(App::start);
    let site = Site::new();
    let requests = ["/events", "/download", "/error", "/crash"].map(String::from).to_vec();
    let settings = Shadow { requests, copies_traffic: false, ..Shadow::default() };
    let comparisons = compare(&site.start("one"), &round(&old, &new, settings));
    for (path, is_error) in
        [("/events", false), ("/download", false), ("/error", true), ("/crash", true)]
    {
        let found = comparisons.iter().find(|comparison| comparison.path == path).unwrap();
        assert_eq!([found.old.unwrap().is_error(), found.new.is_error()], [is_error; 2], "{path}");
    }
    old.release();
    new.release();
}
