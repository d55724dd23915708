//! HTTPS with the user's own certificate, and with an authority that cannot be reached.

use std::os::unix::fs::PermissionsExt;

use cutover_testkit::{Authority, Endpoint, FreePort, Load, Local, Project, until};

use crate::ARTIFACTS;

/// An installation with a port for HTTPS, and an authority for its certificates.
pub struct Secure {
    pub local: Local,
    pub authority: Authority,
    port: FreePort,
}

impl Secure {
    pub fn new() -> Self {
        let (local, authority) = (Local::new(ARTIFACTS), Authority::generate());
        Self { local, authority, port: FreePort::reserve() }
    }

    /// With a certificate for `SERVICE.test`, until 2100.
    pub fn project(&self, service: &str) -> Project {
        let mut project = self.local.project(service);
        project.use_certificate(&self.authority.issue(&[&format!("{service}.test")], 2100));
        project.set("proxy.tls.port", self.port());
        project
    }

    pub fn endpoint(&self, service: &str) -> Endpoint {
        self.local.endpoint(service).port(self.port()).trusting(&self.authority)
    }

    fn port(&self) -> u16 {
        self.port.address().port()
    }
}

#[test]
fn each_name_gets_its_certificate_and_plain_http_is_redirected() {
    let site = Secure::new();
    site.project("a").deploy("va").ok().says("certificate for a.test: valid until 2100-01-01");
    let mut b = site.project("b");
    b.set("proxy.host", "'*.b.test'").use_certificate(&site.authority.issue(&["*.b.test"], 2100));
    b.set("proxy.tls.redirect", false).deploy("vb").ok();
    site.local.project("plain").deploy("vp").ok();

    assert_eq!(site.endpoint("a").version(), "va");
    assert_eq!(site.endpoint("www.b").version(), "vb");
    assert!(site.endpoint("plain").try_get("/").is_err());
    assert_eq!(site.local.endpoint("plain").version(), "vp");
    assert!(site.endpoint("a").get("/head").text().contains("x-forwarded-proto: https\n"));
    assert!(site.local.endpoint("www.b").get("/head").text().contains("x-forwarded-proto: http\n"));

    let plain = site.local.endpoint("a");
    let moved = plain.clone().named("A.test:80").get("/x?y=1");
    let location = format!("https://a.test:{}/x?y=1", site.port());
    assert_eq!((moved.status, moved.header("location")), (301, location.as_str()));
    assert_eq!(plain.connect().unwrap().request("POST", "/", b"").unwrap().status, 308);
    assert_eq!(plain.get("/.cutover/ready").status, 200);

    assert!(site.endpoint("a").websocket().echoes());
    let body = vec![7; 4_000_000];
    let echo = site.endpoint("a").connect().unwrap().request("POST", "/", &body).unwrap();
    assert!(echo.body == body);

    let mut rival = site.local.project("rival");
    rival.set("proxy.listen", site.port.address()).deploy("v1").exits(1).says("serves HTTPS");
}

#[test]
fn a_new_certificate_fails_no_request_and_outlives_a_rollback_and_no_key_is_shown() {
    let site = Secure::new();
    let mut project = site.project("hello");
    let mut printed = project.deploy("v1").ok().printed();
    let load = Load::quick(&[site.endpoint("hello")]);
    let next = site.authority.issue(&["hello.test"], 2101);
    printed += &project.use_certificate(&next).run("plan").printed();
    printed += &project.deploy("v2").ok().printed();
    load.finish_on("v2").none_failed();

    // Only a client that is shown the last certificate can connect.
    let other = Authority::generate();
    project.use_certificate(&other.issue(&["hello.test"], 2102)).deploy("v3").ok();
    printed += &project.run("rollback").ok().printed();
    assert_eq!(site.endpoint("hello").trusting(&other).version(), "v2");
    project.run("status --check").ok().says("valid until 2102-01-01");

    project.use_certificate(&next).deploy("v4").ok();
    for command in ["status", "history", "events", "logs", "validate", "plan"] {
        printed += &project.run(command).printed();
        printed += &project.run(&format!("{command} --json")).printed();
    }
    let secret = next.key.lines().nth(2).unwrap();
    assert!(!printed.contains(secret) && !printed.contains("PRIVATE KEY"), "{printed}");
    let search = format!("grep -rlF -e '{secret}' {}", site.local.home().display());
    for file in project.sh(&search).ok().lines() {
        let mode = std::fs::metadata(&file).unwrap().permissions().mode() & 0o777;
        assert!(file.ends_with(".json") && mode == 0o600, "{file} has mode {mode:o}");
    }
}

