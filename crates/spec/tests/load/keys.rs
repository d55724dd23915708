//! What each key means.

use std::collections::BTreeMap;
use std::time::Duration;

use cutover_spec::*;

use crate::folder::{ADDRESS, Folder, PROCESS, RELEASE};

fn get(path: &str, port: u16) -> Option<Check> {
    Some(Check::Http { path: path.to_owned(), port, headers: BTreeMap::new() })
}

#[test]
fn a_proxied_container_gets_the_defaults() {
    let folder = Folder::new(
        r#"version: 2
service: hello
role: web
image: traefik/whoami:v1.10
hosts: [root@box.example.com]
replicas: 3
env:
  vars:
    DEMO: "2"
healthcheck:
  path: /
  timeout: 30
proxy:
  enabled: true
  host: hello.example.test
  port: 80
"#,
    );
    let Loaded { service, warnings } = folder.load(&RELEASE).unwrap();
    assert_eq!(warnings, []);
    assert_eq!(service.name.to_string(), "default.hello.web");
    assert_eq!(service.folder, folder.path(""));
    assert_eq!(service.hosts, parse_hosts("root@box.example.com").unwrap());
    assert_eq!((service.replicas, service.keep), (3, 3));
    assert_eq!((service.pull, service.revision), (Pull::Missing, RevisionSource::Git));
    let template = ReplicaSpec {
        runtime: RuntimeKind::Docker,
        app: ContainerSpec {
            image: Some("traefik/whoami:v1.10".parse().unwrap()),
            vars: [("DEMO".into(), "2".into())].into(),
            health: HealthSpec { check: get("/", 80), ..HealthSpec::default() },
            resources: Resources::default(),
            ..ContainerSpec::default()
        },
        init: vec![],
        sidecars: vec![],
        workdir: None,
        secrets: BTreeMap::new(),
        secret_files: Default::default(),
        has_bare_name: false,
        networking: Default::default(),
        keeps_image_volumes: false,
        labels: Default::default(),
        restart: Default::default(),
        environment: None,
        ports: vec![],
        stop: StopSpec::default(),
        proxy: Some(Proxy {
            rules: Default::default(),
            tls: None,
            hosts: vec!["hello.example.test".into()],
            port: 80,
            listen: None,
            drain_timeout: Duration::from_secs(30),
            protocol: Default::default(),
            options: Default::default(),
        }),
        min_ready: Duration::ZERO,
        kind: WorkloadKind::Replicated,
    };
    assert_eq!(service.template, template);
}

#[test]
fn the_hello_example_is_a_process() {
    let service = Folder::new(
        r#"version: 2
service: hello
command: [cutover, demo] # image: traefik/whoami:v1.10
hosts: [local] # hosts: [root@box.example.com]
replicas: 3
env:
  vars:
    DEMO: "1"
healthcheck:
  path: /
proxy:
  host: "*"
"#,
    )
    .service();
    assert_eq!(
        (service.template.runtime, service.template.app.image),
        (RuntimeKind::Process, None)
    );
    assert_eq!(service.template.app.command, ["cutover", "demo"]);
    assert_eq!(service.template.proxy.unwrap().hosts, ["*"]);
    assert_eq!(service.hosts, [Host::Local]);
}

#[test]
fn every_key_reaches_the_model() {
    let folder = Folder::new(include_str!("every-key.yml"))
        .with("app.env", "MODE=loses\nTOKEN=loses\nFROM_FILE=wins\n");
    let service = folder.service();
    assert_eq!(service.template.secrets, [("FROM_FILE".into(), Secret::new("wins"))].into());
    let model = format!("{service:#?}").replace(service.folder.to_str().unwrap(), "FOLDER");
    insta::assert_snapshot!(model);
}

#[test]
fn the_check_follows_the_ports() {
    for (more, check) in [
        ("", None),
        ("proxy: {enabled: false, port: 3000}", None),
        ("healthcheck: {timeout: 5}", None),
        ("healthcheck: {path: /up}", get("/up", 80)),
        ("healthcheck: {port: 81}", get("/", 81)),
        ("proxy: {host: a, port: 3000}", get("/", 3000)),
        ("proxy: {host: a, port: 3000}\nhealthcheck: {timeout: 5}", get("/", 3000)),
        ("proxy: {host: a, port: 3000}\nhealthcheck: {port: 81}", get("/", 81)),
        ("proxy: {enabled: false, port: 3000}\nhealthcheck: {path: /}", get("/", 3000)),
        ("healthcheck: {tcp: 5432, path: /, port: 80}", Some(Check::Tcp { port: 5432 })),
        ("healthcheck: {command: a 'b c'}", Some(Check::Command(vec!["a".into(), "b c".into()]))),
    ] {
        assert_eq!(Folder::container(more).service().template.app.health.check, check, "{more}");
    }
}

