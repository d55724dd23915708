//! Tests groups with accessories. Groups without are among the local tests.

use cutover_testkit::{Cluster, Fleet, Host, Load, USER, Value, until_eq};

use crate::ARTIFACTS;
use crate::accessories::{accessory, id_and_start};

pub fn install_checks_accessories_and_every_group_command_leaves_them_alone() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let (mut db, mut web) = (accessory(&fleet, "db"), fleet.project("web"));
    let shop = web.group("shop", &["web db", "db"]);
    let is_refused = |state: &str| {
        let outcome = shop.sh("\"$CUTOVER\" group install --rev v0 2>&1").exits(1);
        let report = "group install report: applied [] failed [db] skipped [web]";
        assert_eq!(outcome.lines().last().unwrap(), report, "{outcome}");
        outcome.says(state).says("`cutover start -f db/deploy.yml shop.db`");
    };

    let everything = &format!(
        "docker ps -aq; docker images -q; docker network ls -q; docker volume ls -q
         find ~{USER} /var/lib -maxdepth 3 -name '*cutover*'"
    );
    let bare = host.run(everything);
    is_refused("absent");
    assert_eq!(host.run(everything), bare);
    shop.run("group status --check").exits(1).says("not installed");

    web.var("HEALTH", 500).set("healthcheck.timeout", 1);
    let failed = shop.run("group install --rev v0 --start-accessories").exits(1);
    assert_eq!(failed.lines(), ["group install report: applied [db] failed [web] skipped []"]);
    let first = id_and_start(host, "shop.db");
    web.unset_var("HEALTH").unset("healthcheck.timeout").var("VERSION", "v1");
    let installed = shop.run("group install --rev v1").ok();
    assert_eq!(installed.lines(), ["group install report: applied [web] unchanged [db]"]);

    db.var("CACHE", "large");
    web.var("VERSION", "v2");
    for command in ["group install --rev v2 --start-accessories", "group status"] {
        shop.run(command).ok().says("CACHE").says("`cutover restart -f db/deploy.yml shop.db`");
    }
    assert_eq!(host.endpoint("web").version(), "v2");
    shop.run("plan").ok().says("no deploy applies its changes (env.vars.CACHE)");
    let outdated = shop.run("deploy --rev v2").exits(5).says("changes to shop.db are not applied");
    assert_eq!(outdated.lines().last().unwrap(), "deploy report: no change [web] not applied [db]");
    db.unset_var("CACHE");
    shop.run("group rollback").ok();
    assert_eq!(host.endpoint("web").version(), "v1");
    assert_eq!(id_and_start(host, "shop.db"), first);

    db.run("stop").ok();
    is_refused("stopped");
    until_eq(|| host.replicas("web"), ["shop.web.web.v1"]);
    shop.run("start -f db/deploy.yml").ok();
    let second = id_and_start(host, "shop.db");
    assert_eq!(second.0, first.0);

    shop.run("group uninstall").ok().says("group uninstall report: applied [web]");
    assert!(host.replicas("web").is_empty());
    db.run("status --check").ok();
    assert_eq!(id_and_start(host, "shop.db"), second);
    assert_eq!(host.run("docker volume ls -q"), "shop.db-data");

    // `deploy` creates a database once, and not where the app has had one.
    shop.run("delete db --volumes --yes").ok();
    shop.run("deploy --rev v3").ok().says("deploy report: applied [db, web]");
    shop.run("delete db --volumes --yes").ok();
    shop.run("deploy --rev v4 --json").error(1, "accessory_absent");
    assert_eq!(host.run("docker volume ls -q"), "");
    shop.run("start db").ok();
}

