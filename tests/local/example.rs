//! Tests the README's first command.

use std::collections::BTreeSet;

use cutover_testkit::Local;

use crate::ARTIFACTS;

#[test]
fn hello_runs_three_replicas_and_says_what_to_do_next() {
    let local = Local::new(ARTIFACTS);
    let project = local.project("hello");
    let example = include_str!("../../examples/hello/deploy.yml");
    let file = example.replace("\nproxy:\n", &format!("\nproxy:\n  listen: {}\n", local.listen()));
    assert_ne!(file, example, "the copy must stay off port 8080");
    project.write("hello/deploy.yml", &file);

    project
        .run("deploy -f hello/deploy.yml")
        .ok()
        .says("health gate passed (3 target(s))")
        .says("on 1 host(s)")
        .says(&format!("http://{}", local.listen()))
        .says("host reset");

    let endpoint = local.endpoint("hello").named(&local.listen().to_string());
    let replies: Vec<_> = (0..12).map(|_| endpoint.get("/")).collect();
    assert!(replies.iter().all(|reply| reply.status == 200), "{replies:?}");
    let pages: BTreeSet<_> = replies.iter().map(|reply| reply.text()).collect();
    assert!(pages.len() >= 3, "each replica names itself: {pages:?}");

    project.run("status -f hello/deploy.yml").ok().says("live=3/3");
    project.run("host reset --yes -f hello/deploy.yml").ok();
    assert!(endpoint.connect().is_err());
}
