//! Tests that `doctor` finds a host's problems, and that `bootstrap` installs an engine.

use cutover_testkit::{Fleet, Project, until};

use crate::ARTIFACTS;

/// The findings of the first host that are not `ok`, as `LEVEL CHECK: MESSAGE`.
fn complaints(project: &Project) -> Vec<String> {
    // Its clones share its file.
    let outcome = project.clone().set("version", 2).run("doctor --json");
    let data = match outcome.code {
        Some(0) => outcome.data(),
        _ => outcome.error(1, "unfit")["data"].take(),
    };
    let findings = data["hosts"][0]["findings"].as_array().unwrap();
    let bad = findings.iter().filter(|finding| finding["level"] != "ok");
    // The disk of whoever runs the tests may be nearly full.
    bad.filter(|finding| finding["level"] != "warning" || finding["check"] != "disk")
        .map(|finding| {
            assert!(finding["mend"].is_string(), "no hint in {finding}");
            let [level, check, message] =
                ["level", "check", "message"].map(|key| finding[key].as_str().unwrap());
            format!("{level} {check}: {message}")
        })
        .collect()
}

#[track_caller]
fn finds(project: &Project, expected: &[&str]) {
    let found = complaints(project);
    let agree = found.iter().zip(expected).all(|(found, expected)| found.starts_with(expected));
    assert!(agree && found.len() == expected.len(), "{found:#?} is not {expected:#?}");
}

pub fn doctor_finds_each_fault_and_changes_nothing() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    let with = |key: &str, value: &str| project.clone().set(key, value).clone();

    finds(&project, &["warning names: hello.test does not resolve"]);
    project.run("doctor").ok().says(&format!("hint: give it an A record for {}", host.address));
    finds(&with("proxy.tls", "true"), &["error names: hello.test does not resolve, so no cert"]);
    fleet.sh("echo 10.77.0.99 hello.test >>/etc/hosts").ok();
    finds(&project, &["warning names: hello.test leads to 10.77.0.99, and not here"]);
    fleet.sh("grep -v hello.test /etc/hosts >/run/hosts; cat /run/hosts >/etc/hosts").ok();
    fleet.alias("hello.test", host);
    finds(&project, &[]);

    finds(&with("ssh.port", "2222"), &["error ssh: the host's SSH port is closed"]);
    finds(&with("hosts", "[guest@h1]"), &["error rights: guest may not use Docker"]);
    finds(&with("proxy.listen", "10.77.0.99:80"), &["error ports: the host does not have"]);
    let mut process = with("hosts", "[guest@h1]");
    process.unset("image").set("command", "[app]").unset("proxy.port");
    finds(&process, &["warning boot: without systemd", "error ports: guest may not open port 80"]);

    host.run(
        "mount -t tmpfs -o size=1m,noexec tmpfs /root
         iptables -I INPUT -p tcp --dport 80 -j REJECT --reject-with icmp-host-prohibited
         printf '#!/bin/sh\\necho Linux s390x\\n' >/usr/local/bin/uname
         printf '#!/bin/sh\\n/bin/date -d 1hour \"$@\"\\n' >/usr/local/bin/date
         chmod +x /usr/local/bin/uname /usr/local/bin/date",
    );
    finds(
        &project,
        &[
            "error architecture: the host is Linux s390x",
            "error rights: no program may run from /root/",
            "error disk: 1 MB free",
            "warning ports: port 80 cannot be reached",
            "warning clock: 3",
        ],
    );
    host.run("umount -l /root; iptables -D INPUT 1; rm /usr/local/bin/uname /usr/local/bin/date");

    host.run("docker run -d --name squatter -p 80:80 app:1; busybox httpd -p 81");
    finds(&project, &["error ports: port 80 is taken by the container squatter"]);
    finds(&with("proxy.listen", "81"), &["error ports: port 81 is taken by busybox"]);
    host.run("docker rm -f squatter; test ! -e ~/.local/share/cutover -a ! -e /var/lib/cutover");

    project.deploy("v1").ok();
    project.run("doctor").ok().says("port 80 is held by cutover").says("hello.test leads here");
    process.set("hosts", "[root@h1]");
    finds(&process, &["warning boot", "error ports: port 80 is taken by cutover's proxy for con"]);
    finds(project.set("hosts", "[deploy@h1]"), &[]);
    project.set("pull", "local").env("CUTOVER_BUILDER", "absent");
    finds(&project, &["error builder: this machine has no `absent`"]);
}

pub fn bootstrap_installs_the_engine_on_a_bare_host_and_can_be_repeated() {
    let fleet = Fleet::boot_bare(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut project = fleet.project("hello");
    project.set("hosts", "[guest@h1]");
    host.stop_engine();
    // The distribution's own package, from a repository on the host's disk.
    host.run(
        "mkdir /srv/packages; cd /srv/packages
         dpkg-repack -d-Znone docker.io
         { dpkg-deb -f *.deb; echo Filename: ./*.deb; stat -c 'Size: %s' *.deb
           echo SHA256: $(cat *.deb | sha256sum | tr -d ' -'); } >Packages
         rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/* /etc/apt/apt.conf.d/*
         echo 'deb [trusted=yes] file:/srv/packages ./' >/etc/apt/sources.list
         printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
         dpkg --remove --force-depends docker.io
         rm -f /usr/local/bin/dockerd /usr/bin/podman",
    );
    // Its start script would otherwise mount control groups, which all machines share, and raise
    // limits above this machine's own.
    host.run("echo 'none /sys/fs/cgroup cgroup noauto' >>/etc/fstab");
    host.run("echo 'ulimit() { :; }' >>/etc/default/docker");
    project.deploy("v1").exits(1).says("cutover bootstrap");
    project.run("doctor").exits(1).says("Docker is not installed");

    let commands = ["install -y --no-remove docker.io", "service docker start", "-aG docker guest"];
    project.run("bootstrap --dry-run").ok().says_in_order(&commands);
    project.run("bootstrap").exits(2).says_in_order(&commands).says("--yes");
    project.run("bootstrap --yes").exits(1).says("a password is required");
    host.run("test ! -e /usr/sbin/dockerd; echo 'guest ALL=(ALL) NOPASSWD: ALL' >>/etc/sudoers");

    project.run("bootstrap --yes").ok().says("bootstrapped 1 host(s)");
    project.run("bootstrap --yes").ok().says("[guest@h1] needs nothing");
    project.deploy("v1").ok();
    until("it serves", || host.endpoint("hello").version() == "v1");
}
