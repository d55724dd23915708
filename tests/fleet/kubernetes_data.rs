//! Tests that on Kubernetes no command loses data or starts without it, unless it is told to.

use cutover_testkit::{Cluster, Engine, Fleet, Project, Value, until};

use crate::ARTIFACTS;
use crate::groups::on_a_cluster_no_member_starts_beside_its_lone_self_or_without_its_claim;
use crate::kubernetes::names;

/// The test app with `VOLUME /data`. Its commands are looked for in `path`.
fn publish_with_volume(fleet: &Fleet, name: &str, path: &str) -> String {
    let tag = format!("{}/{name}", Fleet::REGISTRY);
    fleet.hosts[0].run(&format!(
        r#"mkdir -p /tmp/tree/data && touch /tmp/tree/data/of-image
           tar -C /tmp/tree -c . | docker import -c 'VOLUME /data' -c 'ENV PATH={path}' \
           -c 'ENTRYPOINT ["/bin/tini-static", "--"]' -c 'CMD ["/app"]' - {tag}
           docker push {tag}"#
    ));
    tag
}

fn worker(cluster: &Cluster, service: &str, image: &str) -> Project {
    let mut project = cluster.project(service, image);
    project.unset("proxy");
    project
}

pub fn volumes_claims_and_paths_of_nodes_keep_their_data_or_are_refused() {
    let fleet = Fleet::boot_preloaded_on(Engine::Docker20, ARTIFACTS, 1);
    let cluster = fleet.start_kubernetes();
    let plain = fleet.publish("app:1", "v1");
    let with_volume = publish_with_volume(&fleet, "store:1", "/bin");
    an_images_volume_is_declared(&fleet, &cluster, &plain, &with_volume);
    an_accessory_keeps_what_is_only_in_its_pod(&fleet, &cluster, &with_volume);
    a_stopped_accessory_with_an_uncovered_volume_can_start(&cluster, &with_volume);
    a_claim_is_writable_its_own_and_never_replaced(&fleet, &cluster, &plain);
    a_path_of_the_nodes_is_not_invented(&fleet, &cluster, &plain);
    on_a_cluster_no_member_starts_beside_its_lone_self_or_without_its_claim(
        &cluster,
        &fleet.hosts[0],
        &plain,
    );
}

fn an_images_volume_is_declared(fleet: &Fleet, cluster: &Cluster, plain: &str, image: &str) {
    let is_refused = |project: &Project| {
        let error = project.run("deploy --json").error(2, "usage").to_string();
        assert!(error.contains("data:/data") && error.contains("scratch"), "{error}");
    };
    is_refused(&worker(cluster, "a", image));
    // Only its registry can tell of an image that has no `cat`.
    is_refused(&worker(cluster, "a", &publish_with_volume(fleet, "bare:1", "/none")));
    is_refused(worker(cluster, "a", image).unset("healthcheck").set("schedule", "'@yearly'"));
    is_refused(
        worker(cluster, "a", plain).set("sidecars", format!("[{{name: s, image: '{image}'}}]")),
    );
    assert_eq!(cluster.get("deploy,cronjob"), [] as [Value; 0]);
    let mut app = worker(cluster, "a", image);
    app.set("init", format!("[{{name: i, image: '{image}', command: [test, a]}}]"));
    app.set("volumes", "[{scratch: d, path: /data}]").deploy("v1").ok().never_says("VOLUME");
    app.deploy("v1").ok().says("(no change)");
    app.run("exec -- test -e /data/of-image").ok();
}

fn an_accessory_keeps_what_is_only_in_its_pod(fleet: &Fleet, cluster: &Cluster, image: &str) {
    let mut db = worker(cluster, "db", image);
    db.set("kind", "accessory").run("start").exits(2).says("declares the volume /data");
    // Rendered manifests leave it as an earlier cutover did.
    cluster.apply(&db.run("render").ok().stdout);
    until("it runs", || db.run("exec -- touch /data/row").code == Some(0));
    cluster.add_volume("db", &fleet.hosts[0]);
    db.set("volumes", "['rows:/data']");
    for command in ["restart", "delete --yes"] {
        db.run(&format!("{command} --json")).error(1, "volume_mismatch");
    }
    db.run("exec -- test -e /data/row").ok();
    db.run("restart --allow-empty").ok();

    // Only a restart replaces its pod, even after an edit.
    cluster.ctl("set env statefulset/db BY=hand").ok();
    cluster.ctl("rollout status statefulset/db").ok();
    db.run("start").ok().says("differs from its file");
    db.run("exec -- sh -c 'test $BY = hand'").ok();
}

