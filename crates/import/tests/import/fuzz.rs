//! Mutated files of other tools: each is refused with a mend, or gives files inside the project.
//! The import itself tries those on the loader.

use std::fs;
use std::path::Component;

use cutover_import::import_partial;
use cutover_testkit::fuzz;

use crate::folder::Folder;

const KAMAL: &str = include_str!("samples/rails/config/deploy.yml");
const COMPOSE: &str = r#"services:
  base: &base
    image: a:${TAG:-${OTHER:+1}2}
    command: sh -c "echo $$A '${A?b}'"
    ports: ["127.0.0.1:80-81:8080-8081/udp", {target: 80, published: 81}]
    healthcheck: {test: [CMD, curl, "http://localhost:80/up"], interval: 1m30s, retries: 3}
  more:
    extends: base
    ports: !reset []
    volumes: ["./a:/a:ro", {type: volume, source: b, target: /b}]
    stop_grace_period: 1.5s
    deploy: {replicas: 2, resources: {limits: {cpus: "0.5", memory: 1gb}}}
"#;

/// Imports `main` with each mutation as the file `name`. Every seed must be valid.
fn mutate(cases: u64, folder: Folder, main: &'static str, name: &str, seeds: &[&str]) {
    let mut folder = folder.with(name, "").with("Dockerfile", "FROM a\nEXPOSE 80");
    folder.sources = vec![main];
    fuzz::bytes(cases, seeds, |input| {
        fs::write(folder.path(name), input).unwrap();
        match import_partial(&folder.request()) {
            Ok(imported) => {
                for file in imported.files.list() {
                    let inside = file.path.strip_prefix(folder.path("")).unwrap();
                    assert!(inside.components().all(|it| matches!(it, Component::Normal(_))));
                }
            }
            Err(problems) => {
                assert!(seeds.iter().all(|seed| seed.as_bytes() != input), "{problems}");
                let all = &problems.0;
                assert!(!all.is_empty() && all.iter().all(|it| !it.hint.is_empty()), "{problems}");
            }
        }
    });
}

#[test]
fn a_compose_file() {
    let seeds = [include_str!("samples/shop/compose.yaml"), COMPOSE];
    mutate(20, Folder::new(), "compose.yaml", "compose.yaml", &seeds);
}

#[test]
fn an_env_file_of_compose() {
    let folder =
        Folder::compose("services: {w: {image: a, env_file: .env, command: 'a $B ${C:-d}'}}");
    let seed = "# a\nexport A=b # c\nB='d\n\\'e'\nC: \"${A:-f}\\n\\$g $$\"\nD\n";
    mutate(20, folder, "compose.yaml", ".env", &[seed]);
}

#[test]
fn kamals_file() {
    mutate(20, Folder::new(), "config/deploy.yml", "config/deploy.yml", &[KAMAL]);
}

#[test]
fn kamals_secrets() {
    let file = "service: a\nimage: a\nservers: [h]\nenv: {secret: [A, B, 'C:D', E]}";
    let seed = "A=$X\nB=$(cat a/b)\nD=\"x://${A}:$(op read $B (c))@h \\$\"\nE='f'\n";
    let folder = Folder::new().with("config/deploy.yml", file);
    mutate(20, folder, "config/deploy.yml", ".kamal/secrets", &[seed]);
}

#[test]
fn manifests() {
    mutate(
        20,
        Folder::new(),
        "app.yaml",
        "app.yaml",
        &[include_str!("samples/manifests/notes.yaml")],
    );
}
