//! Tests that a member that had data never starts without it, and gets no other member's.

use cutover_testkit::{Engine, Fleet, Host, Project, USER, until, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;

pub fn volumes(host: &Host) -> Vec<String> {
    let mut names = host.sh("docker volume ls -q").ok().lines();
    names.sort();
    names
}

fn holder_of(host: &Host, member: &str) -> String {
    host.run(&format!(
        "docker ps -q -f label=cutover.kind=volume-holder -f label=cutover.owner={member}"
    ))
}

fn waits_for_its_data(member: &Project, reason: &str) {
    until("the status says why", || member.run("status --check").printed().contains(reason));
    member.run("status --check").exits(1);
}

pub fn a_prune_spares_a_declared_volume_and_lost_data_is_never_replaced_by_none() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut db = accessory(&fleet, "db");
    db.run("start").ok();
    host.run("docker exec default.db sh -c 'echo orders >/data/rows'");
    let mut job = fleet.project("job");
    job.unset("proxy").unset("healthcheck").set("schedule", "'* * * * * *'");
    job.set("volumes", "['reports:/reports']")
        .set("command", "[touch, /reports/one]")
        .deploy("v1")
        .ok();
    let holder = "docker ps -q -f label=cutover.kind=volume-holder -f volume=default.reports";
    until("the job has run", || !host.run(holder).is_empty());
    job.run("stop").ok();
    db.run("stop").ok();
    // Podman's prune breaks off where the agent removes a run of the job at the same time.
    until("the prune is done", || host.sh("docker system prune -f --volumes").code == Some(0));
    assert_eq!(volumes(host), ["default.db-data", "default.reports"]);
    db.run("start").ok();
    assert_eq!(host.run("docker exec default.db cat /data/rows"), "orders");
    db.run("backup all.tar --stop").ok();

    // A slip in the file must not leave the data behind either.
    for changed in ["['typo:/data']", "[]", "[{scratch: data, path: /data}]"] {
        db.set("volumes", changed)
            .run("restart")
            .exits(2)
            .says("db-data:/data")
            .says("--allow-empty");
    }
    db.set("volumes", "['db-data:/data']");
    assert_eq!(host.run("docker exec default.db cat /data/rows"), "orders");

    let agent = host.own_container("agent");
    host.run(&format!(
        "docker pause {agent}
         docker rm -f default.db {}
         docker volume rm default.db-data
         docker unpause {agent}",
        holder_of(host, "default.db")
    ));
    waits_for_its_data(&db, "default.db-data, which is gone");
    assert_eq!(volumes(host), ["default.reports"]);
    for command in ["start", "restart", "backup none.tar --stop"] {
        let refused = db.run(&format!("{command} --json")).says("which is gone");
        assert_ne!(refused.code, Some(0), "{refused}");
    }
    host.run("docker volume create default.db-data");
    db.run("start --json").says("is now empty").says("--allow-empty").error(1, "volume_mismatch");
    assert!(host.running("db").is_empty());

    db.run("start --allow-empty").ok();
    db.run("restore all.tar --stop --yes").ok();
    assert_eq!(host.run("docker exec default.db cat /data/rows"), "orders");
    db.run("delete --yes").ok();
    assert_eq!(holder_of(host, "default.db"), "");
}

pub fn no_host_path_is_invented_and_a_disk_that_is_not_mounted_is_noticed() {
    host_paths(&Fleet::boot(ARTIFACTS, 1));
}

pub fn podman_guards_host_paths_and_image_volumes_too() {
    let fleet = Fleet::boot_on(Engine::Podman, ARTIFACTS, 1);
    host_paths(&fleet);
    image_volumes(&fleet);
}

