//! A spec's fingerprint names an accessory's revision, so a changed one would restart a database.

use crate::folder::Folder;

const ACCESSORY: &str = r#"kind: accessory
volumes: [data:/var/lib/data, "/etc/localtime:/etc/localtime:ro"]
ports: ["5432:5432"]
resources: {cpus: 0.5, memory: 512M}
env: {vars: {USER: shop}, secrets: {PASSWORD: {env: PASSWORD}}, secret_files: {KEY: {env: KEY}}}
healthcheck: {command: [ready]}
stop: {signal: INT, timeout: 1m}"#;

const POD: &str = r#"labels: {tier: front}
entrypoint: [tini]
working_dir: /app
run_as: "1000:100"
restart: on_failure
volumes: [{scratch: tmp, path: /tmp}, {path: /conf, files: {a: text, key: {env: KEY}}}]
init: [{name: wait, image: "wait:1", env: {vars: {A: b}}}]
sidecars: [{name: log, image: "log:1", command: tail, liveness: {tcp: 81}}]
startup: {path: /started}"#;

const PROXY: &str = r#"proxy:
  host: a.example.com
  path: /api
  limits: {body_size: 1M}
  basic_auth: {ops: {env: PASSWORD}}
  tls: {directory: "https://acme.example.com/directory"}
rollout: {min_ready: 2s}"#;

/// The expected values are those that released builds compute.
#[test]
fn an_upgrade_changes_no_fingerprint() {
    let files =
        ["", "kind: accessory", ACCESSORY, POD, PROXY, "singleton: true", "schedule: '@daily'"];
    let fingerprints =
        files.map(|more| Folder::container(more).service().template.fingerprint().to_string());
    assert_eq!(
        fingerprints,
        ["b0c8b97", "b0c8b97", "8fc9538", "ad3409c", "5160b69", "69c160e", "6c9305d",]
    );
}
