//! Tests that a member's names reach it from the networks that it is on, and from nowhere else.

use cutover_testkit::{Engine, Fleet, Host, Outcome, Project, until, until_eq};

use crate::ARTIFACTS;
use crate::accessories::accessory;

const WORKER: &str = "shop.worker.web.v1";

/// A service with no public name.
fn api(fleet: &Fleet) -> Project {
    let mut api = fleet.project("api");
    api.unset("proxy").set("proxy.port", 8000).var("PORT", 8000).var("VERSION", "v1");
    api
}

fn worker(fleet: &Fleet) -> Project {
    let mut worker = fleet.project("worker");
    worker.unset("proxy");
    worker
}

/// Asks for the version at `address`, from inside a container.
fn fetch(host: &Host, container: &str, address: &str, host_header: &str) -> Outcome {
    let wget = format!("wget -qO- --header 'Host: {host_header}' http://{address}/env/VERSION");
    host.sh(&format!("docker exec {container} busybox {wget}"))
}

pub fn a_worker_sees_no_failure_while_the_api_is_replaced() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let mut api = api(&fleet);
    api.set("replicas", 2).var("UNREADY_MS", 200);
    let shop = worker(&fleet).var("CALL", "shop.api:8000").group("shop", &["worker", "api"]);
    shop.run("group install --rev v1").ok();
    let log = || host.sh(&format!("docker logs {WORKER}")).ok().never_says("failed").stdout;
    let all_reach = |version: &str| {
        for style in ["kept", "new", "slow"] {
            let last = || log().lines().rfind(|line| line.starts_with(style)).map(str::to_owned);
            until_eq(last, Some(format!("{style} call reached {version}")));
        }
    };
    all_reach("v1");

    for version in ["v2", "v3", "v4"] {
        api.deploy(version).ok();
        all_reach(version);
    }
    api.run("rollback").ok();
    all_reach("v3");
    for command in ["scale --replicas 1", "restart", "restart --replica 1"] {
        api.run(command).ok();
    }
    api.use_another_build().deploy("v5").ok();
    all_reach("v5");
    until_eq(|| host.replicas("api"), ["shop.api.web.v5.1", "shop.api.web.v5.2"]);
    api.deploy("v6").ok();
    all_reach("v6");
    assert_eq!(log().matches("started").count(), 1, "the same worker saw it all");
}

pub fn no_other_group_and_no_outsider_reaches_a_member() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    api(&fleet);
    accessory(&fleet, "db").var("VERSION", "db");
    fleet.project("web").var("VERSION", "public");
    let shop = worker(&fleet).group("shop", &["db", "api", "web", "worker"]);
    shop.run("group install --rev v1 --start-accessories").ok();
    let mut blog = fleet.project("blog");
    blog.var("VERSION", "blog");
    blog.write("group.yml", "{version: 2, group: blog, services: [{name: a, file: deploy.yml}]}");
    blog.run("group install --rev v1").ok();

    let names = ["shop.api", "shop.api:8000", "SHOP.API.", "shop.api.web", "shop.db", "shop.web"];
    for name in names.iter().chain(&["web.test", "blog.test"]) {
        assert_eq!(fetch(host, WORKER, "shop.api:8000", name).ok().stdout, "v1", "as {name}");
    }
    assert_eq!(fetch(host, WORKER, "shop.db", "shop.db").ok().stdout, "db");
    assert_eq!(fetch(host, WORKER, "shop.web", "shop.web").ok().stdout, "public");

    assert_eq!(host.endpoint("web").version(), "public");
    assert!(host.endpoint("api").port(8000).connect().is_err());
    let neighbour = "blog.blog.web.v1";
    assert_eq!(fetch(host, neighbour, "blog.blog", "shop.api").ok().stdout, "blog");
    // With pasta, the host's address is that of the containers' own network.
    let refusal = if host.engine == Engine::RootlessPodman { "refused" } else { "404" };
    for name in names {
        assert_eq!(host.endpoint("web").named(name).get("/").status, 404, "as {name}");
        assert_eq!(host.loopback(80).named(name).get("/").status, 404, "as {name}");
        fetch(host, neighbour, &host.address.to_string(), name).exits(1).says(refusal);
    }
    for address in ["shop.api:8000", "shop.db"] {
        fetch(host, neighbour, address, address).exits(1).says("bad address");
    }

    // Knowing the address does not help. The engine drops such packets, so only a time-out shows it.
    let lookup = host.run(&format!("docker exec {WORKER} busybox nslookup -type=a shop.api"));
    let address = format!("{}:8000", lookup.split_whitespace().last().unwrap());
    assert_eq!(fetch(host, WORKER, &address, "shop.api").ok().stdout, "v1");
    let wget = format!("busybox wget -qO- http://{address}/env/VERSION");
    let tried =
        host.sh(&format!("docker exec {neighbour} sh -c 'busybox timeout 2 {wget}; echo $?'"));
    assert!(matches!(tried.stdout.trim(), "1" | "143"), "{tried}");
}