fn a_stopped_accessory_with_an_uncovered_volume_can_start(cluster: &Cluster, image: &str) {
    let mut cache = worker(cluster, "cache", image);
    cache.set("kind", "accessory").set("volumes", "[{scratch: d, path: /data}]").run("start").ok();
    for way_out in ["restart", "start --allow-empty"] {
        cache.run("stop").ok();
        // What an earlier cutover has stored does not cover the image's volume.
        for mut secret in cluster.get("secrets") {
            let name = secret["metadata"]["name"].as_str().unwrap().to_owned();
            if name.starts_with("cache.rev-") {
                let stored = secret["data"][".release"].as_str().unwrap();
                let edit = r#"base64 -d | sed 's|"/data"|"/other"|g' | base64 -w0"#;
                let edited = cache.sh(&format!("echo {stored} | {edit}")).ok().stdout;
                secret["data"][".release"] = edited.trim().into();
                secret["metadata"].as_object_mut().unwrap().remove("resourceVersion");
                let path = cache.write("secret.json", &secret.to_string());
                cluster.ctl(&format!("delete secret {name}")).ok();
                cluster.ctl(&format!("create -f {}", path.display())).ok();
            }
        }
        let error = cache.run("start --json").error(2, "usage").to_string();
        assert!(error.contains("`cutover restart`") && error.contains("--allow-empty"), "{error}");
        cache.run(way_out).ok();
        cache.run("exec -- test -e /data/of-image").ok();
    }
}

fn a_claim_is_writable_its_own_and_never_replaced(fleet: &Fleet, cluster: &Cluster, image: &str) {
    let host = &fleet.hosts[0];
    let mut notes = worker(cluster, "notes", image);
    notes.set("singleton", true).set("run_as", 1234).set("volumes", "['data:/data']");
    notes.var("PORT", 8080).set("healthcheck.port", 8080);
    notes.deploy("v1").exits(1).says("no default storage class");
    cluster.add_volume("first", host);
    notes.clone().set("kubernetes.storage_class", "fats").deploy("v1").exits(1).says("`fats`");
    notes.deploy("v1").ok();
    notes.run("exec -- touch /data/note").ok();

    let mut other = worker(cluster, "other", image);
    other.set("singleton", true).set("volumes", "['data:/data']");
    let error = other.run("deploy --json").error(1, "volume_mismatch").to_string();
    assert!(error.contains("external: true"), "{error}");
    other.set("volumes", "[{name: default.data, path: /data, external: true}]").deploy("v1").ok();
    other.run("exec -- test -e /data/note").ok();
    other.run("stop").ok();

    cluster.add_volume("second", host);
    notes.clone().set("volumes", "['renamed:/data']").deploy("v2").exits(2).says("`--allow-empty`");
    notes.set("volumes", "['data:/data']").run("stop").ok();
    cluster.ctl("delete pvc default.data").ok();
    for command in ["start", "restart", "deploy --rev v2"] {
        notes.run(&format!("{command} --json")).error(1, "volume_mismatch");
    }
    assert_eq!(names(&cluster.get("pvc")), ["default.rows"]);
    notes.run("start --allow-empty").ok();
    notes.run("delete --yes --volumes --json").error(1, "volume_mismatch");
    assert_eq!(names(&cluster.get("pvc")), ["default.data", "default.rows"]);
}

fn a_path_of_the_nodes_is_not_invented(fleet: &Fleet, cluster: &Cluster, image: &str) {
    let mut app = worker(cluster, "reader", image);
    app.set("volumes", "['/srv/app.conf:/app.conf:ro']");
    app.run("deploy --json").error(1, "volume_mismatch");
    fleet.hosts[0].run("test ! -e /srv/app.conf && echo level=1 >/srv/app.conf");
    app.deploy("v1").ok();
    app.run("exec -- cat /app.conf").ok().says("level=1");
    app.run("plan --rev v1").ok().says("would change nothing");
}
