//! Tests `--take-over` on projects that the real `docker compose up` has started.

use std::time::Duration;
use std::{fs, io};

use cutover_testkit::{
    Client, Endpoint, Engine, Fleet, Host, Load, Project, Signal, until, until_eq,
};

use crate::ARTIFACTS;
use crate::accessories::accessory;

const SHOP: &str = r#"
services:
  db:
    image: app:1
    restart: always
    volumes: ["db-data:/data", /var/spool]
  web:
    image: app:1
    restart: unless-stopped
    depends_on: [db]
    ports: ["80:80"]
    environment: {VERSION: compose}
    volumes: ["./uploads:/uploads"]
  mailer:
    image: app:1
volumes: {db-data: {}}
"#;
const TAKE_OVER: &str = "group install --start-accessories --take-over";

fn compose_up(host: &Host, folder: &str, file: &str) {
    host.install_compose();
    fs::write(host.file("/tmp/compose.yaml"), file).unwrap();
    host.run(&format!(
        "mkdir -p {folder}; cd {folder}; mv /tmp/compose.yaml .; docker compose up -d"
    ));
}

/// Compose's containers run with their own restart policies, and no member does.
fn until_compose_serves(host: &Host) {
    let running = "docker ps --format '{{.Names}}' --filter name=^shop | sort | xargs";
    until_eq(|| host.run(running), "shop-db-1 shop-web-1");
    let site = host.endpoint("web");
    until("Compose serves", || {
        site.try_get("/").is_ok_and(|reply| reply.header("x-version") == "compose")
    });
    assert_eq!(host.inspect("shop-db-1", ".HostConfig.RestartPolicy.Name"), "always");
    assert_eq!(host.inspect("shop-web-1", ".HostConfig.RestartPolicy.Name"), "unless-stopped");
}

fn assert_has_the_data(host: &Host) {
    assert_eq!(host.run("docker exec shop.db cat /data/row /var/spool/mail | xargs"), "row mail");
    let web = &host.running("web")[0];
    assert_eq!(host.run(&format!("docker exec {web} cat /uploads/photo")), "photo");
}

fn refusals_stop_nothing(fleet: &Fleet, host: &Host, shop: &Project) {
    shop.run("group install --start-accessories").exits(1).says("deploy with `--take-over`");
    shop.run(TAKE_OVER).exits(2).says("Compose also runs shop-mailer-1");
    let plan = shop.run("plan --take-over").exits(2).says("Compose also runs shop-mailer-1");
    plan.says("stops shop-db-1, shop-web-1").says("keeps shop_db-data, at /data in shop.db");
    host.run("docker stop shop-mailer-1");
    let lacking =
        fleet.project("lacking/web").set("service", "web").set("proxy.host", "web.test").clone();
    lacking.group("shop", &["web"]).run(TAKE_OVER).exits(2).says("would start without it");
    let misnamed = fleet.project("other").group("store", &["db", "web db"]);
    misnamed.run(TAKE_OVER).exits(2).says("to one of: shop");
    until_compose_serves(host);
}

