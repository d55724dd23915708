//! Upgrades hosts from the released build, under load.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use cutover_testkit::{Client, Endpoint, Fleet, Host, Load, Project, until, until_eq};

use crate::ARTIFACTS;
use crate::shop_app::{Acknowledged, IMAGE, build_on, expect, query};

const RELEASED: &str = "cb00153";
/// The files are written here, and not taken from examples/, since the released build must read them.
const DATABASE: &str = "version: 2
kind: accessory
service: db
image: postgres:16
hosts: [root@h2]
env:
  vars: {POSTGRES_USER: shop, POSTGRES_DB: shop}
  secrets: {POSTGRES_PASSWORD: {env: PASSWORD}}
volumes: ['pgdata:/var/lib/postgresql/data']
healthcheck: {tcp: 5432, timeout: 60}
";

fn released_binary() -> PathBuf {
    match std::env::var_os("CUTOVER_RELEASED_BINARY") {
        Some(path) => std::fs::canonicalize(path).expect("CUTOVER_RELEASED_BINARY names a file"),
        None => ARTIFACTS.cutover_at(Path::new(env!("CARGO_MANIFEST_DIR")), RELEASED),
    }
}

fn member(fleet: &Fleet, name: &str) -> Project {
    let mut project = fleet.project(name);
    project.set("image", IMAGE).set("pull", "never").env("PASSWORD", "sesame-street");
    project.var("PGHOST", "shop.db").var("PGUSER", "shop").var("PGDATABASE", "shop");
    project.set("env.secrets", "{PGPASSWORD: {env: PASSWORD}, SECRET_KEY: {env: PASSWORD}}");
    project
}

fn load(sites: &[Endpoint], acknowledged: &Acknowledged) -> Load {
    let mut clients: Vec<Client> = Vec::new();
    for (site, name) in sites.iter().zip(["h1", "h2"]) {
        clients.push(acknowledged.customer(site, name));
        let site = site.clone();
        clients.push(Box::new(move || expect(200, site.try_get("/up")?).map(|_| name.to_owned())));
    }
    Load::of(clients)
}

pub fn hosts_of_the_released_build_are_taken_over_with_no_failed_request_and_no_lost_row() {
    let released = released_binary();
    let fleet = Fleet::boot_bare(ARTIFACTS, 2);
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    thread::scope(|scope| {
        scope.spawn(|| h2.postgres_image("postgres:16"));
        build_on(&[h1, h2]);
    });
    let _nameserver = fleet.start_nameserver();
    let pebble = fleet.start_pebble(14000, Duration::from_secs(90 * 86_400));
    fleet.alias("shop.test", h1);

    let (mut web, mut report) = (member(&fleet, "web"), member(&fleet, "report"));
    web.set("proxy.host", "shop.test").set("proxy.port", 8000).set("healthcheck.path", "/up");
    web.set("steps.before_deploy", "[{name: migrate, exec: [python, manage.py, migrate]}]");
    pebble.serve(&mut web);
    report.unset("proxy").unset("healthcheck").set("schedule", "'*/10 * * * * *'");
    report.set("command", "[python, manage.py, report]");
    let new = web.group("shop", &["db", "web db", "report db web"]);
    new.write("db/deploy.yml", DATABASE);
    let mut old = new.clone();
    old.use_binary(released);
    let run = |build: &Project, arguments: &str| {
        build.start(arguments).within(Duration::from_secs(240)).finish()
    };

    run(&old, "group install --start-accessories --rev v1").ok();
    let site = |host: &Host| host.endpoint("shop").port(443).trusting_file(&pebble.root());
    let sites = [site(h1), site(h2)];
    until("both hosts serve the certificate", || sites.iter().all(|it| it.try_get("/up").is_ok()));
    run(&old, "group install --rev v2").ok();
    let containers = || {
        let facts =
            |host: &Host, name| [".Id", ".State.StartedAt"].map(|it| host.inspect(name, it));
        [facts(h2, "shop.db"), facts(h1, "shop.web.web.v2"), facts(h2, "shop.web.web.v2")]
    };
    let (before, certificates) = (containers(), pebble.issued());
    let acknowledged = Acknowledged::default();
    let load = load(&sites, &acknowledged);
    let runs = |revision: &str| {
        for host in [h1, h2] {
            until_eq(|| host.running("web"), [format!("shop.web.web.{revision}")]);
        }
        let reports = || query(h2, "SELECT count(*) FROM orders_report");
        let earlier = reports();
        until("the job runs", || reports() != earlier);
        until_eq(|| run(&new, "group status --check").code, Some(0));
    };

    // An open console keeps the released agent in place, which cannot say where the data is.
    let console = old.start("exec -f db/deploy.yml -- sh -c 'echo open; sleep 600'");
    console.wait_for("open");
    run(&new, "start -f db/deploy.yml --json").error(1, "newer_version");
    drop(console);

    // With nothing to change, the new build takes the hosts over and restarts nothing.
    run(&new, "group install --rev v2").ok().says("upgraded");
    runs("v2");
    assert_eq!(containers(), before);

    run(&new, "group install --rev v3").ok();
    runs("v3");
    run(&new, "group rollback").ok();
    runs("v2");
    run(&new, "group rollback").ok();
    runs("v1");

    for command in ["group install", "deploy -f web/deploy.yml"] {
        run(&old, &format!("{command} --rev v4 --json")).error(1, "newer_version");
    }
    run(&new, "group install --rev v1").ok();
    runs("v1");

    load.finish().none_failed();
    acknowledged.are_all_stored(h2);
    assert_eq!(h2.inspect("shop.db", ".State.StartedAt"), before[0][1]);
    assert_eq!(pebble.issued(), certificates);
}

pub fn data_in_anonymous_volumes_outlasts_the_upgrade_and_the_changelogs_steps() {
    let released = released_binary();
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    host.run("printf 'FROM app:1\\nVOLUME /data\\n' | docker build -t store:1 -");
    let mut site = fleet.project("site");
    site.set("image", "store:1").set("replicas", 2).use_binary(released).deploy("v1").ok();
    for index in [1, 2] {
        host.run(&format!("docker exec default.site.web.v1.{index} touch /data/{index}"));
    }
    let files = |replica: &str| {
        let list = format!("docker exec default.site.web.{replica} busybox ls /data");
        host.sh(&list).lines()
    };

    site.use_binary(ARTIFACTS.cutover).run("plan --rev v1").ok().says("another version");
    site.deploy("v1").exits(2).says("`data:/data`");
    host.run("docker rm -f default.site.web.v1.1");
    until_eq(|| files("v1.1"), ["1"]);

    site.set("volumes", "['data:/data']").var("VERSION", "v2");
    let refusal = site.run("deploy --rev v2 --json").says("cutover stop").error(2, "usage");
    let folders = refusal["details"].as_array().unwrap();
    assert_eq!(folders.len(), 2, "{refusal}");
    site.run("stop").ok();
    for folder in folders {
        host.run(&format!(
            "docker volume create default.data
             cp -a {folder}/. $(docker volume inspect -f '{{{{.Mountpoint}}}}' default.data)"
        ));
    }
    site.deploy("v2").ok();
    assert_eq!(files("v2.1"), ["1", "2"]);
    site.run("rollback").ok().says("default.data stays mounted");
    assert_eq!(files("v1.2"), ["1", "2"]);
}
