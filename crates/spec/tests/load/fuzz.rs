//! Mutated files and words: each is read or refused with a hint, and what is read can be stored.

use std::fmt::{Debug, Display};
use std::fs;
use std::str::FromStr;
use std::time::Duration;

use cutover_spec::{
    Amount, File, Host, ImageRef, LabelSelector, Problems, ReplicaSpec, Selector, Service,
    ServiceName, load_any, load_merged, parse_duration, parse_hosts,
};
use cutover_testkit::fuzz;

use crate::folder::{CONTAINER, Folder, RELEASE};
use crate::inventory::SHOP;

const POD: &str = r#"version: 2
service: app
image: app:1
hosts: [h1, h2]
placement: spread
replicas: 3
labels: {tier: front}
run_as: "1000:100"
x-env: &env {vars: {A: b}}
env: {<<: *env}
volumes:
  - {scratch: tmp, path: /tmp}
  - {path: /conf, files: {a/b: text, key: {env: KEY}}}
sidecars:
  - {name: log, image: "log:1", command: tail -f 'a b'}
liveness: {path: /live, failures: 3}
proxy:
  host: a.example.com
  port: 80
  path: /api
  trusted_proxies: [10.0.0.0/8]
  limits: {body_size: 1.5M, header_size: 32K, app_timeout: 5s}
rollout:
  max_surge: 25%
  max_unavailable: 1
  serial: [1, 50%]
steps:
  before_deploy:
    - {name: migrate, exec: ./migrate, timeout: 1m}
  after_host:
    - {name: ask, http: "http://$CUTOVER_HOST:80/up", retries: 2}
"#;
const JOB: &str = "version: 2\nservice: app\ncommand: ./app\nhosts: [local]\n\
                   schedule: {cron: '30 2,14 1-31/2 * MON', timezone: Europe/Berlin}\n";

fn check(service: &Service) {
    let stored = serde_json::to_string(&service.template).unwrap();
    assert_eq!(serde_json::from_str::<ReplicaSpec>(&stored).unwrap(), service.template);
    assert!(!service.hosts.is_empty());
    for host in &service.hosts {
        assert_eq!(host.to_string().parse::<Host>().as_ref(), Ok(host));
        assert!(service.ssh.login(host).is_none_or(|login| !login.address.starts_with('-')));
    }
}

/// Loads `main` with each mutation as the file `name`. Every seed must be valid.
fn mutate(cases: u64, folder: Folder, main: &str, name: &str, seeds: &[&str]) {
    fuzz::bytes(cases, seeds, |input| {
        fs::write(folder.path(name), input).unwrap();
        match load_any(&folder.path(main), &RELEASE) {
            Ok(File::Service(loaded)) => {
                check(&loaded.service);
                load_merged(&folder.path(main), &RELEASE).unwrap();
            }
            Ok(File::Group(loaded)) => {
                loaded.group.members.iter().for_each(|it| check(&it.service))
            }
            Err(problems) => {
                let (shown, Problems(all)) = (problems.to_string(), problems);
                assert!(seeds.iter().all(|seed| seed.as_bytes() != input), "{shown}");
                assert!(!all.is_empty() && all.iter().all(|it| !it.hint.is_empty()), "{shown}");
                assert!(name != "app.env" || !shown.contains("hunter2"), "{shown}");
            }
        }
    });
}

#[test]
fn a_services_file() {
    let seeds = [include_str!("every-key.yml"), POD, JOB];
    mutate(100, Folder::new("").with("app.env", ""), "deploy.yml", "deploy.yml", &seeds);
}

#[test]
fn a_file_that_is_extended() {
    let folder = Folder::new(format!("{CONTAINER}extends: base.yml\nenv: {{vars: {{A: null}}}}"));
    mutate(40, folder, "deploy.yml", "base.yml", &[POD]);
}

#[test]
fn a_groups_file() {
    let folder =
        Folder::group(&[]).member("a.yml", "a", "").member("b.yml", "b", "kind: accessory");
    let seed = "version: 2\ngroup: shop\nservices:\n  - {name: a, file: a.yml, needs: [db]}\n  - name: db\n    file: b.yml\n";
    mutate(60, folder, "group.yml", "group.yml", &[seed]);
}