#[test]
fn the_health_check_is_sent_with_the_scheme_of_the_route() {
    let site = Secure::new();
    let mut project = site.project("hello");
    project.var("INSIST_ON_HTTPS", 1).deploy("v1").ok();
    project.unset("proxy.tls").set("healthcheck.timeout", 1).deploy("v2").exits(1).says("301");
}

#[test]
fn a_name_that_was_served_in_clear_stays_so_until_its_certificate_comes() {
    let (local, port) = (Local::new(ARTIFACTS), FreePort::reserve());
    let mut project = local.project("hello");
    project.deploy("v0").ok();
    project.set("proxy.tls.port", port.address().port());
    project.set("proxy.host", "[hello.test, new.test]");
    project.deploy("v1").exits(5).says("hello.test: none yet, so the name stays on plain HTTP");
    assert_eq!(local.endpoint("hello").version(), "v1");
    assert_eq!(local.endpoint("new").get("/").status, 301);
    local.kill_agent();
    project.deploy("v1").exits(5);
    assert_eq!(local.endpoint("hello").version(), "v1");
    assert_eq!(local.endpoint("new").get("/").status, 301);
    let certificate = || project.column("status", "certificates")[0][0].clone();
    until("the order fails", || certificate()["failure"].is_string());
    assert_eq!(certificate()["state"], "missing");
    assert!(certificate()["failure"].as_str().unwrap().contains("https://127.0.0.1:0/directory"));
    project.run("status --check").exits(1).says("the certificate for hello.test is missing");

    let challenge =
        |token| local.endpoint("hello").get(&format!("/.well-known/acme-challenge/{token}"));
    assert!(challenge("a-B_1").text().starts_with("a-B_1."));
    assert_eq!(challenge("%3Cb%3E").header("x-version"), "v1");
    project.run("maintenance on").ok();
    assert_eq!(challenge("a").status, 200);
}

#[test]
fn a_new_name_gets_only_https_and_every_release_exits_5_until_its_certificate_comes() {
    let (local, port) = (Local::new(ARTIFACTS), FreePort::reserve());
    let port = port.address().port();
    let mut project = local.project("hello");
    project.set("proxy.tls.port", port);
    let failed = project.deploy("v1").exits(5);
    failed
        .says("no valid certificate for hello.test")
        .says("HTTPS has a temporary one")
        .says("port 80");
    assert_eq!(local.endpoint("hello").get("/").status, 301);
    let curl = format!(
        "curl -fsSi --noproxy '*' --resolve hello.test:{port}:127.0.0.1 https://hello.test:{port}/"
    );
    project.sh(&format!("{curl} --insecure")).ok().says("x-version: v1");
    project.sh(&curl).exits(60);
    project.run("status --check").exits(1).says("the certificate for hello.test is missing");
    let stored =
        format!("grep -rl 'BEGIN CERTIFICATE' --include '*.json' {}", local.home().display());
    assert!(project.sh(&stored).lines().iter().all(|path| path.contains("/proxy/routes/")));

    assert_eq!(
        project.run("deploy --rev v1 --json").exits(5).json()["error"]["code"],
        "no_certificate"
    );
    project.var("VERSION", "v2").run("deploy --rev v2 --hold").ok();
    project.run("promote").exits(5);
    project.run("rollback").exits(5);
    project.set("rollout.serial", 1);
    project.deploy("v3").exits(5);
    project.deploy("v3").exits(5);
    project.run("scale --replicas 2").ok().says("warning: certificate for hello.test");
    assert_eq!(local.endpoint("hello").get("/").status, 301);
}

#[test]
fn an_own_certificate_serves_until_the_ordered_one_that_replaces_it_comes() {
    let site = Secure::new();
    let mut project = site.project("hello");
    project.deploy("v1").ok();
    project.unset("proxy.tls").set("proxy.tls.port", site.port()).deploy("v2").exits(5);
    assert_eq!(site.endpoint("hello").version(), "v2");
    assert_eq!(site.local.endpoint("hello").get("/").status, 301);
}

#[test]
fn a_group_that_lacks_a_certificate_is_installed_and_exits_5() {
    let (local, port) = (Local::new(ARTIFACTS), FreePort::reserve());
    let (mut web, api) = (local.project("web"), local.project("api"));
    web.set("proxy.tls.port", port.address().port());
    let group = api.group("shop", &["web", "api web"]);
    for command in ["install --rev v1", "install --rev v1", "install --rev v2", "rollback"] {
        group.run(&format!("group {command}")).exits(5).says("no valid certificate for web.test");
        assert_eq!(local.endpoint("web").get("/").status, 301);
        assert_eq!(local.endpoint("api").get("/").status, 200);
    }
}
