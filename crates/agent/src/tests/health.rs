//! Tests the problems that a status lists, and how they are announced.

use std::sync::Arc;

use async_trait::async_trait;
use cutover_plan::analysis::RequestStats;
use cutover_protocol::Failure;
use cutover_protocol::figures::DiskRole;
use cutover_protocol::problem::ProblemKind;
use cutover_protocol::status::Health;
use cutover_runtime::{EngineHealth, MemoryKill};
use cutover_spec::{NotifyEvent, Secret, Webhook, WebhookFormat};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::{broadcast, watch};
use tokio::time::sleep;

use super::harness::{Cli, Host, deploy, events, name, seconds, status, until, web};
use super::jobs::start_schedule;
use crate::agent::Agent;
use crate::telemetry::health;

struct FakeEngine {
    is_frozen: watch::Sender<bool>,
    kills: broadcast::Sender<MemoryKill>,
}

#[async_trait]
impl EngineHealth for FakeEngine {
    async fn ping(&self) -> Result<(), Failure> {
        self.is_frozen.subscribe().wait_for(|is_frozen| !is_frozen).await.ok();
        Ok(())
    }

    fn disks(&self) -> &'static [(DiskRole, &'static str)] {
        &[]
    }

    fn memory_kills(&self) -> BoxStream<'static, MemoryKill> {
        let next = |mut kills: broadcast::Receiver<MemoryKill>| async move {
            let kill = kills.recv().await.ok()?;
            Some((kill, kills))
        };
        stream::unfold(self.kills.subscribe(), next).boxed()
    }
}

/// Starts an agent together with its monitor.
fn with_monitor(host: &Host, test: impl AsyncFnOnce(&Arc<Agent>, &FakeEngine)) {
    let engine =
        FakeEngine { is_frozen: watch::Sender::new(false), kills: broadcast::Sender::new(16) };
    host.with_agent(async move |agent| {
        tokio::select! {
            () = health::run(&agent.services, Some(&engine)) => panic!("the monitor has ended"),
            () = test(agent, &engine) => {}
        }
    });
}

async fn kinds(agent: &Arc<Agent>) -> Vec<ProblemKind> {
    status(agent).await.problems.iter().map(|problem| problem.kind).collect()
}

/// How many problems, and how many of their ends, have been announced.
fn announced(agent: &Agent) -> [usize; 2] {
    ["problem", "resolved"].map(|kind| events(agent, kind).len())
}

fn answer(agent: &Agent, revision: &str, answered: u64, server_errors: u64) {
    let failed_paths = [("/cart".to_owned(), server_errors)].into();
    let stats = RequestStats { answered, server_errors, failed_paths, ..RequestStats::default() };
    let counted = [((name(), revision.parse().unwrap()), stats)].into();
    health::count_requests(&agent.services.get(&name()), &counted);
}

#[test]
fn failing_requests_are_posted_once_across_a_restart_and_a_new_revision_resolves_them() {
    let (host, server) = (Host::new(), cutover_testkit::Webhook::start("", &[]));
    let webhook = Webhook {
        url: Secret::new(server.url.clone()),
        format: WebhookFormat::Json,
        events: [NotifyEvent::Problem, NotifyEvent::Resolved].into(),
    };
    let subscribe = |agent: &Agent| {
        agent.services.get(&name()).update(|state| {
            state.record.change(|record| record.settings.webhooks = vec![webhook.clone()])
        });
    };
    with_monitor(&host, async |agent, _| {
        deploy(agent, "v1").await;
        subscribe(agent);
        answer(agent, "v0", 50, 50);
        assert_eq!(status(agent).await.health, Health::Healthy);
        answer(agent, "v1", 50, 50);
        assert_eq!(status(agent).await.health, Health::Degraded);
        sleep(seconds(10)).await;
    });
    let post = server.post(1);
    assert_eq!(post["event"], "problem");
    assert_eq!(post["problem"]["evidence"]["requests"]["paths"]["/cart"], 50);
    assert_eq!(post["details"][1], "`cutover why` says more");

    with_monitor(&host, async |agent, _| {
        sleep(seconds(120)).await;
        assert_eq!(kinds(agent).await, [ProblemKind::Requests]);
        assert_eq!(announced(agent), [1, 0]);
        deploy(agent, "v2").await;
        subscribe(agent);
        assert_eq!(status(agent).await.health, Health::Healthy);
        sleep(seconds(60)).await;
        assert_eq!(announced(agent), [1, 1]);
    });
    assert_eq!(server.post(2)["event"], "resolved");
}

#[test]
fn an_agent_that_was_replaced_is_announced_once_and_fails_no_check() {
    let host = Host::new();
    with_monitor(&host, async |agent, _| {
        deploy(agent, "v1").await;
        agent.services.deps.health.announce_replacement();
        sleep(seconds(60)).await;
        assert_eq!((status(agent).await.health, announced(agent)), (Health::Healthy, [1, 0]));
    });
}