pub fn a_lone_service_that_gains_a_database_keeps_its_traffic_and_its_volume() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, mut blog) = (&fleet.hosts[0], fleet.project("blog"));
    blog.set("volumes", "['uploads:/data']").deploy("v1").ok();
    blog.run("exec -- sh -c 'echo kept >/data/upload'").ok();
    let load = Load::with_slow_posts(&[host.endpoint("blog")]);

    let db = accessory(&fleet, "db");
    let services = "{db: {extends: ../db/deploy.yml}, web: {file: deploy.yml, needs: db}}";
    blog.write("group.yml", &format!("{{version: 2, group: site, services: {services}}}"));
    blog.run("plan")
        .ok()
        .says("site.blog.web takes the traffic and the volumes of default.blog.web");
    blog.unset("volumes").deploy("v2").exits(2).says("would leave the volume `uploads` behind");
    blog.set("volumes", "['uploads:/data']");

    db.run("start").ok();
    for command in ["plan --rev v2", "deploy --rev v2"] {
        blog.run(command).exits(2).says("site.db would start without the data of default.db");
    }
    blog.run("deploy --rev v2 --dry-run --allow-empty").ok();
    db.run("delete --volumes --yes").ok();

    let mut worker = fleet.project("worker");
    worker.unset("proxy").set("service", "blog").set("role", "worker").deploy("v1").ok();
    blog.run("deploy web --rev v2").exits(2).says("default.blog.worker must follow it");
    worker.run("delete --yes").ok();

    // Deployed first and by itself, this one gets an empty `site.uploads`.
    let group = blog.sh("cat group.yml").stdout;
    let early = "early: {extends: deploy.yml, proxy: null}";
    blog.write("group.yml", &group.replace("web: {", &format!("{early}, web: {{")));
    blog.run("deploy early --rev v2").ok();
    blog.deploy("v2").exits(1).says("would leave the volume default.uploads behind");
    blog.run("delete early --volumes --yes").ok();

    // This one is live for a while, and is taken back because a later member fails.
    let broken = "late: {extends: deploy.yml, proxy: null, needs: web, command: [sh, -c, exit 1]}";
    blog.write("group.yml", &group.replace("web: {", &format!("{broken}, web: {{")));
    blog.deploy("v2").exits(1).says("web: proxy-swap ok").says("failed [late]");
    until_eq(|| host.replicas("blog"), ["default.blog.web.v1"]);

    blog.write("group.yml", &group);
    blog.deploy("v3").ok().says("deploy report: applied [web] unchanged [db]");
    assert_eq!(host.replicas("blog"), ["site.blog.web.v3"]);
    blog.deploy("v4").ok().never_says("default.blog.web");
    load.finish_on("v4").none_failed();
    assert_eq!(blog.run("exec web -- cat /data/upload").ok().lines(), ["kept"]);
    assert_eq!(host.run("docker volume ls -q"), "default.uploads\nsite.db-data");
}

/// A part of the test of claims on Kubernetes, whose cluster it shares.
pub fn on_a_cluster_no_member_starts_beside_its_lone_self_or_without_its_claim(
    cluster: &Cluster,
    host: &Host,
    image: &str,
) {
    cluster.add_volume("uploads", host);
    let mut blog = cluster.project("blog", image);
    blog.set("singleton", true).set("volumes", "['uploads:/data']").deploy("v1").ok();
    blog.run("exec -- touch /data/upload").ok();
    blog.write("group.yml", "{version: 2, group: site, services: {web: {file: deploy.yml}}}");
    let unedited = blog.clone();
    let is_refused = |exit: i32, why: &str| {
        for command in ["plan --rev v2", "deploy --rev v2", "deploy web --rev v2"] {
            unedited.run(command).exits(exit).says("default.blog.web").says(why);
        }
        assert_eq!(cluster.get("all,pvc,secret,cm,ing -l cutover.group=site"), [] as [Value; 0]);
    };
    is_refused(1, "in the claim default.uploads");
    blog.set("volumes", "[{name: default.uploads, path: /data, external: true}]");
    is_refused(2, "`cutover delete default.blog.web --yes`");
    blog.set("proxy.host", "other.test");
    is_refused(2, "both would use the claim default.uploads");

    blog.run("delete default.blog.web --yes").ok();
    blog.set("volumes", "['renamed:/data']");
    is_refused(1, "in the claim default.uploads");
    blog.set("volumes", "[{name: default.uploads, path: /data, external: true}]");
    blog.deploy("v2").ok();
    blog.run("exec web -- test -e /data/upload").ok();
}