pub fn a_declared_name_is_never_asked_of_outside_dns() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let outside = fleet.start_nameserver();
    let (mut api, mut store, mut worker) =
        (api(&fleet), accessory(&fleet, "store"), worker(&fleet));
    store.var("VERSION", "store");
    worker.group("shop", &["store", "api", "worker"]);
    let get = |address: &str| {
        let outcome = fetch(host, WORKER, address, address);
        let asked = outside.asked();
        let is_declared = |name: &String| name.starts_with("shop.store") || name == "shop.api";
        assert!(!asked.iter().any(is_declared), "the outside was asked for {asked:?}\n{outcome}");
        outcome
    };
    let outside_answers = |name: &str| {
        let lookup = host.sh(&format!("docker exec {WORKER} busybox nslookup -type=a {name}"));
        lookup.stdout.contains("10.77.0.1\n") && outside.asked().iter().any(|it| it == name)
    };
    let both_are_away = || {
        get("shop.store").exits(1).says("refused");
        get("SHOP.Store.").exits(1).says("refused");
        let reply = get("shop.api:8000").exits(1);
        assert!(reply.stderr.contains("503") || reply.stderr.contains("refused"), "{reply}");
    };

    worker.deploy("v1").ok();
    both_are_away();
    assert!(outside_answers("payments.test") && outside_answers("shop.undeclared"));

    store.run("start").ok();
    api.run("deploy --rev v1").ok();
    assert_eq!(get("shop.store").ok().stdout, "store");
    assert_eq!(get("shop.api:8000").ok().stdout, "v1");
    for member in [&store, &api] {
        member.run("stop").ok();
    }
    both_are_away();
    for member in [&store, &api] {
        member.run("start").ok();
    }

    // With the agent frozen, the killed accessory stays dead for as long as the test looks.
    let agent = host.run("docker ps -q -f label=cutover.kind=agent");
    host.run(&format!("docker pause {agent}; docker kill shop.store"));
    get("shop.store").exits(1);
    let remove_gateway = "docker rm -f $(docker ps -q -f label=cutover.kind=gateway)";
    host.run(remove_gateway);
    host.sh(&format!("docker exec {WORKER} busybox timeout 1 busybox nslookup shop.store"))
        .never_says("10.77.0.1\n");
    host.run(&format!("docker unpause {agent}"));
    until_eq(|| get("shop.store").stdout, "store");
    until_eq(|| get("shop.api:8000").stdout, "v1");

    // The next gateway starts while the host names itself, and nothing listens there.
    let replace_resolv_conf = |text: &str| {
        host.run(&format!(
            "printf '{text}\\n' >/etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf"
        ))
    };
    replace_resolv_conf(&format!("nameserver {}", host.address));
    host.run(remove_gateway);
    until_eq(|| get("shop.api:8000").stdout, "v1");
    // pasta keeps the server that the host had at its own start.
    assert!(host.engine == Engine::RootlessPodman || !outside_answers("early.test"));

    let deployed = api.set("container", "{dns: [127.0.0.1, 10.77.0.1]}").run("deploy --rev v2");
    if matches!(host.engine, Engine::Podman | Engine::RootlessPodman) {
        deployed.says("Podman does not take `container.dns`");
    } else {
        deployed.ok();
        assert_eq!(resolve(host, "shop.api.web.v2", "own.test"), "10.77.0.1");
        assert_eq!(fetch(host, "shop.api.web.v2", "api:8000", "any").ok().stdout, "v1");
        api.run("run -- busybox nslookup -type=a job.test").says("10.77.0.1");
    }

    replace_resolv_conf("nameserver 10.77.0.1\\nsearch corp.test\\noptions ndots:1");
    until("the gateway asks the host's new server", || outside_answers("later.test"));
    worker.run("run -- busybox wget -qO- api:8000/env/VERSION").ok().says("v1");
    let asked = outside.asked();
    assert!(!asked.iter().any(|name| name == "api" || name == "api.corp.test"), "{asked:?}");
    assert!(outside_answers("api.corp.test"));
    assert_eq!(host.sh("docker ps -aq -f label=cutover.kind=gateway").ok().lines().len(), 1);

    for member in [&store, &api] {
        member.run("delete --yes").ok();
    }
    both_are_away();
}