#[test]
fn http_is_required_only_of_a_port_that_the_proxy_sends_it_to() {
    for (proxy, applies) in
        [("proxy: {host: a}", true), ("proxy: {host: a, protocol: h2c}", false), ("", false)]
    {
        let more = format!("healthcheck: {{enabled: false, require_http: true}}\n{proxy}");
        let Loaded { service, warnings } = Folder::container(&more).load(&RELEASE).unwrap();
        assert_eq!(service.template.app.health.probes.requires_http, applies, "{proxy}");
        assert_eq!(warnings.is_empty(), applies, "{proxy}");
    }
}

#[test]
fn a_bundant_file_loads() {
    let folder = Folder::container("user: deploy\nproxy: {enabled: false, tls: false, image: p}");
    let Loaded { service, warnings } = folder.load(&RELEASE).unwrap();
    assert_eq!((service.ssh.user.as_deref(), service.template.proxy), (Some("deploy"), None));
    assert_eq!(warnings.len(), 2);
}

#[test]
fn options_win_over_the_file() {
    let (image, hosts) = (Some("new".parse().unwrap()), parse_hosts("a, b:22").unwrap());
    let options = Options { image: image.clone(), hosts: Some(hosts.clone()), ..RELEASE };
    for folder in [Folder::container(""), Folder::new("version: 2\nservice: a\ncommand: run")] {
        let service = folder.load(&options).unwrap().service;
        assert_eq!((service.pull, &service.hosts), (Pull::Always, &hosts));
        assert_eq!(service.template.app.image, image);
        assert_eq!(service.template.runtime, RuntimeKind::Docker);
    }
    assert!(Folder::new(format!("{PROCESS}runtime: process")).load(&options).is_err());
    for list in ["", "a,", "a,a", "root@a,deploy@A", "a b"] {
        assert!(parse_hosts(list).is_err(), "{list}");
    }
}

#[test]
fn an_address_needs_no_image_and_no_env_file() {
    for more in ["env: {file: absent}", "command: run\nvolumes: [data:/data]"] {
        let folder = Folder::new(format!("version: 2\nservice: a\nhosts: h1\n{more}"));
        assert_eq!(folder.load(&ADDRESS).unwrap().service.template.runtime, RuntimeKind::Docker);
        assert!(folder.load(&RELEASE).is_err());
    }
}

#[test]
fn an_ssh_file_has_its_own_folder_and_may_list_hosts() {
    let ssh = "user: deploy\nidentity: ./key\nhosts: [p1, p2]";
    let folder = Folder::new("version: 2\nservice: a\nimage: a\nssh: ssh/a.yml");
    let folder = folder.with("ssh/a.yml", ssh);
    assert_eq!(folder.service().hosts, parse_hosts("p1,p2").unwrap());
    assert_eq!(folder.service().ssh.identity, Some(folder.path("ssh/key")));
    let own = Folder::container("ssh: a.yml").with("a.yml", ssh);
    assert_eq!(own.service().hosts, parse_hosts("h1").unwrap());
}

#[test]
fn a_tilde_is_the_home_folder() {
    let more = "ssh: {identity: ~/id}\nenv: {secrets: {A: {file: ~/a}}}";
    let (service, home) = (Folder::container(more).service(), std::env::home_dir().unwrap());
    assert_eq!(service.ssh.identity, Some(home.join("id")));
    assert_eq!(service.secret_sources["A"], SecretSource::File(home.join("a")));
}

#[test]
fn a_process_cannot_be_given_a_port() {
    let process = |env: &str| Folder::new(format!("{PROCESS}env: {env}")).with("e", "PORT=1");
    process("{vars: {PORT: 1}}").assert_only_error(5, "its own PORT");
    process("{secrets: {PORT: {env: A}}}").assert_only_error(5, "its own PORT");
    let Loaded { service, warnings } = process("{file: e}").load(&RELEASE).unwrap();
    assert_eq!((service.template.env().count(), warnings.len()), (0, 1));
    assert_eq!(
        Folder::container("env: {vars: {PORT: 1}}").service().template.app.vars["PORT"],
        "1"
    );
}

