//! What `validate --print` shows.

use cutover_spec::*;
use serde_json::json;

use crate::folder::{CONTAINER, Folder, RELEASE, staging};

fn merged<S>(folder: &Folder, options: &Options<S>) -> Merged {
    load_merged(&folder.path("deploy.yml"), options).unwrap().1.remove(0)
}

#[test]
fn each_value_names_its_file_and_none_is_a_credential() {
    let base = "x-token: hunter2
ssh: {identity: id, options: [-o, ProxyCommand=login hunter2]}
env:
  file: .env
  secrets: {A: {command: [echo, hunter2]}, B: {command: echo hunter2}, C: {env: C}}
healthcheck: {path: /up, headers: {Authorization: hunter2}}
steps:
  after_deploy:
    - http: https://chat.test/hunter2
    - {name: tell, http: {url: 'https://me:hunter2@chat.test', json: {token: hunter2}}}
";
    let folder = Folder::new("extends: common/base.yml\nreplicas: 3\nenv: {vars: {A_FLAG: no}}")
        .with("common/base.yml", format!("{CONTAINER}{base}"))
        .with("common/.env", "D=hunter2")
        .with("deploy.staging.yml", "hosts: [h2]\nenv: {vars: {VERSION: 1.10}}");
    let merged = merged(&folder, &staging().with_purpose(Purpose::ADDRESS));
    let yaml = folder.relative(merged.yaml.join("\n"));
    assert!(!format!("{yaml}{}", json!(merged)).contains("hunter2"), "{yaml}");
    assert_eq!(merged.content["replicas"], 3);
    assert_eq!(merged.content["env"]["vars"], json!({"A_FLAG": "no", "VERSION": "1.10"}));
    insta::assert_snapshot!(yaml);
}

#[test]
fn the_printed_file_loads_as_the_same_service() {
    let texts =
        ["null", "010", "a: b", "a #b", "a,b", "x\ny\n", " ", "", "'\"\\", "\u{85}é", "*", "a:"];
    let vars: Vec<_> = (texts.iter().enumerate())
        .map(|(n, text)| format!("V{n}: {}", json!(text).to_string().replace('\u{85}', "\\N")))
        .collect();
    let own = format!(
        "extends: base/every-key.yml\nssh: {{options: null}}\nhealthcheck: {{headers: null}}\n\
         command: [run, null, 1.10, 'a, b']\nenv: {{secrets: {{PASSWORD: null}}, vars: {{{}}}}}",
        vars.join(", ")
    );
    let folder = Folder::new(own)
        .with("base/every-key.yml", include_str!("every-key.yml"))
        .with("base/app.env", "A=b");
    let (layered, yaml) = (folder.service(), merged(&folder, &RELEASE).yaml.join("\n"));
    let flat = folder.with("deploy.yml", yaml).service();
    assert_eq!(Service { content_revision: layered.content_revision.clone(), ..flat }, layered);
}