/// Answers `GET /env/VERSION` on a port that its file does not name, and echoes UDP on port 5353.
fn undeclared(fleet: &Fleet, name: &str) -> Project {
    let mut project = fleet.project(name);
    project.unset("proxy").var("PORT", 9000).var("UDP_PORT", 5353).var("VERSION", "v1");
    project.set("healthcheck", "{command: [test, -e, /app]}");
    project
}

fn inside(host: &Host, container: &str, command: &str) -> Outcome {
    host.sh(&format!("docker exec {container} sh -c '{command}'"))
}

fn resolve(host: &Host, container: &str, name: &str) -> String {
    let lookup = inside(host, container, &format!("busybox ping -c 1 -W 1 {name}")).stdout;
    lookup.split(['(', ')']).nth(1).unwrap_or_else(|| panic!("{name}: {lookup}")).to_owned()
}

pub fn any_port_of_a_name_is_balanced_held_and_drained_on_this_host_and_another() {
    let fleet = Fleet::boot(ARTIFACTS, 2);
    let [h1, h2] = &fleet.hosts[..] else { unreachable!() };
    let mut queue = undeclared(&fleet, "queue");
    queue.set("hosts", "[root@h1]").set("replicas", 2).set("aliases", "[mq.shop.svc]");
    queue.set("expose", "['80:9000', '53:5353/udp']");
    queue.set("proxy", "{tcp: ['0.0.0.0:5672:9000'], drain_timeout: 5s}");
    queue.set("healthcheck", "{tcp: 9000}");
    let mut caller = undeclared(&fleet, "worker");
    caller.var("CALL", "queue:9000").var("CALL_STYLES", "new");
    let shop = caller.group("shop", &["queue", "worker queue"]);
    shop.run("group install --rev v1").ok();

    let stable = resolve(h1, WORKER, "queue");
    for host in [h1, h2] {
        for address in ["queue:9000", "shop.queue:9000", "mq.shop.svc:9000", "mq.shop.svc"] {
            assert_eq!(fetch(host, WORKER, address, "any").ok().stdout, "v1", "{address}");
        }
        fetch(host, WORKER, "queue:9001", "any").exits(1).says("refused");
    }
    let first = "shop.queue.web.v1.1";
    assert_eq!(fetch(h1, first, "queue:9000", "any").ok().stdout, "v1");
    assert_eq!(fetch(h1, first, "worker:9000", "any").ok().stdout, "v1");
    let hostnames = "for n in 1 2 3 4 5 6 7 8; do busybox wget -qO- queue/env/HOSTNAME; echo; done";
    let hostnames = inside(h1, WORKER, hostnames).ok();
    assert_eq!(std::collections::BTreeSet::from_iter(hostnames.lines()).len(), 2);
    let datagrams =
        |address: &str| inside(h1, WORKER, &format!("UDP_CALL={address} /app")).ok().stdout;
    assert_eq!([datagrams("queue:5353"), datagrams("mq.shop.svc:53")], ["v1\n"; 2]);
    assert_eq!(h1.endpoint("any").port(5672).version(), "v1");
    caller.run("run -- busybox wget -qO- queue:9000/env/VERSION").ok().says("v1");

    let mut rival = undeclared(&fleet, "rival");
    rival.set("hosts", "[root@h1]").set("proxy", "{tcp: ['5672:9000']}");
    rival.deploy("v1").exits(1).says("shop.queue.web has 0.0.0.0:5672");

    // The second deploy stops the old replicas first, so that the callers must be held.
    for (version, rollout) in [("v2", "{}"), ("v3", "{max_surge: 0, max_unavailable: 2}")] {
        queue.set("rollout", rollout).deploy(version).ok();
        for host in [h1, h2] {
            let log = || host.sh(&format!("docker logs {WORKER}")).ok().never_says("failed").stdout;
            until("the caller has moved on", || log().ends_with(&format!("reached {version}\n")));
        }
    }
    assert_eq!(fetch(h1, WORKER, &format!("{stable}:9000"), "any").ok().stdout, "v3");
    assert_eq!(datagrams(&format!("{stable}:53")), "v3\n");
    queue.run("stop").ok();
    fetch(h1, WORKER, "queue:9000", "any").exits(1).says("refused");
}