pub fn compose_gets_the_host_back_unless_every_member_goes_live_on_its_data() {
    let fleet = Fleet::boot_preloaded_on(Engine::Docker, ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    compose_up(host, "/srv/shop", SHOP);
    host.run(
        "docker exec shop-db-1 sh -c 'echo row >/data/row; echo mail >/var/spool/mail'
         echo photo >/srv/shop/uploads/photo",
    );
    let started = host.inspect("shop-db-1", ".State.StartedAt");
    let db = accessory(&fleet, "db");
    let mut web = fleet.project("web");
    web.set("volumes", "['uploads:/uploads']").var("VERSION", "v1");
    refusals_stop_nothing(&fleet, host, &web.group("shop", &["db", "web db"]));
    assert_eq!(host.inspect("shop-db-1", ".State.StartedAt"), started);
    let shop = web.group("shop", &["db", "web db"]);

    // The database is live by the time that `web` fails.
    web.var("EXIT_AFTER_MS", 0).var("HEALTH", 500);
    shop.run(TAKE_OVER).exits(1).says_in_order(&["stopping Compose's", "takeover undone"]);
    until_compose_serves(host);
    db.run("start").exits(1).says("the container shop-db-1 runs with the data of shop.db");

    web.unset_var("EXIT_AFTER_MS");
    for cuts_power in [false, true] {
        let install = shop.start(&format!("{TAKE_OVER} --wait-lock 1m"));
        until("the new web starts", || !host.running("web").is_empty());
        if cuts_power {
            host.power_off();
            host.boot();
        }
        install.end_with(Signal::KILL);
        until_compose_serves(host);
    }

    web.unset_var("HEALTH");
    let taken = shop.run(&format!("{TAKE_OVER} --wait-lock 1m")).ok();
    taken.says("taking over /srv/shop/uploads, at /uploads").says("taken over; Compose's");
    assert_eq!(host.endpoint("web").version(), "v1");
    assert_has_the_data(host);
    assert_eq!(host.inspect("shop-db-1", ".HostConfig.RestartPolicy.Name"), "no");
    shop.run("group status --check").ok().never_says("its file has changed");

    // Neither Compose's clean-up nor ours parts a member from its data.
    host.run(
        "cd /srv/shop; docker compose down --volumes || true; docker volume prune --all --force",
    );
    shop.run("delete 'shop.*' --yes").ok();
    shop.run("group install --start-accessories").ok();
    assert_has_the_data(host);
    shop.run("delete 'shop.*' --volumes --yes").ok().says("not removed, since");
    assert_eq!(host.run("cat /srv/shop/uploads/photo"), "photo");

    a_companion_is_taken_over_and_gates_no_traffic(&fleet, host);
    data_is_found_after_compose_down(&fleet, host);
}

const BLOG: &str = r#"
services:
  site:
    image: app:1
    ports: ["80:80"]
    volumes: ["./pages:/data", "~/drafts:/drafts"]
  metrics:
    image: app:1
    network_mode: service:site
    command: [sh, -c, "test ! -e /data/broken || exit 3; exec /app"]
    environment: {PORT: 81}
    volumes: ["./series:/data"]
"#;

/// Compose's containers stay, so that another project then shares `~/drafts` with them.
fn a_companion_is_taken_over_and_gates_no_traffic(fleet: &Fleet, host: &Host) {
    compose_up(host, "/srv/blog", BLOG);
    let blog = fleet.project("blog");
    fs::remove_file(blog.path("deploy.yml")).unwrap();
    blog.write("compose.yaml", BLOG);
    let run = |command: &str| blog.run(&format!("{command} --hosts root@h1"));
    let plan = run("plan --take-over").ok().says("stops blog-metrics-1, blog-site-1");
    plan.says("keeps /srv/blog/pages, at /data").says("keeps /srv/blog/series, at /data");
    run("deploy --take-over").ok().says("taking over /srv/blog/series, at /data");
    assert_eq!(host.inspect("blog-metrics-1", ".State.Running"), "false");

    let (site, replica) = (host.endpoint("any"), host.running("site").remove(0));
    let load = Load::quick(std::slice::from_ref(&site));
    host.run(&format!("touch /srv/blog/series/broken; docker kill {replica}--metrics"));
    let looping = "--metrics is in a crash loop: it exited with code 3";
    until("the loop is reported", || run("status").printed().contains(looping));
    run("status --check").exits(1).says("live=1/1");
    run("events").ok().says("--metrics exited: this sidecar exited with code 3");
    load.finish().none_failed();
    run("delete 'blog.*' --yes").ok();
}

const DIARY: &str = r#"
services:
  pages:
    image: app:1
    volumes: ["./data:/data", "~/drafts:/drafts", "cache:/cache"]
volumes: {cache: {}}
"#;

fn data_is_found_after_compose_down(fleet: &Fleet, host: &Host) {
    compose_up(host, "/var/out/of/the/way/diary", DIARY);
    host.run(
        "docker exec diary-pages-1 sh -c 'echo page >/data/one; echo draft >/drafts/one'
         cd /var/out/of/the/way/diary; docker compose down --timeout 0",
    );
    let diary = fleet.project("diary");
    fs::remove_file(diary.path("deploy.yml")).unwrap();
    diary.write("compose.yaml", DIARY);
    let deploy = |flags: &str| diary.run(&format!("deploy --hosts root@h1 {flags}"));
    let inside = |command: &str| {
        host.run(&format!("docker exec {} busybox {command}", host.running("pages")[0]))
    };

    // The volume shows that the project has run here, though its folder is not found.
    for flags in ["", "--take-over"] {
        deploy(flags).exits(1).says("its folder with ./data was not found");
    }
    host.run("mv /var/out/of/the/way/diary /opt; cp -r /opt/diary /srv");
    deploy("--take-over").exits(1).says("/opt/diary/data").says("/srv/diary/data");
    host.run("rm -r /srv/diary");
    deploy("").exits(1).says("/opt/diary/data").says("--take-over").says("--allow-empty");
    assert_eq!(host.run("docker volume ls -q -f name=diary"), "diary_cache");

    deploy("--allow-empty").ok();
    assert_eq!((inside("ls /data"), inside("cat /drafts/one")), ("".into(), "draft".into()));
    diary.run("delete 'diary.*' --volumes --yes --hosts root@h1").ok();

    // On the server itself the folder may be anywhere, and have any name.
    let folder = diary.path("").canonicalize().unwrap().display().to_string();
    host.run(&format!("mkdir -p {folder}; mv /opt/diary/data {folder}; rm -r /opt/diary"));
    deploy("--take-over").ok().says(&format!("taking over {folder}/data, at /data"));
    deploy("").ok();
    assert_eq!(inside("cat /data/one /drafts/one"), "page\ndraft");
}

const FORGE: &str = r#"
services:
  gitea:
    image: gitea/gitea:${GITEA:-1.25.4}
    restart: always
    working_dir: /data
    command:
      - sh
      - -ec
      - '[ -d custom ] || { mkdir -p custom/conf; cat /etc/app.ini >custom/conf/app.ini; }; exec gitea web'
    configs: [{source: app, target: /etc/app.ini}]
    volumes: ["git:/data"]
    ports: ["80:3000"]
    depends_on: {db: {condition: service_healthy}}
  db:
    image: postgres:16
    restart: always
    environment: {POSTGRES_USER: gitea, POSTGRES_PASSWORD: sesame-for-tests}
    healthcheck: {test: pg_isready -h 127.0.0.1, interval: 1s, retries: 90}
    volumes: ["rows:/var/lib/postgresql/data"]
volumes: {git: {}, rows: {}}
configs:
  app:
    content: |
      RUN_USER = nobody
      [security]
      INSTALL_LOCK = true
      [server]
      DISABLE_SSH = true
      OFFLINE_MODE = true
      [database]
      DB_TYPE = postgres
      HOST = db:5432
      NAME = gitea
      USER = gitea
      PASSWD = sesame-for-tests
"#;

pub fn gitea_is_taken_over_with_its_data_then_upgraded_and_rolled_back_with_no_failed_request() {
    let fleet = Fleet::boot_on(Engine::Docker, ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    host.postgres_image("postgres:16");
    host.gitea_image("1.25.4");
    host.gitea_image("1.25.5");
    compose_up(host, "/srv/forge", FORGE);
    let site = host.endpoint("any").within(Duration::from_secs(90));
    let version = || site.try_get("/api/v1/version").map(|reply| reply.text()).unwrap_or_default();
    until("Gitea answers", || {
        let log = || host.sh("docker logs forge-gitea-1").printed();
        assert!(host.inspect("forge-gitea-1", ".RestartCount") == "0", "{}", log());
        version().contains("1.25.4")
    });
    host.run(
        "docker exec forge-gitea-1 gitea admin user create --admin --username ann \
           --password ann-for-tests --email ann@forge.test --must-change-password=false",
    );
    let create = "curl -fsS -u ann:ann-for-tests -d name=notes -d auto_init=true -d readme=Default";
    fleet.sh(&format!("{create} http://h1/api/v1/user/repos")).ok();

    let mut forge = fleet.project("forge");
    fs::remove_file(forge.path("deploy.yml")).unwrap();
    forge.write("compose.yaml", FORGE);
    forge.run("deploy --hosts root@h1 --take-over").ok().says("taken over");

    // The answer needs the repository's row and its files.
    let reader = |site: Endpoint| -> Client {
        Box::new(move || {
            let reply = site.try_get("/ann/notes/raw/branch/main/README.md")?;
            match reply.status {
                200 if reply.text().contains("# notes") => Ok("notes".to_owned()),
                status => Err(io::Error::other(format!("{status} {}", reply.text()))),
            }
        })
    };
    let load = Load::of(vec![reader(site.clone())]);
    let database = host.inspect("forge.db", ".State.StartedAt");
    forge.env("GITEA", "1.25.5").run("deploy --hosts root@h1").ok();
    assert!(version().contains("1.25.5"));
    forge.run("rollback --hosts root@h1").ok();
    assert!(version().contains("1.25.4"));
    assert!(load.finish().none_failed().answers["notes"] > 0);
    assert_eq!(host.inspect("forge.db", ".State.StartedAt"), database);
}
