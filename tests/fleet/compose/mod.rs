//! Tests that a Compose file runs as it does under `docker compose up`, and deploys with no gap.

mod comparison;
mod stand_ins;

use std::fs;
use std::path::{Path, PathBuf};

use cutover_testkit::{Engine, Fleet, Load, MARKER, assert_no_marker, until_eq};

use self::comparison::Comparison;
use crate::ARTIFACTS;

fn every_key() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fleet/compose/every-key")
}

pub fn every_key_gives_the_containers_and_the_reach_that_compose_gives() {
    let fleet = Fleet::boot_preloaded_on(Engine::Docker, ARTIFACTS, 2);
    let comparison = Comparison::new(&fleet, &every_key());
    comparison.start().unwrap();
    let known = [
        // A link's name is an alias, and so not only for the service that asks for it.
        r#"store: reaches legacy:7000: None under Compose, Some("store") here"#,
        // Compose copies into the container what is in no file.
        r#"web: mounts /inline: Some("writable: flavour=plain") under Compose, Some("read-only: flavour=plain") here"#,
        r#"web: mounts /run/secrets/renamed: Some("writable: made up $1") under Compose, Some("read-only: made up $1") here"#,
        r#"web: reaches legacy:7000: None under Compose, Some("store") here"#,
    ];
    until_eq(|| comparison.differences(), known);

    // Two sides that saw nothing would be equal too.
    let seen = comparison.under_cutover();
    for (what, expected) in [
        ("web: reaches storage:7000", "store"),
        ("worker: reaches legacy:7000", "store"),
        ("reader: reaches every-front:8000", "web"),
        ("the outside: reaches port 8001", "web"),
        ("web: mounts /run/secrets/renamed", "read-only: made up $1"),
        ("web: variable VERSION", "7-plain"),
        ("worker: replicas", "2"),
    ] {
        assert_eq!(seen.get(what).map(String::as_str), Some(expected), "{what}");
    }
    assert!(!seen.contains_key("reader: reaches store:7000"));
}

/// Prints how the projects in `$CUTOVER_COMPOSE_FOLDERS` differ, a list like `$PATH`. Their own images
/// and commands do not run.
pub fn any_folder_is_compared_with_stand_in_images() {
    let folders: Vec<PathBuf> = match std::env::var_os("CUTOVER_COMPOSE_FOLDERS") {
        Some(list) => std::env::split_paths(&list).collect(),
        None => vec![every_key()],
    };
    let fleet = Fleet::boot_preloaded_on(Engine::Docker, ARTIFACTS, 2);
    let mut unstarted = Vec::new();
    for folder in folders {
        let mut comparison = Comparison::new(&fleet, &folder);
        match comparison.use_stand_ins().and_then(|()| comparison.start()) {
            Ok(()) => {
                let (first, second) = (comparison.differences(), comparison.differences());
                let lasting: Vec<_> =
                    second.into_iter().filter(|line| first.contains(line)).collect();
                println!(
                    "== {}: {} difference(s)\n{}",
                    folder.display(),
                    lasting.len(),
                    lasting.join("\n")
                );
            }
            Err(why) => {
                println!("== {}: did not start\n{why}", folder.display());
                unstarted.push(folder);
            }
        }
        comparison.remove();
    }
    assert_eq!(unstarted, [] as [PathBuf; 0]);
}

const NOTES: &str = r#"services:
  web:
    image: ${IMAGE}
    ports: ["80:80"]
    environment:
      ROSTER: /data
      TOKEN: prefix-${TOKEN}
    depends_on: [steady]
  steady:
    image: app:1
    command: [/app, --token, "${TOKEN}"]
    healthcheck: {test: [CMD, test, -e, /app]}
  tunnel:
    image: app:1
    cap_add: [NET_ADMIN]
    ports: ["7100:81"]
  inner:
    image: app:1
    network_mode: service:tunnel
    environment: {PORT: 81}
"#;

pub fn a_compose_file_is_deployed_and_rolled_back_with_no_failed_request_and_one_writer() {
    let fleet = Fleet::boot_preloaded_on(Engine::Docker, ARTIFACTS, 1);
    let host = &fleet.hosts[0];
    for version in ["v1", "v2"] {
        // It starts only once the copy before it has ended.
        let script = "test ! -e /data/lock || exit 9; touch /data/lock
                      trap 'busybox rm /data/lock; exit' TERM; /app & wait";
        let command = serde_json::json!(["sh", "-c", script]);
        let dockerfile =
            format!("FROM app:1\nENV VERSION={version}\nVOLUME /data\nCMD {command}\n");
        fs::write(host.file("/tmp/Dockerfile"), dockerfile).unwrap();
        host.run(&format!("docker build -qt notes:{version} - </tmp/Dockerfile"));
    }
    let mut notes = fleet.project("notes");
    fs::remove_file(notes.path("deploy.yml")).unwrap();
    notes.write("compose.yaml", NOTES);
    notes.write(".env", &format!("TOKEN={MARKER}\n"));
    let mut printed = notes.env("IMAGE", "notes:v1").run("deploy --hosts root@h1").ok().printed();
    let site = host.endpoint("any");
    assert_eq!(site.get("/env/TOKEN").text(), format!("prefix-{MARKER}"));
    assert_eq!(host.endpoint("any").port(7100).get("/env/PORT").text(), "81");
    let steady = || host.inspect(&host.replicas("steady")[0], ".State.StartedAt");
    let started = steady();

    notes.write("compose.override.yaml", "x-cutover: {hosts: [root@h1]}\n");
    let load = Load::quick(std::slice::from_ref(&site));
    printed += &notes.env("IMAGE", "notes:v2").run("plan").ok().says("image").printed();
    printed += &notes.run("deploy").ok().printed();
    assert_eq!(site.version(), "v2");
    printed += &notes.run("rollback").ok().printed();
    load.finish_on("v1").none_failed();

    let roster = host.run(&format!("docker exec {} busybox ls /data", host.replicas("web")[0]));
    assert!(roster.contains("v1.") && roster.contains("v2."), "{roster}");
    assert_eq!(steady(), started);
    site.get(&format!("/say/prefix-{MARKER}"));
    for command in ["status --check", "logs web", "history", "validate --json"] {
        printed += &notes.run(command).ok().printed();
    }
    assert_no_marker(&printed);
    assert_eq!(notes.sh("ls -A").ok().lines(), [".env", "compose.override.yaml", "compose.yaml"]);
}
