//! Tests restarting from the saved routes.

use std::fs;
use std::net::TcpListener;

use cutover_protocol::Code;
use cutover_protocol::proxy::Request;

use crate::harness::{App, Site, wait_until};

fn edit_saved(site: &Site, pointer: &str, value: impl Into<serde_json::Value>) {
    let mut file: serde_json::Value =
        serde_json::from_slice(&fs::read(site.saved("a")).unwrap()).unwrap();
    *file.pointer_mut(pointer).unwrap() = value.into();
    fs::write(site.saved("a"), file.to_string()).unwrap();
}

#[test]
fn a_restarted_proxy_serves_its_saved_routes() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    proxy.set(site.route("b", &[&app]));
    proxy.call(Request::Remove(site.route("b", &[]).service)).unwrap();
    site.client().get("/");
    drop(proxy);
    let proxy = site.start("another");
    assert_eq!(site.client().get("/").body, "one");
    assert_eq!(proxy.describe().routes, [site.route("a", &[&app])]);
}

#[test]
fn targets_are_not_trusted_after_a_reboot() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    drop(proxy);
    edit_saved(&site, "/data/boot_id", "earlier");
    assert_eq!(site.start("one").describe().routes, [site.route("a", &[])]);
}

#[test]
fn a_canary_outlives_a_restart_but_its_targets_not_a_reboot() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[]);
    proxy.set(site.canary(&[&old], &[&new], 100, Some(3)));
    drop(proxy);
    let proxy = site.start("one");
    assert_eq!(site.client().get("/").body, "new");
    drop(proxy);
    edit_saved(&site, "/data/boot_id", "earlier");
    assert_eq!(site.start("one").describe().routes, [site.canary(&[], &[], 100, Some(3))]);
}

#[test]
fn a_damaged_file_costs_only_its_own_route() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    proxy.set(site.route("b", &[&app]));
    drop(proxy);
    fs::write(site.saved("a"), "{").unwrap();
    let proxy = site.start("one");
    assert_eq!(proxy.describe().routes, [site.route("b", &[&app])]);
    proxy.set(site.route("a", &[&app]));
    drop(proxy);
    assert_eq!(site.start("one").describe().routes.len(), 2);
}

#[test]
fn a_route_whose_port_is_taken_is_skipped_until_it_is_set_again() {
    let app = App::start("one");
    let (site, proxy) = Site::serving(&[&app]);
    drop(proxy);
    let holder = TcpListener::bind(site.address).unwrap();
    let proxy = site.start("one");
    assert_eq!(proxy.describe().routes, []);
    drop(holder);
    proxy.set(site.route("a", &[&app]));
    assert_eq!(site.client().get("/").body, "one");
}

#[test]
fn a_takeover_leaves_an_older_file_alone_until_the_route_changes() {
    let app = App::start("one");
    let (site, _old) = Site::serving(&[&app]);
    edit_saved(&site, "/format", 1);
    let before = fs::read(site.saved("a")).unwrap();
    let new = site.start("two");
    assert_eq!(fs::read(site.saved("a")).unwrap(), before);
    new.set(site.route("a", &[]));
    assert!(fs::read_to_string(site.saved("a")).unwrap().contains(r#""format": 3"#));
}

#[test]
fn a_newer_format_is_fatal() {
    let (site, proxy) = Site::serving(&[]);
    drop(proxy);
    edit_saved(&site, "/format", 99);
    let failure = cutover_proxy::run(site.home.clone(), "another").unwrap_err();
    assert_eq!(failure.code, Code::NewerVersion);
    assert!(failure.message.contains("default.a.web.json"), "{failure}");
    assert!(!site.home.socket("another").exists());
}

#[test]
fn a_failed_save_keeps_the_swap_and_removes_the_stale_file() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[&old]);
    fs::create_dir(site.saved("a").with_extension("draft")).unwrap();
    proxy.set(site.route("a", &[&new]));
    assert_eq!(site.client().get("/").body, "new");
    assert!(!site.saved("a").exists());
}

#[test]
fn a_proxy_whose_disk_hangs_serves_and_answers_its_ping() {
    let (old, new) = (App::start("old"), App::start("new"));
    let (site, proxy) = Site::serving(&[&old]);
    let draft = site.saved("a").with_extension("draft");
    assert!(std::process::Command::new("mkfifo").arg(&draft).status().unwrap().success());
    let change = proxy.begin(Request::Set(site.route("a", &[&new])));
    wait_until(|| site.client().get("/").body == "new");
    assert_eq!(proxy.call(Request::Ping), Ok(()));
    assert!(!change.is_finished());
    fs::read(&draft).unwrap();
    change.join().unwrap().unwrap();
}

#[test]
fn a_second_proxy_of_one_build_leaves_quietly() {
    let (site, proxy) = Site::serving(&[]);
    assert_eq!(cutover_proxy::run(site.home.clone(), "one"), Ok(()));
    assert!(!proxy.describe().handed_over);
}

#[test]
fn a_watch_ends_with_the_proxy() {
    let (_site, proxy) = Site::serving(&[]);
    let watch = proxy.begin(Request::Watch);
    proxy.describe();
    assert!(!watch.is_finished());
    drop(proxy);
    assert_eq!(watch.join().unwrap().unwrap_err().code, Code::ProxyDown);
}