#[test]
fn a_bad_value_is_one_error() {
    for (line, part) in [
        ("replicas: 501", "from 0 to 500"),
        ("replicas: 010", "leading zero"),
        ("replicas:", "has no value"),
        ("role: null", "has no value"),
        ("role: a.b", "`a-b`"),
        ("pull: alway", "did you mean `always`"),
        ("command: []", "does not start with a program"),
        ("command: echo\u{a0}a", "no-break space"),
        ("command: echo 'a", "never closed"),
        ("command: [a, [b]]", "a list where a single value belongs"),
        ("ssh: {user: -oX}", "not a user name"),
        ("ssh: {options: [ProxyJump=a]}", "for the host"),
        ("ssh: absent.yml", "does not exist"),
        ("env: {file: .}", "is a folder"),
        ("env: {vars: {1A: b}}", "variable name"),
        ("env: {vars: {A: }}", "has no value"),
        ("env: {vars: {A: \"\\0\"}}", "NUL"),
        ("env: {vars: {A: b}, secrets: {A: {env: A}}}", "in both"),
        ("env: {secrets: {A: {env: A, file: a}}}", "exactly one source"),
        ("env: {vars: {A: b}, secret_files: {A: {env: A}}}", "both a variable and"),
        ("env: {vars: {A_FILE: b}, secret_files: {A: {env: A}}}", "cutover sets `A_FILE`"),
        ("env: {secret_files: {../a: {env: A}}}", "variable name"),
        ("volumes: [a:/run/secrets/b]\nenv: {secret_files: {A: {env: A}}}", "somewhere else"),
        ("volumes: [a/data:/data]", "with `./`"),
        ("volumes: [/data]", "not a volume"),
        ("volumes: [a:data]", "absolute path"),
        ("volumes: [a:/data:x]", "not a volume"),
        ("volumes: ['/a:/data:ro,rw']", "not a volume"),
        ("volumes: [a:/data, b:/data/]", "mounted twice"),
        ("volumes: [{name: /a, path: /a, external: true}]", "remove `external`"),
        ("volumes: [{name: a}]", "has no `path`"),
        ("ports: [80-81:80-81]", "one by one"),
        ("ports: [0:80]", "not a port"),
        ("ports: [localhost:80:80]", "not an IP address"),
        ("ports: [80:80, 0.0.0.0:80:81]", "published twice"),
        ("ports: [81:80]\nreplicas: 2", "cannot share"),
        ("ports: [80:80]\nproxy: {host: a}", "where the proxy listens"),
        ("ports: [81:80]\nproxy: {host: a, listen: 81}", "where the proxy listens"),
        ("resources: {memory: 512}", "at least `6M`"),
        ("stop: {signal: STOP}", "not a stop signal"),
        ("healthcheck: {path: up}", "start it with `/`"),
        ("healthcheck: {path: /a b}", "percent-encode"),
        ("healthcheck: {path: /100%}", "percent-encode"),
        ("healthcheck: {path: /, command: a}", "one kind of check"),
        ("healthcheck: {command: [CMD, a]}", "Compose"),
        ("healthcheck: {path: /, interval: 0}", "at least `1ms`"),
        ("healthcheck: {headers: {a b: c}}", "header name"),
        ("healthcheck: {headers: {a: \"b\\nc\"}}", "header value"),
        ("healthcheck: {headers: {a: b, A: c}}", "set twice"),
        ("proxy: {port: 80}", "has no `host`"),
        ("proxy: {enabled: no}", "not a boolean"),
        ("proxy: {host: 'https://a'}", "no scheme"),
        ("proxy: {host: a.*.b}", "not a host name"),
        ("proxy: {host: a, listen: '::1:80'}", "not an IP address"),
        ("rollout: {keep: 101}", "from 0 to 100"),
    ] {
        Folder::container(line).assert_only_error(5, part);
    }
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    Folder::container("group: shop")
        .assert_only_error(5, "`group` is not supported by this version");
    Folder::new("services: {web: {image: a}}").assert_only_error(1, "its own file");
    Folder::new("apiVersion: v1\nkind: Pod").assert_only_error(1, "Kubernetes manifest");
}
