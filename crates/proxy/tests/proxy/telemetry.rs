//! Tests access logs and metrics.

use std::fs;
use std::net::SocketAddr;

use cutover_protocol::Code;
use cutover_protocol::access::AccessRecord;
use cutover_protocol::proxy::{Request, Route};
use cutover_spec::Listen;

use crate::harness::{App, Client, Site, free_address, wait_until};

const SERVICE: &str = "default.a.web";

fn wait_for_lines(site: &Site, count: usize) -> Vec<AccessRecord> {
    let read = || fs::read_to_string(&site.home.access_log(SERVICE)[1]).unwrap_or_default();
    wait_until(|| read().matches('\n').count() >= count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn listen(address: SocketAddr) -> Option<Listen> {
    Some(Listen { address: Some(address.ip()), port: address.port() })
}

fn measured(mut route: Route, address: SocketAddr) -> Route {
    route.options.metrics = listen(address);
    route
}

fn scrape(address: SocketAddr) -> String {
    Client::connect(address).get("/metrics").body
}

#[test]
fn a_request_is_logged_under_the_id_that_both_sides_see_and_with_no_token() {
    let (old, new) = (App::start("old"), App::start("new.1"));
    let (site, proxy) = Site::serving(&[]);
    let mut route = site.canary(&[&old], &[&new], 0, None);
    route.options.access_log = true;
    proxy.set(route);
    let headers =
        "X-Request-Id: forged\r\nUser-Agent: \"quoted\"\r\nReferer: /?cutover_preview=sesame\r\n";
    let response = site.client().start("GET /page?cutover_preview=sesame", headers).response();

    let line = wait_for_lines(&site, 1).remove(0);
    assert_eq!((line.id.len(), Some(&*line.id)), (32, response.header("x-request-id")));
    assert_eq!(new.requests()[0].header("x-request-id"), Some(&*line.id));
    assert_eq!((&*line.path, line.status, line.bytes), ("/page", 200, 5));
    assert_eq!(line.replica, Some(new.target.name.clone()));
    assert_eq!(line.user_agent.as_deref(), Some("\"quoted\""));
    assert!(!format!("{line:?}").contains("sesame"));
}

#[test]
fn refusals_and_clients_that_leave_are_logged_with_their_true_address() {
    let app = App::start("one");
    let (site, _proxy) = Site::options(&app, |it| {
        (it.access_log, it.request.body_size) = (true, Some(1));
        it.trusted_proxies = vec!["127.0.0.0/8".parse().unwrap()];
    });
    site.client().post("/", "too much");
    wait_for_lines(&site, 1);
    let mut leaving = site.client();
    leaving.start("GET /held", "X-Forwarded-For: 192.0.2.1\r\nX-Request-Id: from-balancer\r\n");
    app.wait_for("/held");
    drop(leaving);
    let lines = wait_for_lines(&site, 2);
    assert_eq!((lines[0].status, &lines[0].replica), (413, &None));
    assert_eq!((lines[1].status, &*lines[1].id), (499, "from-balancer"));
    assert_eq!(lines[1].client.to_string(), "192.0.2.1");
}

#[test]
fn a_log_keeps_two_files_and_goes_with_its_route() {
    let app = App::start("one");
    let (site, proxy) = Site::options(&app, |it| it.access_log = true);
    let [old, current] = site.home.access_log(SERVICE);
    site.client().get("/");
    wait_for_lines(&site, 1);
    fs::File::options().write(true).open(&current).unwrap().set_len(10 << 20).unwrap();
    site.client().get("/next");
    wait_until(|| old.exists());
    assert_eq!(wait_for_lines(&site, 1)[0].path, "/next");
    proxy.call(Request::Remove(SERVICE.parse().unwrap())).unwrap();
    wait_until(|| !old.exists() && !current.exists());
}

#[test]
fn a_line_that_cannot_be_written_is_counted() {
    let (app, metrics) = (App::start("one"), free_address());
    let (site, _proxy) =
        Site::options(&app, |it| (it.access_log, it.metrics) = (true, listen(metrics)));
    fs::create_dir_all(&site.home.access_log(SERVICE)[1]).unwrap();
    assert_eq!(site.client().get("/").status(), 200);
    let one = format!("cutover_access_log_dropped_total{{service=\"{SERVICE}\"}} 1");
    wait_until(|| scrape(metrics).contains(&one));
}

#[test]
fn metrics_tell_of_the_services_that_ask_by_revision() {
    let (app, metrics) = (App::start("one"), free_address());
    let (site, proxy) = Site::serving(&[]);
    proxy.set(measured(site.route("a", &[]), metrics));
    proxy.set(site.route("b", &[&app]));
    assert_eq!(site.client().get("/").status(), 503);
    proxy.set(measured(site.route("a", &[&app]), metrics));
    for path in ["/", "/", "/error"] {
        site.client().get(path);
    }
    let text = scrape(metrics);
    let labels = format!(r#"service="{SERVICE}",revision="one""#);
    for line in [
        format!(r#"cutover_responses_total{{{labels},class="2xx"}} 2"#),
        format!(r#"cutover_responses_total{{{labels},class="5xx"}} 1"#),
        format!(r#"cutover_response_seconds_bucket{{{labels},le="67.108864"}} 3"#),
        format!("cutover_response_seconds_count{{{labels}}} 3"),
        format!("cutover_routed_replicas{{{labels}}} 1"),
        format!(r#"cutover_proxy_responses_total{{service="{SERVICE}",status="503"}} 1"#),
    ] {
        assert!(text.lines().any(|found| found == line), "{line} in {text}");
    }
    assert!(!text.contains("default.b.web"));
    assert!(!site.home.access_log(SERVICE)[1].exists());
    assert_eq!(Client::connect(metrics).get("/").status(), 404);
    assert_eq!(site.client().get("/metrics").body, "one");
}

#[test]
fn the_address_for_metrics_is_handed_over_and_closed_when_unused() {
    let (app, metrics) = (App::start("one"), free_address());
    let (site, old) = Site::options(&app, |it| it.metrics = listen(metrics));
    let new = site.start("two");
    drop(old);
    assert!(scrape(metrics).contains(SERVICE));
    new.set(site.route("a", &[&app]));
    assert!(std::net::TcpStream::connect(metrics).is_err());
}

#[test]
fn metrics_and_traffic_cannot_share_a_port() {
    let (app, metrics) = (App::start("one"), free_address());
    let (site, proxy) = Site::options(&app, |it| it.metrics = listen(metrics));
    let on_traffic = measured(site.route("b", &[]), site.address);
    let on_metrics = Route { listen: listen(metrics), ..site.route("b", &[]) };
    for route in [on_traffic, on_metrics] {
        let failure = proxy.call(Request::Check(route)).unwrap_err();
        assert!(failure.code == Code::PortTaken && failure.message.contains("cannot share"));
    }
}
