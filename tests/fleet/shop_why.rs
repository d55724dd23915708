//! Breaks examples/shop in six real ways. Each must fail the check, be posted, and be named by `why`.

use std::thread;

use cutover_testkit::{
    Engine, Fleet, Host, Outcome, Project, Webhook, assert_no_marker, json, until, until_eq,
};

use crate::ARTIFACTS;
use crate::shop_app::{IMAGE, build_on, copy_into, edit, query, site, use_built_image};

const BROKEN_IMAGE: &str = "shop-web:2";

struct Shop {
    project: Project,
    webhook: Webhook,
}

impl Shop {
    #[track_caller]
    fn run(&self, arguments: &str) -> Outcome {
        let outcome = self.project.run(arguments);
        assert_no_marker(&outcome.printed());
        outcome
    }

    /// Whether a problem of this kind has been posted, or with `is_resolved` its end.
    fn has_post(&self, kind: &str, is_resolved: bool) -> bool {
        self.webhook.posts().iter().any(|post| {
            post["problem"]["kind"] == kind && (post["event"] == "resolved") == is_resolved
        })
    }

    /// Waits for the post. The check must then fail with `words`, and the result is what `why` says.
    #[track_caller]
    fn notices(&self, kind: &str, selector: &str, words: &str) -> Outcome {
        until(&format!("`{kind}` is posted"), || self.has_post(kind, false));
        self.run(&format!("status --check {selector}")).exits(1).says(words);
        let why = self.run(&format!("why {selector}")).exits(1);
        assert!(why.lines().len() <= 40, "{why}");
        why
    }
}

/// The first line is the root cause.
#[track_caller]
fn names(why: Outcome, cause: &str, evidence: &[&str]) -> Outcome {
    assert!(why.lines()[0].contains(cause), "expected `{cause}` first\n{why}");
    why.says_in_order(evidence)
}

/// `web` runs on h1, and the others on h2.
fn install(fleet: &Fleet) -> Shop {
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    h1.add_state_disk();
    thread::scope(|scope| {
        scope.spawn(|| h2.postgres_image("postgres:16"));
        build_on(&[h1, h2]);
    });
    let (project, webhook) = (fleet.project("shop"), fleet.start_webhook());
    copy_into(&project);
    use_built_image(&project);
    let notify = format!("defaults:\n  notify: {}\n", webhook.url);
    for (old, new) in [
        ("web.example.com", "h1"),
        ("db.example.com", "h2"),
        ("@daily", "*/10 * * * * *"),
        ("defaults:\n", notify.as_str()),
        ("  web:\n", "  web:\n    resources: {memory: 128M}\n"),
    ] {
        edit(&project, "group.yml", old, new);
    }
    let shop = Shop { project, webhook };
    shop.run("deploy --rev v1").ok();
    shop.run("status --check").ok();
    shop.run("why").ok().says("nothing is wrong with shop.db, ");
    shop
}

pub fn six_real_causes_fail_the_check_are_posted_and_are_named() {
    // Only these hosts are sure to have a limit on memory.
    let fleet = Fleet::boot_preloaded_on(Engine::Docker20, ARTIFACTS, 2);
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    let shop = install(&fleet);

    // A forgotten session keeps the job from writing. Its run is overdue while the next two are tested.
    let session = "BEGIN; LOCK orders_report IN SHARE MODE; SELECT pg_sleep(3600)";
    h2.run(&format!("docker exec -d shop.db psql -U shop -c '{session}'"));
    a_broken_view(&shop, h1);
    a_full_disk(&shop, h1);
    let why = shop.notices("job", "report", "is overdue");
    names(why, "shop.report.web on root@h2: the run of", &["cutover abort shop.report.web"]);

    out_of_memory(&shop, h1, h2);
    a_wrong_password(&shop, h2);
    until("the end of the full disk is posted", || shop.has_post("disk", true));
    a_dead_database_host(&shop, h2);
    assert_no_marker(&json!(shop.webhook.posts()).to_string());
}

/// The release passes its check, which asks another view.
fn a_broken_view(shop: &Shop, web: &Host) {
    web.run(&format!(
        "cd /tmp/app
         sed -i 's/attachment=name/file=name/' orders/views.py
         printf 'FROM {IMAGE}\\nCOPY orders/views.py orders/\\n' >Dockerfile
         docker build -t {BROKEN_IMAGE} ."
    ));
    shop.run(&format!("deploy web --image {BROKEN_IMAGE} --rev v2")).ok();
    until("the failures are posted", || {
        assert_eq!(site(web).get("/uploads/receipt").status, 500);
        shop.has_post("requests", false)
    });
    let evidence = [
        "/uploads/receipt: ",
        "just before: deploy of shop.web.web rev=v2 by alice",
        "it changed image",
        "/app/orders/views.py",
        "FieldError: Cannot resolve keyword 'file'",
        "cutover rollback shop.web.web\n",
    ];
    names(shop.notices("requests", "", "requests failed"), "requests failed", &evidence);
    shop.run("rollback shop.web.web").ok();
    shop.run("why web").ok();
}

fn a_full_disk(shop: &Shop, web: &Host) {
    web.fill_state_disk();
    let cause = "on root@h1: the disk of cutover's state is full";
    names(shop.notices("disk", "", cause), cause, &["since ", "ssh root@h1 df -h"]);
    web.free_state_disk();
    until_eq(|| shop.run("status --check web").code, Some(0));
}

/// The page lists every order. The kernel kills gunicorn's worker, and the container goes on.
fn out_of_memory(shop: &Shop, web: &Host, database: &Host) {
    let columns = "orders_order (item, attachment, confirmed_at)";
    let rows = "SELECT $$tea$$, $$$$, now() FROM generate_series(1, 400000)";
    query(database, &format!("INSERT INTO {columns} {rows}"));
    until("the kills are posted", || {
        site(web).try_get("/").ok();
        shop.has_post("out_of_memory", false)
    });
    query(database, "DELETE FROM orders_order");
    let why = shop.notices("out_of_memory", "", "out of memory");
    names(
        why,
        "shop.web.web on root@h1: out of memory: killed",
        &["at a limit of 128 MiB", "just before: rollback", " wrote, at "],
    )
    .never_says("cutover rollback");
}

/// The password is changed in the database alone. No user's request is needed to notice that.
fn a_wrong_password(shop: &Shop, database: &Host) {
    shop.run("status --check worker").ok();
    query(database, "ALTER USER shop PASSWORD $$another$$");
    let others =
        "usename = current_user AND pid <> pg_backend_pid() AND datname = current_database()";
    query(
        database,
        &format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}"),
    );
    let why = shop.notices("crash_loop", "worker", "shop.worker.web is in a crash loop");
    let evidence = ["last exit: code 1", "password authentication failed for user \"shop\""];
    names(why, "shop.worker.web on root@h2: a crash loop", &evidence);
}

fn a_dead_database_host(shop: &Shop, database: &Host) {
    database.power_off();
    // For the whole app, the check would wait for SSH's timeout.
    let why = shop.notices("host_down", "web", "shop.db cannot be reached");
    names(why, "h2 is down or cut off", &["shop.db cannot be reached", "ssh root@h2 uptime"]);
    let evidence =
        ["shop.db", "root@h1 cannot reach it either", "since ", "also:", "ssh root@h2 uptime"];
    names(shop.run("why").exits(1), "no answer from root@h2", &evidence);
}
