//! Naming what changed in a file.

use cutover_spec::ReplicaSpec;

use crate::folder::{Folder, PROCESS};

#[track_caller]
fn assert_differences(a: &ReplicaSpec, b: &ReplicaSpec, keys: &[&str]) {
    assert_eq!(a.differences(b), keys);
    assert_eq!(b.differences(a), keys);
    assert!(a.differences(a).is_empty());
}

#[test]
fn each_change_is_named_by_its_key() {
    let plain = Folder::container("").service().template;
    for (more, keys) in [
        ("replicas: 2", &[][..]),
        ("volumes: [a:/a]", &["volumes"]),
        ("ports: ['80']", &["ports"]),
        ("resources: {cpus: 1}", &["resources"]),
        ("stop: {timeout: 1}", &["stop"]),
        ("proxy: {host: a}", &["healthcheck", "proxy"]),
        ("rollout: {min_ready: 1}", &["rollout.min_ready"]),
        ("singleton: true", &["singleton"]),
        ("schedule: '@daily'", &["schedule"]),
    ] {
        assert_differences(&plain, &Folder::container(more).service().template, keys);
    }
    let process = Folder::new(PROCESS).service().template;
    assert_differences(&plain, &process, &["runtime", "image", "command"]);
}

#[test]
fn variables_are_named_one_by_one() {
    let template = |vars, file| {
        let folder = Folder::container(&format!("env: {{file: e, vars: {{{vars}}}}}"));
        folder.with("e", file).service().template
    };
    let a = template("SAME: a, MODE: a, GONE: a", "KEY=a\nTOKEN=a");
    let b = template("SAME: a, MODE: b", "KEY=a\nTOKEN=b");
    assert_differences(&a, &b, &["env.vars.GONE", "env.vars.MODE", "env.secrets.TOKEN"]);
}
