//! Unquoted booleans and numbers mean what they mean to the tool that the file is for.

use crate::folder::Folder;

const VARIABLES: &str = "{A: True, B: 'True', C: yes, D: 010, E: 1.10, F: '1.10'}";

#[test]
fn variables_get_the_values_that_the_tool_passes() {
    let compose =
        Folder::compose(&format!("services: {{a: {{image: a, environment: {VARIABLES}}}}}"));
    let values = Vec::from_iter(compose.import().env("a").into_values());
    assert_eq!(values, ["true", "True", "yes", "8", "1.1", "1.10"]);
    let file = format!("service: a\nimage: a\nservers: [h]\nenv: {VARIABLES}");
    let kamal = Folder::new().with("config/deploy.yml", &file);
    let values = Vec::from_iter(kamal.import().env("a").into_values());
    assert_eq!(values, ["true", "True", "true", "8", "1.1", "1.10"]);
}

#[test]
fn every_spelling_in_a_manifest_gives_the_same_files() {
    let import = |yes: &str, no: &str, two: &str| {
        let manifest = format!(
            "apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {two}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      hostNetwork: {no}
      serviceAccountName: web
      automountServiceAccountToken: {no}
      volumes: [{{name: v, hostPath: {{path: /etc/ssl}}}}]
      containers:
        - name: main
          image: web:1
          env: [{{name: A, value: 1.10}}]
          volumeMounts: [{{name: v, mountPath: /certs, readOnly: {yes}}}]"
        );
        let mut folder = Folder::new().with("app.yaml", &manifest);
        folder.hosts = Some("a,b");
        folder.import()
    };
    let plain = import("true", "false", "2");
    plain.says("placement: spread").says("read_only: true").says("A: \"1.10\"");
    for (yes, no, two) in [("TRUE", "False", "0x2"), ("yes", "Off", "+2"), ("Y", "n", "2.0")] {
        assert_eq!(import(yes, no, two).text, plain.text, "{yes}");
    }
}
