//! Tests serving static assets.

use std::fs;

use cutover_protocol::rules::{AssetSet, Rules};
use flate2::write::GzDecoder;

use crate::compression::gunzip;
use crate::harness::{App, Proxy, Site};

fn large() -> String {
    (0..80_000).map(|number| format!("{number} ")).collect()
}

/// The sets `new` and `old` under `/assets`, before an app.
fn serving(app: &App) -> (Site, Proxy) {
    let (site, proxy) = Site::serving(&[]);
    let store = site.home.assets("default.a.web");
    for (name, text) in [
        ("new/both.css", "new"),
        ("old/both.css", "old"),
        ("old/in/a b.js", "0123456789"),
        ("new/large.txt", &large()),
        ("outside", "private"),
    ] {
        fs::create_dir_all(store.join(name).parent().unwrap()).unwrap();
        fs::write(store.join(name), text).unwrap();
    }
    let set = |digest: &str| AssetSet {
        path: "/assets".into(),
        digest: digest.into(),
        is_immutable: digest == "old",
    };
    let rules =
        Rules { assets: vec![set("new"), set("old")], compresses: true, ..Rules::default() };
    proxy.set(site.ruled("a", &[app], rules));
    (site, proxy)
}

#[test]
fn the_first_set_that_has_a_file_serves_it_and_the_app_gets_the_rest() {
    let app = App::start("app");
    let (site, _proxy) = serving(&app);
    let mut client = site.client();
    let both = client.get("/assets/both.css?v=1");
    assert_eq!(
        (&*both.body, both.header("content-type")),
        ("new", Some("text/css; charset=utf-8"))
    );
    assert_eq!(both.header("cache-control"), Some("public, no-cache"));
    let old = client.get("/assets/in/a%20b.js");
    assert_eq!(old.body, "0123456789");
    assert!(old.header("cache-control").unwrap().ends_with("immutable"));
    assert!(client.get("/assets/large.txt").body == large());

    let outside = site.home.assets("default.a.web").join("outside");
    let absolute = format!("/assets/{}", outside.display());
    for path in [
        "/assets",
        "/assets/",
        "/assets/in",
        "/assets/none.js",
        "/assetsboth.css",
        "/assets/%00",
        "/assets/../outside",
        "/assets/%2e%2e/outside",
        "/assets/in%2f..%2f..%2foutside",
        &absolute,
    ] {
        assert_eq!(client.get(path).body, "app", "{path}");
    }
    assert_eq!(client.post("/assets/both.css", "!").body, "app!");
}

#[test]
fn a_file_can_be_revalidated_asked_for_in_part_and_compressed() {
    let app = App::start("app");
    let (site, _proxy) = serving(&app);
    let (mut client, path) = (site.client(), "/assets/in/a%20b.js");
    assert_eq!(
        client.start(&format!("HEAD {path}"), "").head().header("content-length"),
        Some("10")
    );
    assert_eq!(
        client.start(&format!("GET {path}"), "If-None-Match: W/\"old\"\r\n").head().status(),
        304
    );
    for (range, status, body, told) in [
        ("2-4", 206, "234", Some("bytes 2-4/10")),
        ("7-", 206, "789", Some("bytes 7-9/10")),
        ("-2", 206, "89", Some("bytes 8-9/10")),
        ("8-18446744073709551615", 206, "89", Some("bytes 8-9/10")),
        ("10-", 416, "", Some("bytes */10")),
        ("0-1,3-4", 200, "0123456789", None),
        ("2-4\r\nIf-Range: \"other\"", 200, "0123456789", None),
    ] {
        let reply = client.get_with(path, &format!("Range: bytes={range}\r\n"));
        assert_eq!(
            (reply.status(), &*reply.body, reply.header("content-range")),
            (status, body, told)
        );
    }

    let gzip = "Accept-Encoding: gzip\r\n";
    let part = client.get_with("/assets/large.txt", &format!("{gzip}Range: bytes=5-300004\r\n"));
    assert!(part.body == large()[5..300_005]);
    assert_eq!(
        client.start("GET /assets/large.txt", gzip).head().header("etag"),
        Some("W/\"new\"")
    );
    assert!(gunzip(&mut client, GzDecoder::new(Vec::new())) == large());
}
