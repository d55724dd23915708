//! Tests certificates from a real ACME server, with curl as the client.

use std::time::Duration;

use cutover_testkit::{Fleet, Host, Project, Value, until, until_eq};

use crate::ARTIFACTS;

/// What curl says of the certificates that are served, trusted or not. Empty without an answer.
fn served(fleet: &Fleet) -> String {
    let outcome = fleet.sh("curl -fsk -o /dev/null -w '%{certs}' https://hello.test/");
    if outcome.code == Some(0) { outcome.stdout } else { String::new() }
}

pub fn a_certificate_is_issued_kept_and_renewed() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let (host, _nameserver) = (&fleet.hosts[0], fleet.start_nameserver());
    fleet.alias("hello.test", host);
    let pebble = fleet.start_pebble(14000, Duration::from_secs(90 * 86_400));
    let mut project = fleet.project("hello");
    pebble.serve(&mut project);
    project.set("proxy.tls.contact", "ops@example.test");

    // The second name leads to another machine, which must cost the first nothing.
    project
        .set("proxy.host", "[hello.test, lost.test]")
        .deploy("v1")
        .exits(5)
        .says("lost.test: none yet");
    let certificate = |project: &Project, index: usize| -> Value {
        project.column("status", "certificates")[0][index].clone()
    };
    until("both orders have ended", || {
        certificate(&project, 0)["state"] == "valid"
            && certificate(&project, 1)["failure"].is_string()
    });
    project.run("status").ok().says_in_order(&[
        "certificate for hello.test: valid until",
        "certificate for lost.test: none yet",
        "must lead to this host's port 80",
    ]);
    assert_eq!(host.endpoint("lost").get("/").status, 301);
    let curl = format!("curl -fsS --cacert {}", pebble.root().display());
    for how in ["--tls-max 1.2 https", "--tlsv1.3 https", "--location http"] {
        fleet.sh(&format!("{curl} {how}://hello.test/head")).ok().says("x-forwarded-proto: https");
    }
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let used = fleet.sh(&format!("{curl} {flag} -w '%{{http_version}}' https://hello.test/"));
        assert_eq!(used.ok().stdout, version);
    }
    let first = served(&fleet);
    assert!(first.contains("Pebble"), "{first}");
    assert_eq!(
        host.run(&format!("find {}/acme -type f -printf '%m\\n' | sort -u", host.state())),
        "600"
    );

    project.set("proxy.host", "hello.test").use_another_build().deploy("v2").ok().says("upgraded");
    assert_eq!(served(&fleet), first);
    host.power_off();
    host.boot();
    until_eq(|| served(&fleet), first.clone());
    project.run("status --check").ok();
    assert_eq!(pebble.issued(), 1);

    let hasty = fleet.start_pebble(15000, Duration::from_secs(12));
    hasty.serve(&mut project);
    project.deploy("v3").ok();
    let mut seen = vec![first];
    until("the new authority's certificate is served, and then renewed", || {
        let now = served(&fleet);
        assert_ne!(now, "");
        seen.push(now);
        seen.dedup();
        seen.len() == 3
    });

    drop(hasty);
    until("a renewal fails", || certificate(&project, 0)["failure"].is_string());
    project.run("status --check").exits(1).says("next try at");
    assert_ne!(served(&fleet), "");
    project.run("events").ok().says_in_order(&["issued for hello.test", "hello.test failed"]);
}

pub fn three_hosts_get_one_certificate_though_another_than_the_orderer_is_asked() {
    let fleet = Fleet::boot(ARTIFACTS, 3);
    let ([h1, _, h3], _nameserver) =
        ([0, 1, 2].map(|at| &fleet.hosts[at]), fleet.start_nameserver());
    fleet.alias("hello.test", h3);
    // So whoever orders, it is not the host that the name leads to.
    h3.run("iptables -I OUTPUT -p tcp -m multiport --dports 14000,15000 -j REJECT");
    let pebble = fleet.start_pebble(14000, Duration::from_secs(90 * 86_400));
    let mut project = fleet.project("hello");
    pebble.serve(&mut project);
    let served_by_all = || {
        let ask = |host: &Host| {
            let curl = format!(
                "curl -fsk -o /dev/null -w '%{{certs}}' --resolve hello.test:443:{}",
                host.address
            );
            fleet.sh(&format!("{curl} https://hello.test/")).stdout
        };
        let mut all: Vec<_> = fleet.hosts.iter().map(ask).collect();
        all.dedup();
        all.pop().filter(|last| all.is_empty() && last.contains("Pebble"))
    };
    project.deploy("v1").ok();
    until("all serve one certificate", || served_by_all().is_some());
    assert_eq!(pebble.issued(), 1);
    project.run("events --limit h3").ok().never_says("issued for");
    project.run("status --check").ok();

    let first = served_by_all();
    let hasty = fleet.start_pebble(15000, Duration::from_secs(12));
    hasty.serve(&mut project);
    project.deploy("v2").ok();
    let mut seen = vec![first];
    let mut next = |what| {
        until(what, || {
            let now = served_by_all();
            now.is_some() && !seen.contains(&now) && {
                seen.push(now);
                true
            }
        });
    };
    next("all serve the new authority's");
    h1.run("iptables -I OUTPUT -p tcp --dport 15000 -j REJECT");
    next("it is renewed, by the one host that still can");
}
