//! Takes screenshots of each view of the dashboard.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cutover_testkit::{Browser, Dashboard, Fleet, Load, Project, until_eq};

use crate::accounts::Accounts;
use crate::{ARTIFACTS, boot};

/// Says where they are.
pub fn take() -> String {
    fs::create_dir_all(folder()).unwrap();
    shop();
    twenty_hosts();
    format!("in {}", folder().display())
}

fn folder() -> PathBuf {
    Path::new(ARTIFACTS.cache).join("screens")
}

struct Screenshotter {
    browser: Browser,
    dashboard: Dashboard,
}

impl Screenshotter {
    fn new(fleet: &Fleet, project: &Project) -> Self {
        let (mut browser, dashboard) = (fleet.browser(), Dashboard::start(project, ""));
        browser.open(&dashboard.urls()[1]);
        Self { browser, dashboard }
    }

    /// Once the page says `text`: wide in light and in dark, and as narrow as a phone.
    fn take(&mut self, name: &str, path: &str, text: &str) {
        self.browser.open(&format!("http://{}{path}", self.dashboard.endpoint.address));
        self.browser.until_reading("main", text);
        // What the hosts tell in the next moment belongs to the picture.
        std::thread::sleep(Duration::from_secs(2));
        for (suffix, width, scheme) in
            [("-phone", 375, "light"), ("-dark", 1280, "dark"), ("", 1280, "light")]
        {
            self.browser.set_viewport(width, scheme);
            fs::write(folder().join(format!("{name}{suffix}.png")), self.browser.screenshot())
                .unwrap();
        }
    }
}

fn shop() {
    let fleet = boot(3);
    let [mut web, mut api, mut worker, mut db] =
        ["web", "api", "worker", "db"].map(|it| fleet.project(it));
    web.set("replicas", 3).set("proxy.host", "shop.test");
    api.set("replicas", 2).set("proxy.host", "shop.test").set("proxy.path", "/api");
    worker.unset("proxy").set("healthcheck.port", 80);
    worker.set("command", "[sh, -c, 'test ! -e /crash && exec /app']");
    db.unset("proxy")
        .set("healthcheck.port", 80)
        .set("kind", "accessory")
        .set("hosts", "[root@h3]");
    db.set("volumes", "['data:/data']");
    let group = web.group("shop", &["web api", "api db", "worker db", "db"]);
    let page = |view: &str| format!("/services/shop.web.web/{view}");

    let mut screenshots = Screenshotter::new(&fleet, &group);
    screenshots.take("empty", "/", "Nothing is deployed");
    screenshots.take("empty-service", &page(""), "No replica runs");
    group.run("group install --start-accessories --rev 4f1c2aa").ok();
    let endpoints = fleet.endpoints("shop");
    let load = Load::quick(&endpoints);
    screenshots.take("healthy", "/", "Everything is up");

    web.set("rollout.serial", 1).set("rollout.traffic", "[25%]").set("rollout.verify.for", "12s");
    let deploy = web.start_deploy("9be07d3").within(Duration::from_secs(300));
    deploy.wait_for("batch 2");
    screenshots.take("rolling", "/", "batch 2 of 3");
    screenshots.take("rolling-rollout", &page("rollout"), "being analyzed");
    deploy.finish().ok();

    web.unset("rollout.serial").var("BROKEN_WHILE", "/").deploy("c03d5e1").exits(1);
    screenshots.take("failing-verdict", &page("rollout"), "Why it failed");
    api.var("EXIT_AFTER_MS", 0).deploy("c03d5e1").exits(1);
    screenshots.take("failing-gate", "/services/shop.api.web/rollout", "Why it failed");
    fleet.hosts[0]
        .sh("docker exec shop.worker.web.4f1c2aa touch /crash; docker kill shop.worker.web.4f1c2aa")
        .ok();
    for line in ["GET /cart 200 4ms", "<b>markup</b> stays text", "payment declined: order 1042"] {
        endpoints[0].connect().unwrap().request("POST", "/print", line.as_bytes()).unwrap();
    }
    screenshots.take("logs", &page("logs"), "order 1042");
    screenshots.take("events", "/events", "exited");
    screenshots.take("history", "/history", "c03d5e1");
    screenshots.take("confirm", &page("rollback"), "Roll back");
    screenshots.take("service", &page(""), "c03d5e1");

    drop(load);
    screenshots.browser.open(&format!("http://{}/", screenshots.dashboard.endpoint.address));
    screenshots.browser.until_reading("#headline", "3 of 3 hosts");
    fleet.hosts[1].cut();
    screenshots.browser.until_reading("#hosts", "root@h2 unreachable");
    screenshots.take("failing", "/", "crash loop");
}

fn twenty_hosts() {
    let accounts = Accounts::boot(20);
    let [mut web, _] = [("web", 6), ("worker", 4)].map(|(name, replicas)| {
        let mut project = accounts.project(name, 20);
        project.set("replicas", replicas);
        project.start_deploy("4f1c2aa").within(Duration::from_secs(600)).finish().ok();
        project
    });
    let mut screenshots = Screenshotter::new(&accounts.fleet, &web);
    until_eq(|| screenshots.browser.count("#services .tile.ready"), 200);
    screenshots.take("large", "/", "Everything is up");
    web.set("rollout.serial", "[1, 25%, 100%]").set("rollout.pause", "20s");
    let deploy = web.start_deploy("9be07d3");
    deploy.wait_for("batch 2");
    screenshots.take("large-rolling", "/", "batch 3 of 3");
    screenshots.take("large-rollout", "/services/default.web.web/rollout", "Batch 3 of 3");
    screenshots.take("large-service", "/services/default.web.web/", "the highest");
}
