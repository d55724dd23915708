//! Tests what becomes of sidecars and probes that fail, and what is said of them.

use std::sync::Mutex;
use std::time::Duration;

use cutover_protocol::Progress;
use cutover_protocol::agent::Stage;
use cutover_protocol::status::Health;
use cutover_spec::{Check, NamedContainer, ProbeSpec, Pull};
use tokio::time::sleep;

use super::harness::{Cli, Host, events, name, seconds, status, until, web};
use crate::locked;
use crate::rollout::stage::stage;

#[test]
fn an_optional_sidecar_that_loops_is_restarted_and_reported_while_its_replica_serves() {
    let host = Host::new();
    host.with_agent(async |agent| {
        let mut template = web("v1");
        template.sidecars.push(NamedContainer {
            name: "metrics".into(),
            pull: Pull::Never,
            is_essential: false,
            spec: Default::default(),
        });
        Cli::prepared(agent, "v1", template).await.roll_out("v1").await;

        host.fake.world().sidecar_exit = Some(3);
        host.fake.run_sidecars("--metrics");
        until("both have looped", || {
            assert_eq!(host.fake.routed(), ["v1", "v1"]);
            host.fake.starts("--metrics") >= 10
        })
        .await;
        let starts = host.fake.starts("--metrics");
        assert_eq!(host.fake.starts("v1"), starts + 2);
        sleep(seconds(20)).await;
        assert!(host.fake.starts("--metrics") < starts + 10, "there is no back-off");
        let looping = status(agent).await;
        assert_eq!((looping.health, looping.live), (Health::Degraded, 2));
        let line = &looping.failing_sidecars[0];
        assert!(line.ends_with("--metrics is in a crash loop: it exited with code 3"), "{line}");
        assert!(events(agent, "exited")[0].starts_with("this sidecar exited with code 3"));

        host.fake.world().sidecar_exit = None;
        sleep(seconds(45)).await;
        assert!(status(agent).await.failing_sidecars.is_empty());
    });
}

#[test]
fn a_replica_that_is_stopped_for_a_probe_fails_the_gate_for_that_and_not_for_its_exit_code() {
    let host = Host::new();
    host.fake.world().unready.insert("v1".into());
    host.with_agent(async |agent| {
        let mut template = web("v1");
        template.app.health.probes.startup = Some(ProbeSpec {
            check: Check::Command(vec!["started".into()]),
            delay: Duration::ZERO,
            interval: seconds(1),
            probe_timeout: seconds(1),
            failures: 2,
        });
        let cli = Cli::prepared(agent, "v1", template).await;
        let failure = cli.stage("v1").await.unwrap_err();
        let cause = "was stopped, since its startup check failed: exit code 1";
        assert!(failure.message.ends_with(cause), "{failure}");
        assert!(!failure.hint.unwrap().contains("`command`"));
        assert_eq!(events(agent, "exited")[0], cause);
    });
}

#[test]
fn a_gate_that_waits_shows_its_last_check_once() {
    let host = Host::new();
    host.fake.world().unready.insert("v1".into());
    host.with_agent(async |agent| {
        let mut template = web("v1");
        template.app.health.timeout = seconds(120);
        let cli = Cli::prepared(agent, "v1", template).await;
        let (generation, revision) = (cli.generation(), "v1".parse().unwrap());
        let call = Stage { generation, revision, sequence: 1, budget: None, vacates: false };
        let shown = Mutex::new(Vec::new());
        let report = |progress: Progress| {
            if let Progress::GateWaiting { last_check, .. } = progress {
                locked(&shown).push(last_check);
            }
        };
        stage(&agent.services.get(&name()), call, &report).await.unwrap_err();
        assert_eq!(*locked(&shown), ["`check`: exit code 1"]);
    });
}
