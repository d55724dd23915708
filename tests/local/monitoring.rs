//! Tests that real failures reach `status`, webhooks, the metrics and the dashboard.

use cutover_testkit::{Dashboard, Endpoint, FreePort, Local, Webhook, until, until_eq};

use crate::ARTIFACTS;

#[test]
fn failing_requests_show_everywhere_and_outlast_the_agent() {
    let local = Local::new(ARTIFACTS);
    let (webhook, port) = (Webhook::start("", &[]), FreePort::reserve());
    let mut project = local.project("hello");
    let broken = project.path("broken");
    project.set("notify", &webhook.url).set("proxy.metrics", port.address());
    project.var("BROKEN_WHILE", broken.display()).deploy("v1").ok();
    project.run("status --check").ok();
    let check_after_requests = || {
        for _ in 0..10 {
            local.endpoint("hello").get("/cart?token=private");
        }
        project.run("status --check").code
    };

    project.write("broken", "");
    until_eq(check_after_requests, Some(1));
    project.run("status").ok().says("health=degraded").says("for /cart").never_says("private");
    assert_eq!(project.column("status", "problems")[0][0]["kind"], "requests");
    let post = webhook.post(2);
    assert_eq!([&post["event"], &post["problem"]["kind"]], ["problem", "requests"]);
    let metrics = Endpoint::new(port.address(), "localhost");
    let line = r#"cutover_problems{service="default.hello.web",kind="requests"} 1"#;
    until("the metrics have it", || metrics.get("/metrics").text().contains(line));
    let stored = local.home().join("processes/journal/health.json");
    until("it is stored", || {
        std::fs::read_to_string(&stored).is_ok_and(|text| text.contains("requests failed"))
    });

    local.kill_agent();
    project.run("start").ok();
    let dashboard = Dashboard::start(&project, "");
    dashboard.until_shown("/", &["requests failed"]);
    until("the earlier agent's requests are charted", || {
        let page = dashboard.get("/services/default.hello.web/").text();
        page.contains("Requests, at most") && !page.contains("Requests, at most 0/s")
    });
    std::fs::remove_file(broken).unwrap();
    until_eq(check_after_requests, Some(0));
    assert_eq!(webhook.posts().iter().filter(|post| post["event"] == "problem").count(), 1);
}

#[test]
fn a_member_whose_need_is_stopped_fails_its_check() {
    let local = Local::new(ARTIFACTS);
    let (web, _api) = (local.project("web"), local.project("api"));
    let shop = web.group("shop", &["web api", "api"]);
    shop.run("group install --rev v1").ok();
    shop.run("group status --check").ok();
    shop.run("stop -f api/deploy.yml").ok();
    shop.run("group status --check").exits(1).says("shop.api.web cannot be reached: it is stopped");
    shop.run("start -f api/deploy.yml").ok();
    shop.run("group status --check").ok();
}