fn host_paths(fleet: &Fleet) {
    let host = &fleet.hosts[0];
    let mut kiosk = fleet.project("kiosk");
    for mount in ["/opt/kiosk/prices.ini:/etc/prices.ini:ro", "/opt/kiosk/app.db:/app.db"] {
        kiosk.set("volumes", format!("['/opt/kiosk/photos:/photos', '{mount}']"));
        let path = mount.split(':').next().unwrap();
        kiosk.run("deploy --json").says(path).error(1, "volume_mismatch");
        kiosk.run("plan").exits(1).says(path);
        assert!(!host.file("/opt/kiosk").exists());
    }

    kiosk.var("PORT", 8080).set("proxy.port", 8080).set("run_as", "'1500:1600'");
    kiosk.set("volumes", "['/opt/kiosk/photos:/photos', 'cache:/cache']");
    kiosk.set("command", "[sh, -c, 'touch /photos/one /cache/one && exec /app']").deploy("v1").ok();
    assert_eq!(host.run_as_in_a_container("stat -c %u:%g /opt/kiosk/photos"), "1500:1600");

    host.run_as_in_a_container("mv /opt/kiosk/photos /opt/kiosk/disk; mkdir /opt/kiosk/photos");
    host.run("docker kill default.kiosk.web.v1");
    waits_for_its_data(&kiosk, "/opt/kiosk/photos, which is now empty");
    kiosk.run("deploy --rev v2 --json").error(1, "volume_mismatch");
    host.run("rmdir /opt/kiosk/photos; mv /opt/kiosk/disk /opt/kiosk/photos");
    until_eq(|| kiosk.column("status", "health"), ["healthy"]);

    host.run("rm -r /opt/kiosk/photos");
    kiosk
        .run("start --allow-empty")
        .exits(1)
        .says("cutover restart default.kiosk.web --allow-empty");
    kiosk.run("restart default.kiosk.web --allow-empty").ok();
    assert!(host.file("/opt/kiosk/photos/one").exists());

    host.run(
        "mkdir -p /tmp/named && cd /tmp/named && echo app:x:1700:1800::/: >passwd
         printf 'FROM app:1\nCOPY passwd /etc/passwd\nUSER app\n' >Dockerfile
         docker build -t named:1 .",
    );
    kiosk.unset("run_as").unset("command").set("image", "named:1");
    kiosk
        .set("volumes", "['/opt/kiosk/other:/photos']")
        .deploy("v3")
        .exits(2)
        .says("--allow-empty");
    kiosk.run("deploy --allow-empty").ok();
    assert_eq!(host.run_as_in_a_container("stat -c %u:%g /opt/kiosk/other"), "1700:1800");
    kiosk.run("delete --volumes --yes").ok();
}

pub fn an_images_volume_is_kept_or_scratch_as_the_file_says_and_no_service_gets_anothers() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    image_volumes(&fleet);

    let [mut blog, mut wiki] = ["blog", "wiki"].map(|name| fleet.project(name));
    blog.deploy("v0").ok();
    blog.set("volumes", "['data:/data']").set("rollout.standby", "5m").deploy("v1").ok();
    host.run("docker exec default.blog.web.v1 sh -c 'busybox mkdir /data/posts; echo one >/data/posts/1'");
    blog.set("volumes", "['data:/data', 'posts:/data/posts']")
        .deploy("v2")
        .exits(2)
        .says("would hide it");
    blog.run("rollback").ok().says("default.data stays mounted");
    assert_eq!(host.run("docker exec default.blog.web.v0 cat /data/posts/1"), "one");
    wiki.set("volumes", "['data:/data']")
        .run("deploy --json")
        .says("default.blog.web")
        .says("external")
        .error(1, "volume_mismatch");
    wiki.set("volumes", "[{name: default.data, path: /data, external: true}]").deploy("v1").ok();
    wiki.run("scale --replicas 0").ok();
    until("its replica is gone", || host.replicas("wiki").is_empty());
    assert_ne!(blog.run("delete --volumes --yes").code, Some(0));
    assert_eq!(volumes(host), ["default.data"]);
}

fn image_volumes(fleet: &Fleet) {
    let host = &fleet.hosts[0];
    for version in ["one", "two"] {
        host.run(&format!(
            "mkdir -p /tmp/site && cd /tmp/site && echo {version} >page
             printf 'FROM app:1\nCOPY page /www/page\nVOLUME /data /www\n' >Dockerfile
             docker build -t site:{version} ."
        ));
    }
    let mut site = fleet.project("site");
    site.set("image", "site:one")
        .deploy("v1")
        .exits(2)
        .says("`data:/data`")
        .says("{scratch: data, path: /data}");
    assert!(host.replicas("site").is_empty());
    site.set("volumes", "['uploads:/data', {scratch: www, path: /www}]");
    site.set("sidecars", "[{name: side, image: 'site:one', command: [sleep, 1000]}]");
    site.deploy("v1").exits(2).says("the sidecar side");
    site.unset("sidecars").set("init", "[{name: first, image: 'site:one', command: [test, a]}]");
    site.deploy("v1").ok();
    host.run("docker exec default.site.web.v1 sh -c 'echo upload >/data/file'");
    site.set("image", "site:two").deploy("v2").ok();
    assert_eq!(host.run("docker exec default.site.web.v2 cat /data/file /www/page"), "upload\ntwo");

    let mut job = fleet.project("job");
    job.unset("proxy")
        .unset("healthcheck")
        .set("schedule", "'* * * * * *'")
        .set("image", "site:one");
    job.set("command", "[touch, /data/file]").deploy("v1").exits(2).says("/data");
    job.set("volumes", "[{scratch: data, path: /data}, {scratch: www, path: /www}]")
        .deploy("v1")
        .ok();
    until("it has run thrice", || {
        job.run("events").stdout.matches("succeeded: exited").count() >= 3
    });
    job.run("delete --yes").ok();
    site.run("delete --yes").ok();
    assert_eq!(volumes(host), ["default.uploads"]);
    site.run("delete --volumes --yes").ok();
}

