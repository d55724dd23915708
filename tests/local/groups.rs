//! A group's members change in order, and all or none.

use std::fs;

use cutover_testkit::{Load, Local, Project, Running, Signal, json, until, until_eq};

use crate::ARTIFACTS;

const NAMES: [&str; 3] = ["api", "web", "worker"];

/// `web` needs `api`. The worker needs nothing, and is listed first.
struct Shop {
    group: Project,
    api: Project,
    web: Project,
    worker: Project,
    local: Local,
}

impl Shop {
    fn new() -> Self {
        let local = Local::new(ARTIFACTS);
        let [api, web, mut worker] = NAMES.map(|name| local.project(name));
        let group = worker.unset("proxy").group("shop", &["worker", "web api", "api"]);
        Self { group, api, web, worker, local }
    }

    fn start_install(&mut self, version: &str) -> Running {
        for member in [&mut self.api, &mut self.web, &mut self.worker] {
            member.var("VERSION", version);
        }
        self.group.start(&format!("group install --rev {version}"))
    }

    /// An install in which `api` is live, and `web` waits at the gate while its file `hold` exists.
    fn held_install(&mut self, version: &str) -> Running {
        let hold = self.web.write("hold", "");
        self.web.set("healthcheck.timeout", "30m").var("UNREADY_WHILE", hold.display());
        let install = self.start_install(version);
        install.wait_for("web: run ok");
        install
    }

    /// What runs of each of [`NAMES`].
    fn running(&self) -> [String; 3] {
        NAMES.map(|name| self.local.running(name).join(" "))
    }
}

#[test]
fn validate_shows_the_order_or_why_there_is_none() {
    let shop = Shop::new();
    let revision = shop.group.commit();
    shop.group.run("validate -f group.yml").ok().says_in_order(&[
        "group: shop",
        &format!("revision: {revision}"),
        "order: api -> web -> worker",
        &format!("shop.worker.web.{revision}"),
        &format!("shop.api.web.{revision}"),
        &format!("shop.web.web.{revision}"),
    ]);
    for command in ["validate -f group.yml", "group install"] {
        shop.api
            .group("shop", &["api web", "web api"])
            .run(command)
            .exits(2)
            .says("api -> web -> api");
        shop.api.group("shop", &["api", "web apo"]).run(command).exits(2).says("`api`");
    }
    assert_eq!(shop.running(), ["", "", ""]);
}

#[test]
fn members_start_after_what_they_need_and_workers_after_the_proxied() {
    let mut shop = Shop::new();
    let install = shop.held_install("v1");
    until_eq(|| shop.running(), ["v1", "v1", ""]);
    assert_eq!(shop.local.endpoint("api").version(), "v1");
    fs::remove_file(shop.web.path("hold")).unwrap();
    let installed = install.finish().ok().says_in_order(&[
        "api: proxy-swap ok",
        "web: starting",
        "web: proxy-swap ok",
        "worker: starting",
    ]);
    assert_eq!(installed.lines(), ["group install report: applied [worker, api, web]"]);
    assert_eq!(shop.running(), ["v1", "v1", "v1"]);

    shop.group.run("group status --check").ok().says(
        "=== shop/web (service) ===\nhost: local\nreplicas: live 1 / expected 1\n\
         revision: shop.web.web.v1\nhealth(shop.web.web.v1): HTTP 200\n",
    );
}

#[test]
fn independent_members_go_side_by_side() {
    let mut shop = Shop::new();
    shop.api.group("shop", &["web", "api"]);
    let install = shop.held_install("v1");
    install.wait_for("api: health gate passed");
    fs::remove_file(shop.web.path("hold")).unwrap();
    install.finish().ok().says("applied [web, api]");
}

#[test]
fn a_member_that_fails_takes_the_others_back_and_no_request_fails() {
    let mut shop = Shop::new();
    shop.start_install("v1").finish().ok();
    let load = Load::quick(&[shop.local.endpoint("api"), shop.local.endpoint("web")]);

    shop.web.var("HEALTH", 500).set("healthcheck.timeout", 1);
    let failed = shop.start_install("v2").finish().exits(1).never_says("worker: starting");
    let report = "group install report: applied [] failed [web] skipped [worker] rolled back [api]";
    assert_eq!(failed.lines(), [report]);
    assert_eq!(shop.worker.column("history", "reason")[1], "skipped, since shop.web.web failed");
    assert_eq!(shop.local.endpoint("api").version(), "v1");
    until_eq(|| shop.running(), ["v1", "v1", "v1"]);

    shop.web.unset_var("HEALTH").unset("healthcheck.timeout");
    shop.worker.var("NO_LISTEN", 1).var("EXIT_AFTER_MS", 0);
    let error = shop.group.run("group install --rev v2b --json").error(1, "gate_failed");
    assert_eq!(error["data"]["failed"], json!(["worker"]), "{error}");
    assert_eq!(error["data"]["rolled_back"], json!(["api", "web"]), "{error}");
    until_eq(|| shop.running(), ["v1", "v1", "v1"]);
    load.finish_on("v1").none_failed();
}

