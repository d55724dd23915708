//! Measures a rolling update and the replacement of a removed replica, by `kubectl` on a real
//! cluster and by cutover on the same hosts.

use std::thread;
use std::time::Instant;

use cutover_testkit::{Cluster, Endpoint, Fleet, Probe, until, until_eq};

use crate::boot;
use crate::deployment::{Deployment, STEADY};
use crate::page::{RATIO, Report, SECONDS};
use crate::sampling::{rounds, time, warm_medians};

/// One on each host.
const REPLICAS: usize = 3;
const NODE_PORT: u16 = 30080;

pub fn measure(samples: usize) -> Report {
    let fleet = boot(REPLICAS as u8);
    let cluster = fleet.start_kubernetes();
    cluster.take_image(Fleet::IMAGE, &fleet.hosts[0]);
    let mut deployment = Deployment::new(&fleet, &fleet.hosts, "hello");
    deployment.project.deploy("first").ok();
    cluster.apply(&service());
    roll(&cluster, "first");
    let settle = |deployment: &Deployment| {
        until_eq(|| cluster.get("pods").len(), REPLICAS);
        deployment.settle(1);
    };

    let update = warm_medians(samples, |round| {
        let version = format!("v{round}");
        settle(&deployment);
        let ours = time(|| deployment.project.deploy(&version).ok().says("stop-old ok"));
        settle(&deployment);
        [ours, time(|| roll(&cluster, &version))]
    });
    let replacement = rounds(samples, |round| {
        // The hosts take turns, so that one wait serves for all of them.
        if round.is_multiple_of(REPLICAS) {
            thread::sleep(STEADY);
        }
        let host = &fleet.hosts[round % REPLICAS];
        let front = host.endpoint("hello");
        settle(&deployment);
        let remove = format!("docker rm -f {}", host.replicas("hello")[0]);
        let ours = replace(&front, &[], || drop(host.run(&remove)));
        settle(&deployment);
        let pods =
            cluster.ctl("get pods -o custom-columns=:metadata.name --no-headers").ok().lines();
        let remove = format!("delete pod {} --grace-period=0 --force --wait=false", pods[0]);
        [ours, replace(&front.port(NODE_PORT), &pods, || drop(cluster.ctl(&remove).ok()))]
    });

    let mut report = Report::default();
    let rows = [
        ("Rolling update of 3 replicas", update),
        ("Replacing a removed replica", replacement.map(|it| it.median)),
    ];
    let rows = rows.map(|(title, [ours, theirs])| {
        report.bars(title, SECONDS, &[("cutover", ours)], &[("Kubernetes", theirs)]);
        [title.to_owned(), SECONDS.show(ours), SECONDS.show(theirs), RATIO.show(ours / theirs)]
    });
    report.table(["Task", "cutover", "Kubernetes", "Ratio"], rows);
    report
}

fn service() -> String {
    format!(
        "---
{{apiVersion: v1, kind: Service, metadata: {{name: hello}},
 spec: {{type: NodePort, selector: {{app: hello}}, ports: [{{port: 80, nodePort: {NODE_PORT}}}]}}}}"
    )
}

/// With cutover's default budget, the shortest period that a probe may have, and no wait before a stop.
fn roll(cluster: &Cluster, version: &str) {
    let image = Fleet::IMAGE;
    cluster.apply(&format!(
        "apiVersion: apps/v1
kind: Deployment
metadata: {{name: hello}}
spec:
  replicas: {REPLICAS}
  strategy: {{rollingUpdate: {{maxSurge: 100%, maxUnavailable: 0}}}}
  selector: {{matchLabels: {{app: hello}}}}
  template:
    metadata: {{labels: {{app: hello}}}}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: app
          image: {image}
          imagePullPolicy: Never
          env: [{{name: VERSION, value: {version}}}]
          readinessProbe: {{httpGet: {{path: /health, port: 80}}, periodSeconds: 1}}"
    ));
    cluster.ctl("rollout status deployment/hello").ok();
}

/// The seconds from the start of `remove` until a replica answers whose host name is none of `old`.
fn replace(front: &Endpoint, old: &[String], remove: impl FnOnce()) -> f64 {
    let start = Instant::now();
    remove();
    let probe = Probe::start(front);
    let is_new = |instance: &str| !old.iter().any(|name| instance.starts_with(name));
    let first = || probe.answers().into_iter().find(|answer| is_new(&answer.instance));
    until("a new replica answers", || first().is_some());
    (first().unwrap().time - start).as_secs_f64()
}