pub fn an_accessory_changes_its_host_only_when_told_to_and_all_members_follow() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let [h1, h2, h3] = &fleet.hosts[..] else { unreachable!() };
    let mut db = accessory(&fleet, "db");
    db.set("hosts", format!("[{USER}@h1]")).var("VERSION", "old");
    let mut web = fleet.project("web");
    web.set("hosts", format!("[{USER}@h1, {USER}@h3]"));
    let group = db.group("shop", &["db", "web db"]);
    group
        .run("plan")
        .ok()
        .says(&format!("shop.db is absent on {USER}@h1"))
        .says("plan for shop.web.web");
    group.run("group install --start-accessories --rev v1").ok();
    let seen_from = |host: &Host| {
        host.sh("docker exec shop.web.web.v1 busybox wget -qO- http://shop.db/env/VERSION").stdout
    };
    until("both reach it", || seen_from(h1).contains("old") && seen_from(h3).contains("old"));

    db.set("hosts", format!("[{USER}@h2]")).var("VERSION", "new");
    for (project, command) in [(&group, "group install --start-accessories"), (&db, "start")] {
        let refused = project.run(&format!("{command} --allow-empty --json"));
        refused
            .says(&format!("cutover delete shop.db --hosts {USER}@h1"))
            .error(1, "volume_mismatch");
    }
    group.run("group status --check").exits(1).says(&format!("shop.db is on {USER}@h1"));
    db.set("hosts", format!("[{USER}@h1, {USER}@h3]")).set("placement", "each");
    db.run("start").exits(1).says("a second, empty one");
    db.set("hosts", format!("[{USER}@h2]")).unset("placement");
    assert!(h2.running("db").is_empty() && h3.running("db").is_empty());

    db.run(&format!("delete shop.db --hosts {USER}@h1 --yes")).ok();
    db.run("start").exits(2).says(&format!("had its data on {USER}@h1")).says("--allow-empty");
    h3.run("kill $(cat /run/sshd.pid)");
    db.run("start --allow-empty --assume-gone")
        .exits(1)
        .says(&format!("{USER}@h3 does not answer"));
    h3.run("/usr/sbin/sshd");
    db.run("start --allow-empty").ok();
    until("both follow it", || seen_from(h1).contains("new") && seen_from(h3).contains("new"));
    group.run("group install --rev v1").ok();
    group.run("group status --check").ok();

    // A host that was taken for gone has come back, with its copy.
    h2.run("kill $(cat /run/sshd.pid)");
    db.set("hosts", format!("[{USER}@h3]"))
        .run("start --allow-empty")
        .exits(1)
        .says("--assume-gone");
    db.run("start --allow-empty --assume-gone").ok();
    h2.run("/usr/sbin/sshd");
    web.set("hosts", format!("[{USER}@h1, {USER}@h2]"))
        .deploy("v2")
        .exits(1)
        .says("cutover delete shop.db");
    assert!(h2.running("web").is_empty());

    db.run(&format!("delete shop.db --hosts {USER}@h2 --volumes --yes")).ok();
    db.run(&format!("host reset --hosts {USER}@h3 --yes")).ok();
    h3.run("docker volume rm shop.db-data");
    db.run("start").exits(2).says("--allow-empty");

    let mut blog = fleet.project("blog");
    blog.set("volumes", "[{name: posts, path: /posts, per_host: true}]")
        .set("hosts", format!("[{USER}@h1, {USER}@h2]"))
        .deploy("v1")
        .ok();
    blog.set("hosts", format!("[{USER}@h1, {USER}@h3]"))
        .deploy("v1")
        .exits(2)
        .says(&format!("had its data on {USER}@h2"));
    blog.run("deploy --allow-empty").ok();

    // With no peers, no host knows where the accessory of a blank one was.
    let (mut rows, mut front) = (accessory(&fleet, "rows"), fleet.project("front"));
    rows.set("hosts", format!("[{USER}@h2]")).set("peers", false);
    front.set("hosts", format!("[{USER}@h1]")).set("peers", false);
    let site = front.group("site", &["rows", "front"]);
    site.run("deploy --rev v1").ok();
    rows.run(&format!("host reset --hosts {USER}@h2 --yes")).ok();
    h2.run("docker volume rm site.rows-data");
    site.run("deploy --rev v1 --json").says("has nothing of the app").error(1, "accessory_absent");
    site.run("deploy --rev v1 --allow-empty").ok();
}
