//! Small files that would expand to gigabytes are refused where they pass the limit.

use crate::folder::Folder;

const SERVICE: &str = "services:\n  w:\n    image: a\n";
const KAMAL: &str = "service: a\nimage: a\nservers: [h]\n";

fn large_variable() -> String {
    format!("A='{}'", "x".repeat(120_000))
}

#[track_caller]
fn assert_refused(folder: Folder, place: &str, message: &str) {
    let refusal = folder.refusal();
    assert!(refusal.starts_with(place) && refusal.contains(message), "{refusal}");
}

#[test]
fn a_variable_counts_wherever_it_is_used() {
    let compose =
        |more| Folder::compose(&format!("{SERVICE}    {more}")).with(".env", &large_variable());
    assert_refused(
        compose(format!("command: {}", "${A:-}".repeat(20_000))),
        "compose.yaml:4",
        "128 KiB",
    );
    assert_refused(
        compose(format!("command: [{}]", "$A,".repeat(2000))),
        "compose.yaml:4",
        "over 2000000 values",
    );
    let copies: String = (0..99).map(|n| format!("\n  s{n}: {{extends: w}}")).collect();
    assert_refused(
        compose(format!("command: [{}]{copies}", "$A,".repeat(600))),
        "compose.yaml:5",
        "over 2000000 values",
    );
}

#[test]
fn a_secret_of_kamals_counts_wherever_it_is_used() {
    let file = format!("{KAMAL}env: {{secret: [{}]}}", "A,".repeat(2000));
    let folder =
        Folder::new().with("config/deploy.yml", &file).with(".kamal/secrets", &large_variable());
    assert_refused(folder, "config/deploy.yml:4", "over 2000000 values");
}

#[test]
fn a_value_of_erb_counts_wherever_it_is_used() {
    let file = format!("{KAMAL}<% Dotenv.load %>\n# {}", "<%= ENV['A'] %>".repeat(2000));
    let folder = Folder::new().with("config/deploy.yml", &file).with(".env", &large_variable());
    assert_refused(folder, "config/deploy.yml:5", "over 2000000 values");
}

#[test]
fn the_manifests_of_a_folder_count_together() {
    let file = format!(
        "apiVersion: v1\nkind: A\na: &a {}\nb: [{}]",
        "x".repeat(64_000),
        "*a,".repeat(900)
    );
    let folder = ["1.yaml", "2.yaml", "3.yaml"]
        .iter()
        .fold(Folder::new(), |folder, name| folder.with(name, &file));
    assert_refused(folder, "3.yaml:3", "over 2000000 values");
}

#[test]
fn ranges_of_ports_are_counted() {
    let ranges: String = (0..101).map(|n| format!("127.0.0.{n}:1-100:1-100, ")).collect();
    let folder = Folder::compose(&format!("{SERVICE}    ports: [{ranges}]"));
    folder.import_partial().says("compose.yaml:4: services.w.ports: it comes to over 10000 ports");
}