#[test]
fn an_env_file() {
    let seed = "# a\nexport A=hunter2 # b\nB='hunter2\nhunter2'\nC = \"hunter2\\n\\\"$\"\nD=\n";
    mutate(100, Folder::container("env: {file: app.env}"), "deploy.yml", "app.env", &[seed]);
}

#[test]
fn any_value_can_be_written_in_an_env_file() {
    let folder = Folder::container("env: {file: app.env}");
    fuzz::text(60, &["a 'b' \"c\" \\n $d # e\nf=g"], |value| {
        let value = value.replace('\0', "");
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\r', "\\r");
        fs::write(folder.path("app.env"), format!("A=\"{escaped}\"\n")).unwrap();
        assert_eq!(folder.service().template.secrets["A"].expose(), value);
    });
}

#[test]
fn an_inventory() {
    let ini = "a[01:03].example.com:2222 ansible_user='b' # d\n[2001:db8::1]:22\n[web]\nw[a:e:2]\n\
               [web:vars]\nansible_port=23\nansible_group_priority=2\n\
               ansible_ssh_common_args='-o ProxyJump=\"a b\"'\n[all:children]\nweb\n";
    let yaml = "all:\n  vars: {ansible_user: a, b: !vault c}\n  children:\n    web:\n      hosts:\n        \
                w[1:3]: {ansible_port: 22}\n        x: {ansible_host: '::1'}\n";
    for (name, seeds) in [("hosts.ini", &[SHOP, ini][..]), ("hosts.yml", &[yaml])] {
        let file = format!("version: 2\nservice: a\nimage: a\ninventory: {name}\nhosts: web");
        mutate(60, Folder::new(file), "deploy.yml", name, seeds);
    }
}

/// Hosts store these as text.
fn reads_as_it_prints<T: FromStr<Err: Debug> + Display + Debug + PartialEq>(seeds: &[&str]) {
    seeds.iter().for_each(|seed| drop(seed.parse::<T>().unwrap()));
    fuzz::text(500, seeds, |text| {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse::<T>().unwrap(), value);
        }
    });
}

#[test]
fn words_read_as_they_print() {
    reads_as_it_prints::<Host>(&[
        "local",
        "a@b@h.example.com:22",
        "a@[2001:db8::1]:22",
        "::1",
        "local:1",
    ]);
    let digest = format!("[::1]:5000/a/b:1.2@sha256:{}", "a".repeat(64));
    reads_as_it_prints::<ImageRef>(&["app", "ghcr.io/a/b-c:1", &digest]);
    reads_as_it_prints::<ServiceName>(&["shop.api.web", "a-b.c_d"]);
    reads_as_it_prints::<Amount>(&["2", "25%"]);
    reads_as_it_prints::<LabelSelector>(&["app=web,a.io/tier in (a, b),!canary,b!=c,d notin (e)"]);
}

#[test]
fn a_list_of_hosts_reads_as_it_prints() {
    fuzz::text(500, &["root@h1, h2:22,[::1],local"], |text| {
        if let Ok(hosts) = parse_hosts(text) {
            let printed: Vec<_> = hosts.iter().map(Host::to_string).collect();
            assert_eq!(parse_hosts(&printed.join(",")), Ok(hosts));
        }
    });
}

#[test]
fn a_confined_selector_matches_nothing_outside_its_group() {
    let (group, environment) = ("shop-staging".parse().unwrap(), "staging".parse().unwrap());
    fuzz::text(500, &["api", "shop.api.web", "*.a?i.*", "shop.*"], |text| {
        let selector = Selector::new(text).confined(&group, &environment);
        assert!(!selector.matches(&"shop.api.web".parse().unwrap()));
    });
}

#[test]
fn a_duration_is_what_floats_make_of_it() {
    fuzz::text(1000, &["30", "0.5", "500ms", "1.25 m", "24h", ".05s"], |text| {
        let Ok(duration) = parse_duration(text) else { return };
        let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
        let (number, scale) =
            units.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale))).unwrap();
        let seconds = number.trim().parse::<f64>().unwrap() * scale;
        assert!(
            (duration.as_secs_f64() - seconds).abs() < 1e-6 && duration <= Duration::from_hours(24)
        );
    });
}
