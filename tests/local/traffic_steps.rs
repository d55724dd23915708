//! `rollout.traffic` moves requests by weight, whatever the replica count.

use cutover_testkit::{Load, Local, json, until_eq};

use crate::ARTIFACTS;

#[test]
fn each_step_is_verified_and_no_request_fails() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let load = Load::quick(&[local.endpoint("hello")]);
    project
        .set("rollout.traffic", "[20%, 50%]")
        .set("rollout.verify", "{for: 2s, min_requests: 1}");
    let data = project.var("VERSION", "v2").run("deploy --rev v2 --json").data();

    let steps = data["verification"].as_array().unwrap().iter();
    let steps: Vec<_> = steps.map(|step| json!([step["share"], step["verdict"]])).collect();
    assert_eq!(steps, [json!([20.0, "passed"]), json!([50.0, "passed"])]);
    until_eq(|| local.running("hello"), ["v2"]);
    load.finish_on("v2").none_failed();
}

#[test]
fn requests_are_split_one_by_one_and_a_cookie_keeps_a_browser_on_its_revision() {
    let local = Local::new(ARTIFACTS);
    let endpoint = local.endpoint("hello");
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    project.set("rollout.traffic", "[10%]").set("rollout.verify.for", "30m");
    let deploy = project.start_deploy("v2");
    deploy.wait_for("traffic 10% ok");

    let mut connection = endpoint.connect().unwrap();
    let replies: Vec<_> = (0..100).map(|_| connection.request("GET", "/", b"").unwrap()).collect();
    let from = |version| replies.iter().filter(move |reply| reply.header("x-version") == version);
    assert_eq!([from("v1").count(), from("v2").count()], [90, 10]);

    let cookie_of = |version| {
        let cookie = from(version).next().unwrap().header("set-cookie");
        format!("Cookie: {}", cookie.split(';').next().unwrap())
    };
    for version in ["v1", "v2"].repeat(20) {
        assert_eq!(endpoint.get_with("/", &cookie_of(version)).header("x-version"), version);
    }

    drop(deploy);
    until_eq(|| local.running("hello"), ["v1"]);
    assert_eq!(endpoint.get_with("/", &cookie_of("v2")).header("x-version"), "v1");
}