#[test]
fn a_frozen_engine_is_a_problem_within_ten_seconds_and_keeps_no_deploy_from_running() {
    let host = Host::new();
    with_monitor(&host, async |agent, engine| {
        deploy(agent, "v1").await;
        engine.is_frozen.send_replace(true);
        sleep(seconds(4)).await;
        assert_eq!(status(agent).await.health, Health::Healthy, "one slow answer is no problem");
        sleep(seconds(7)).await;
        assert_eq!(kinds(agent).await, [ProblemKind::Engine]);
        deploy(agent, "v2").await;
        sleep(seconds(60)).await;
        engine.is_frozen.send_replace(false);
        sleep(seconds(60)).await;
        assert_eq!((status(agent).await.health, announced(agent)), (Health::Healthy, [1, 1]));
    });
}

#[test]
fn a_replica_that_crashes_every_minute_is_a_problem_while_it_runs_too() {
    let host = Host::new();
    with_monitor(&host, async |agent, _| {
        deploy(agent, "v1").await;
        sleep(seconds(60)).await;
        for (code, is_problem) in [(1, false), (137, false), (1, false), (1, true)] {
            host.fake.exit("v1", code);
            sleep(seconds(60)).await;
            assert_eq!(status(agent).await.live, status(agent).await.desired);
            assert_eq!(kinds(agent).await == [ProblemKind::CrashLoop], is_problem);
        }
        sleep(seconds(600)).await;
        assert_eq!((status(agent).await.health, announced(agent)), (Health::Healthy, [1, 1]));
    });
}

#[test]
fn a_killed_worker_is_an_event_and_a_second_one_a_problem() {
    let host = Host::new();
    with_monitor(&host, async |agent, engine| {
        let mut template = web("v1");
        template.app.resources.memory_bytes = Some(64 << 20);
        Cli::prepared(agent, "v1", template).await.roll_out("v1").await;
        let replica = status(agent).await.replicas[0].name.clone();
        let kill = MemoryKill { service: name(), replica, is_in_sidecar: false };
        for expected in [vec![], vec![ProblemKind::OutOfMemory]] {
            // The engine tells of each kill twice.
            engine.kills.send(kill.clone()).unwrap();
            engine.kills.send(kill.clone()).unwrap();
            sleep(seconds(60)).await;
            assert_eq!(kinds(agent).await, expected);
        }
        let event = "a process was killed: out of memory, at a limit of 64 MiB";
        assert_eq!(events(agent, "oom"), [event; 2]);
        assert_eq!(
            events(agent, "problem"),
            ["out of memory: killed 2 times, at a limit of 64 MiB"]
        );
        deploy(agent, "v2").await;
        assert_eq!(status(agent).await.health, Health::Healthy);
    });
}

#[test]
fn a_replica_keeps_its_last_abnormal_exit_and_one_restart_is_not_announced() {
    let host = Host::new();
    with_monitor(&host, async |agent, _| {
        deploy(agent, "v1").await;
        for code in [9, 0] {
            host.fake.exit("v1.1", code);
            sleep(seconds(60)).await;
        }
        let status = status(agent).await;
        let codes = status.replicas.iter().map(|replica| replica.last_exit.map(|exit| exit.code));
        assert_eq!(codes.collect::<Vec<_>>(), [Some(9), None]);
        assert_eq!((status.health, announced(agent)), (Health::Healthy, [0, 0]));
    });
}

#[test]
fn a_hung_run_is_a_problem_until_a_run_succeeds() {
    let host = Host::new();
    with_monitor(&host, async |agent, _| {
        start_schedule(&host, agent).await;
        assert_eq!(status(agent).await.health, Health::Idle);
        sleep(seconds(90)).await;
        assert!(status(agent).await.problems[0].message.contains("is overdue"));

        host.fake.exit("scheduled", 1);
        until("the next run starts", || host.fake.starts("scheduled") == 2).await;
        sleep(seconds(40)).await;
        let message = status(agent).await.problems.remove(0).message;
        assert_eq!(message, "the last run failed: exited with code 1");

        host.fake.exit("scheduled", 0);
        sleep(seconds(40)).await;
        assert_eq!((status(agent).await.health, announced(agent)), (Health::Idle, [1, 1]));
    });
}

#[test]
fn a_slow_first_deploy_is_not_announced_and_replicas_that_stay_unready_are() {
    let host = Host::new();
    with_monitor(&host, async |agent, _| {
        let mut template = web("v1");
        template.app.health.timeout = seconds(200);
        host.fake.world().unready.insert("v1".into());
        let cli = Cli::prepared(agent, "v1", template).await;
        let get_ready = async {
            sleep(seconds(100)).await;
            host.fake.world().unready.clear();
        };
        tokio::join!(cli.roll_out("v1"), get_ready);
        sleep(seconds(60)).await;
        assert_eq!(announced(agent), [0, 0]);

        host.fake.world().unready.insert("v1".into());
        until("it is announced", || announced(agent) == [1, 0]).await;
        assert_eq!(kinds(agent).await, [ProblemKind::Replicas]);
    });
}
