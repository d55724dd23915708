//! Tests that each problem with a host gets its own message, with the host and a hint.

use std::collections::BTreeSet;

use cutover_testkit::{Fleet, Project, until};

use crate::ARTIFACTS;

pub fn each_fault_of_a_host_has_its_own_code_message_and_hint() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let project = fleet.project("hello");
    let mut hints = BTreeSet::new();
    let mut fails_with = |project: &mut Project, code: &str| {
        let error = project.var("VERSION", "v1").run("deploy --json").error(1, code);
        let hint = error["hint"].as_str().unwrap_or_else(|| panic!("no hint in {error}"));
        assert!(hints.insert(hint.to_owned()), "{code} repeats another's hint: {hint}");
        project.run("deploy").exits(1).says("@h1").says(hint);
    };

    host.run("mv /etc/ssh/fleet_authorized_keys /etc/ssh/aside");
    fails_with(&mut project.clone(), "ssh_auth");
    host.run("mv /etc/ssh/aside /etc/ssh/fleet_authorized_keys");

    fails_with(project.clone().set("ssh.port", 2222), "ssh_unreachable");
    fails_with(
        project.clone().set("ssh.options", "[-o, UserKnownHostsFile=/dev/null]"),
        "ssh_host_key",
    );
    fails_with(project.clone().set("hosts", "[guest@h1]"), "engine_denied");

    host.run("mount -t tmpfs -o size=256k tmpfs /root");
    fails_with(&mut project.clone(), "disk_full");
    host.run("umount -l /root");

    host.stop_engine();
    fails_with(&mut project.clone(), "no_engine");
    host.start_engine();

    host.run("docker run -d --name squatter --network host -e VERSION=squatter app:1");
    until("port 80 is taken", || host.endpoint("hello").try_get("/").is_ok());
    fails_with(&mut project.clone(), "port_taken");
    assert_eq!(host.endpoint("hello").version(), "squatter");

    host.run("docker rm -f squatter");
    project.clone().deploy("v1").ok();
    assert_eq!(host.endpoint("hello").version(), "v1");
}
