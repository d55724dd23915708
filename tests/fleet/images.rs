//! Tests pull policies, and that all hosts run the same image.

use cutover_testkit::{Fleet, Host};

use crate::ARTIFACTS;

pub fn images_come_by_the_pull_policy_and_a_rollback_needs_no_registry() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let serving = || fleet.hosts[0].endpoint("hello").version();
    let registry = fleet.start_registry();
    let mut project = fleet.project("hello");
    project.set("image", fleet.publish("hello:stable", "first"));

    project.set("pull", "never").run("deploy --rev r1 --json").error(1, "image_unavailable");
    project.unset("pull").run("deploy --rev r1").ok().never_says("pull skipped");
    assert_eq!(serving(), "first");

    fleet.publish("hello:stable", "second");
    project
        .run("deploy --rev r1")
        .ok()
        .says("pull skipped (present, policy=missing)")
        .says("(no change)");
    project.set("pull", "always").run("deploy --rev r1").ok().says("rev=r1-2");
    assert_eq!(serving(), "second");

    project.unset("pull");
    for version in ["third", "fourth"] {
        let latest = fleet.publish("hello:latest", version);
        project.run(&format!("deploy --rev {version} --image {latest}")).ok();
        assert_eq!(serving(), version);
    }
    let absent = format!("deploy --image {}/hello:absent --json", Fleet::REGISTRY);
    assert!(
        project.run(&absent).error(1, "image_unavailable").to_string().contains("hello:absent")
    );

    drop(registry);
    project.set("pull", "always").run("deploy --json").error(1, "image_unavailable");
    project.run("scale --replicas 2").ok();
    for version in ["third", "second", "first"] {
        project.run("rollback").ok();
        assert_eq!(serving(), version, "its tag has moved on, but its image is kept");
    }
}

pub fn hosts_never_run_different_images_under_one_tag() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    let _registry = fleet.start_registry();
    let mut project = fleet.project("hello");

    let tag = fleet.publish("hello:stable", "first");
    h1.run(&format!("docker pull {tag}"));
    fleet.publish("hello:stable", "second");
    project.set("image", tag).run("deploy --rev r1").ok();
    assert_eq!([h1, h2].map(|host| host.endpoint("hello").version()), ["first"; 2]);

    // So it is for a sidecar, also beside an image that is the same everywhere.
    let side = fleet.publish("side:stable", "first");
    h1.run(&format!("docker pull {side}"));
    fleet.publish("side:stable", "second");
    let mut pod = project.clone();
    pod.set("sidecars", format!("[{{name: side, image: '{side}', env: {{vars: {{PORT: 81}}}}}}]"));
    pod.run("deploy --rev r1").ok();
    let image =
        |host: &Host| host.run("docker inspect -f '{{.Image}}' $(docker ps -qf name=--side)");
    assert_eq!(image(h1), image(h2));

    fleet.image("unpublished:1", "third");
    h2.run(&format!("docker rmi unpublished:1 && docker tag {} unpublished:1", Fleet::IMAGE));
    project.set("image", "unpublished:1").run("deploy --rev r2 --json").error(1, "image_mismatch");
    assert_eq!([h1, h2].map(|host| host.endpoint("hello").version()), ["first"; 2]);
}