#[test]
fn an_install_holds_the_lock_of_the_group_and_of_each_member_until_it_dies() {
    let mut shop = Shop::new();
    shop.start_install("v1").finish().ok();
    let install = shop.held_install("v2");
    for command in ["group install", "group rollback", "group uninstall"] {
        shop.group.run(command).exits(3).says("alice");
    }
    for member in [&shop.api, &shop.web, &shop.worker] {
        member.run("deploy").exits(3).says("alice");
    }
    // No member in common, so only the group's own lock is in the way.
    let other = shop.local.project("other");
    other.write("group.yml", "{version: 2, group: shop, services: [{name: a, file: deploy.yml}]}");
    other.run("group install").exits(3).says("alice");

    assert_eq!(shop.local.endpoint("api").version(), "v2");
    install.end_with(Signal::KILL);
    until_eq(|| shop.running(), ["v1", "v1", "v1"]);
    assert_eq!(shop.local.endpoint("api").version(), "v1");
    fs::remove_file(shop.web.path("hold")).unwrap();
    shop.start_install("v2").finish().ok();
    until_eq(|| shop.running(), ["v2", "v2", "v2"]);
}

#[test]
fn rollback_undoes_the_last_change_in_reverse_order_and_all_or_none() {
    let mut shop = Shop::new();
    let broken = shop.api.path("broken");
    shop.api.var("UNREADY_WHILE", broken.display()).set("healthcheck.timeout", 5);
    shop.start_install("v1").finish().ok();
    shop.group.run("group rollback").exits(1);
    shop.api.unset_var("UNREADY_WHILE");
    shop.start_install("v2").finish().ok();

    fs::write(&broken, "").unwrap();
    shop.group.run("group rollback").exits(1).says("failed [api]").says("rolled back [web]");
    until_eq(|| shop.running(), ["v2", "v2", "v2"]);
    fs::remove_file(&broken).unwrap();
    shop.group.run("group rollback").ok().says_in_order(&[
        "web: proxy-swap ok",
        "api: starting",
        "group rollback report: applied [worker, api, web]",
    ]);
    until_eq(|| shop.running(), ["v1", "v1", "v1"]);

    shop.group.run("group rollback --to-revision v2").ok();
    until_eq(|| shop.running(), ["v2", "v2", "v2"]);
}

#[test]
fn a_member_that_is_addressed_directly_stays_in_its_group() {
    let mut shop = Shop::new();
    shop.start_install("v1").finish().ok();
    shop.start_install("v2").finish().ok();
    shop.web.deploy("v3").ok().says("deployed shop.web.web rev=v3");
    until_eq(|| shop.running(), ["v2", "v3", "v2"]);
    shop.group.run("status -f web/deploy.yml").ok().says("shop.web.web rev=v3").never_says("api");
    shop.group.run("group status").ok().says("revision: shop.web.web.v3");

    shop.group.run("group rollback").ok().says("applied [web]");
    until_eq(|| shop.running(), ["v2", "v2", "v2"]);
    shop.group.run("stop -f api/deploy.yml").ok();
    until("the api has ended", || shop.local.running("api").is_empty());
    shop.group.run("group status").ok().says_in_order(&["shop/api", "(stopped)", "shop/web"]);
}

#[test]
fn uninstall_goes_in_reverse_order_and_a_dropped_member_is_only_reported() {
    let mut shop = Shop::new();
    shop.start_install("v1").finish().ok();
    shop.api.group("shop", &["web api", "api"]);
    let removal = "delete shop.worker.web --hosts local --yes";
    for command in ["group install --rev v1", "group status"] {
        shop.group.run(command).ok().says("no longer lists").says(&format!("cutover {removal}"));
    }
    for command in ["status --check", "group status --check"] {
        shop.group.run(command).exits(1).says("the group no longer lists it");
    }
    shop.group.run("group uninstall").ok().says(removal).says_in_order(&[
        "web: delete ok",
        "api: delete ok",
        "group uninstall report: applied [api, web]",
    ]);
    assert_eq!(shop.running(), ["", "", "v1"]);
    shop.group.run("group status --check").exits(1).says("not installed");

    shop.group.run(removal).ok();
    assert_eq!(shop.running(), ["", "", ""]);
    shop.group.run("group uninstall").ok().never_says("no longer lists");
}

#[test]
fn the_roles_of_a_lone_service_join_a_group_together_or_not_at_all() {
    let local = Local::new(ARTIFACTS);
    let (mut blog, mut worker) = (local.project("blog"), local.project("worker"));
    worker.unset("proxy").set("service", "blog").set("role", "worker");
    blog.deploy("v1").ok();
    let site = blog.group("site", &["blog", "worker"]);
    // This host has no old worker, so only the group's file tells of that role.
    for command in ["plan blog", "deploy blog", "deploy -f blog/deploy.yml"] {
        site.run(command).exits(2).says("site.blog.worker must follow it");
    }

    fs::remove_file(site.path("group.yml")).unwrap();
    worker.deploy("v1").ok();
    blog.group("site", &["blog", "worker"]);
    for command in ["plan worker", "deploy worker"] {
        site.run(command).exits(2).says("takes the place of default.blog.worker");
    }
    site.run("plan").ok().says("site.blog.worker takes the traffic and the volumes of");
    site.run("deploy --rev v2").ok();
    assert_eq!(site.column("status '*'", "service"), ["site.blog.web", "site.blog.worker"]);
    site.run("deploy worker --rev v3").ok();
}