pub fn members_that_share_no_network_reach_each_other_neither_by_name_nor_by_address() {
    let fleet = Fleet::boot(ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    let outside = fleet.start_nameserver();
    let (mut db, mut cache) = (accessory(&fleet, "db"), undeclared(&fleet, "cache"));
    db.var("VERSION", "db").set("networks", "[back]").set("aliases", "[pg]");
    cache.set("networks", "[back]");
    let mut api = api(&fleet);
    api.set("networks", "[back, front]").var("UDP_PORT", 5353);
    for member in [&mut db, &mut cache, &mut api] {
        member.set("internal_networks", "[back]");
    }
    let mut front = undeclared(&fleet, "worker");
    let shop = front.set("networks", "[front]").group("shop", &["db", "cache", "api", "worker"]);
    shop.run("group install --rev v1 --start-accessories").ok();

    let both = "shop.api.web.v1";
    for (from, to, version) in [
        (both, "pg", "db"),
        (both, "cache:9000", "v1"),
        (both, "worker:9000", "v1"),
        (WORKER, "api:8000", "v1"),
        ("shop.db", "api:8000", "v1"),
    ] {
        assert_eq!(fetch(host, from, to, "any").ok().stdout, version, "{from} to {to}");
    }
    inside(host, WORKER, "UDP_CALL=api:5353 /app").ok().says("v1");
    api.run("run -- busybox wget -qO- worker:9000/env/VERSION").ok().says("v1");

    for name in ["db", "pg", "shop.db", "cache"] {
        fetch(host, WORKER, name, "any").exits(1).says("bad address");
        assert!(!outside.asked().iter().any(|asked| asked == name), "{name}");
    }
    for (name, port) in [("db", 80), ("cache", 9000)] {
        let address = format!("{}:{port}", resolve(host, both, name));
        fetch(host, both, &address, "any").ok();
        let wget = format!("busybox timeout 2 busybox wget -qO- {address}/env/VERSION; echo $?");
        let tried = inside(host, WORKER, &wget);
        assert!(matches!(tried.stdout.trim(), "1" | "143"), "{tried}");
    }

    // The second query goes straight to the outside server, so it shows whether packets get out.
    for (container, has_way_out) in [(both, true), ("shop.db", false)] {
        for (kind, program, server) in
            [("forwarded", "ping -c 1", ""), ("direct", "nslookup -type=a", "10.77.0.1")]
        {
            let name = format!("{kind}.{container}.test");
            let lookup = format!("busybox timeout 2 busybox {program} {name} {server}; true");
            inside(host, container, &lookup).ok();
            assert_eq!(outside.asked().contains(&name), has_way_out, "{name}");
        }
    }

    let gateways = || host.run("docker ps -aq -f label=cutover.kind=gateway").lines().count();
    assert_eq!(gateways(), 2);
    front.run("delete --yes").ok();
    api.set("networks", "[back]").deploy("v2").ok();
    until_eq(gateways, 1);
    assert_eq!(fetch(host, "shop.db", "api:8000", "any").ok().stdout, "v2");

    for member in [&mut db, &mut cache, &mut api] {
        member.unset("internal_networks");
    }
    api.deploy("v3").says("cannot stop being internal");
    assert_eq!(fetch(host, "shop.db", "api:8000", "any").ok().stdout, "v2");
}
