//! Tests relative mounts: the project's files arrive and go back, and the app's own stay.

use cutover_testkit::{Fleet, Project};

use crate::ARTIFACTS;

fn inside(app: &Project, script: &str) -> String {
    app.run(&format!("exec -- sh -c '{script}'")).ok().stdout
}

fn edit(app: &Project, text: &str) {
    app.sh(&format!("for file in conf/a src/lib/a one.conf; do echo {text} >$file; done")).ok();
}

fn assert_has(app: &Project, text: &str) {
    let seen = inside(app, "busybox cat /conf/a /src/lib/a /one.conf /src/upload /data/rows");
    assert_eq!(seen, format!("{text}\n{text}\n{text}\nupload\nrows\n"));
}

pub fn edits_roll_and_go_back_and_what_the_app_wrote_stays() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let mut app = fleet.project("site");
    app.sh("mkdir -p conf src/lib data && echo /data >.gitignore && echo local >data/rows
            echo TOKEN=hidden >src/.env && echo seed >src/seed && echo gone >src/gone
            head -c 3M /dev/urandom >conf/blob && printf '#!/bin/sh\\necho ran\\n' >src/run && chmod 700 src/run")
        .ok();
    edit(&app, "one");
    app.var("PORT", 8080).set("proxy.port", 8080).set("run_as", 1500).set("env.file", "src/.env");
    let mounts =
        "'./conf:/conf:ro', {scratch: work, path: /conf/work}, './src:/src', './data:/data'";
    app.set("volumes", format!("[{mounts}, './one.conf:/one.conf']")).deploy("v1").ok();
    let script = "/src/run; busybox stat -c %a /src/run; busybox ls -A /data /src; busybox md5sum </conf/blob";
    let sum = app.sh("md5sum <conf/blob").ok().stdout;
    assert_eq!(
        inside(&app, script),
        format!("ran\n700\n/data:\n\n/src:\ngone\nlib\nrun\nseed\n{sum}")
    );
    inside(&app, "echo upload >/src/upload; echo rows >/data/rows; echo app >/src/seed");
    app.deploy("v1").ok().says("(no change)");

    edit(&app, "two");
    app.sh("rm src/gone").ok();
    app.deploy("v1").ok().says(" KiB sent").never_says(" MiB sent");
    assert_has(&app, "two");
    assert_eq!(
        inside(&app, "busybox ls /src; busybox cat /src/seed"),
        "lib\nrun\nseed\nupload\napp\n"
    );
    app.run("status --check").ok().never_says("volumes");

    edit(&app, "broken");
    app.clone().set("command", "[sh, -c, 'exit 1']").deploy("v3").exits(1);
    assert_has(&app, "two");
    app.run("rollback").ok();
    assert_has(&app, "one");

    app.sh("echo edited >src/seed").ok();
    app.deploy("v4").says("that the app has written").says("/seed").exits(2);
    assert_has(&app, "one");
    app.sh("echo seed >src/seed").ok();

    // Only a volume that the app has written to holds data that could be left behind.
    app.set("volumes", "['./one.conf:/one.conf']").deploy("v5").exits(2).says("has data at /src");
    app.set("volumes", format!("[{mounts}, './one.conf:/one.conf:ro']")).deploy("v6").ok();
    assert_has(&app, "broken");

    // A copy of the app's file passes through the project, and the app's outlasts it.
    app.sh("echo upload >src/upload").ok();
    app.deploy("v7").ok();
    app.sh("echo local >src/upload").ok();
    app.deploy("v8").exits(2).says("/upload");
    app.run("rollback").ok();
    assert_has(&app, "broken");

    let mut db = fleet.project("db");
    db.sh("mkdir init && echo first >init/schema").ok();
    db.unset("proxy")
        .set("kind", "accessory")
        .set("healthcheck.tcp", 80)
        .set("volumes", "['./init:/init']");
    db.run("start").ok();
    db.sh("echo second >init/schema").ok();
    db.run("start").ok().says("volumes");
    assert_eq!(inside(&db, "busybox cat /init/schema"), "first\n");
    db.run("restart").ok();
    assert_eq!(inside(&db, "busybox cat /init/schema"), "second\n");

    // The same holds where the copy is the first file of its folder, and git tracks it.
    let mut wiki = fleet.project("wiki");
    wiki.set("volumes", "['./pages:/pages']").deploy("v1").ok();
    inside(&wiki, "echo page >/pages/a");
    for (text, revision, exit) in [("page", "v2", 0), ("local", "v3", 2)] {
        wiki.sh(&format!("mkdir -p pages && echo {text} >pages/a")).ok();
        wiki.commit();
        wiki.deploy(revision).exits(exit);
    }
    assert_eq!(inside(&wiki, "busybox cat /pages/a"), "page\n");

    wiki.run("delete --volumes --yes").ok();
    app.run("delete --volumes --yes").ok();
    db.run("delete --volumes --yes").ok();
    let (host, state) = (&fleet.hosts[0], fleet.hosts[0].state());
    let left = format!("docker volume ls -q; find {state} -path '*/files/*' -o -path '*/placed/*'");
    assert_eq!(host.run(&left), "");
}
