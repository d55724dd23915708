//! Tests scheduled jobs, `exec` steps and `run`.

use std::sync::Arc;

use cutover_protocol::Code;
use cutover_protocol::agent::{Delete, Exec, OpenConsole, PrepareSource};
use cutover_protocol::console::Job;
use cutover_protocol::status::{Action, Health};
use cutover_spec::WorkloadKind;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::harness::{BlockedDisk, Cli, Host, deploy, events, name, seconds, status, until, web};
use crate::agent::Agent;

/// Deploys a job for each minute, and waits for its first run.
pub async fn start_schedule(host: &Host, agent: &Arc<Agent>) {
    let mut template = web("v1");
    let schedule = serde_json::from_value(json!({"cron": "* * * * *", "timezone": "UTC"}));
    (template.kind, template.proxy) = (WorkloadKind::Scheduled(schedule.unwrap()), None);
    Cli::prepared(agent, "v1", template).await.roll_out("v1").await;
    until("the job runs", || host.fake.starts("scheduled") == 1).await;
    sleep(seconds(1)).await;
}

fn migration(cli: &Cli) -> Exec {
    Exec {
        generation: cli.generation(),
        revision: "v2".parse().unwrap(),
        step: "migrate".into(),
        command: vec!["migrate".into()],
        env: Default::default(),
        timeout: seconds(100),
        is_once: true,
        is_logged: None,
    }
}

#[test]
fn a_scheduled_run_overlaps_no_other_even_across_a_restart() {
    let host = Host::new();
    host.with_agent(async |agent| {
        start_schedule(&host, agent).await;
        sleep(seconds(60)).await;
    });
    host.with_agent(async |agent| {
        sleep(seconds(60)).await;
        assert_eq!(host.fake.starts("scheduled"), 1);
        assert_eq!(events(agent, "job")[1..], ["skipped: the last run has not ended"; 2]);
        host.fake.exit("scheduled", 0);
        sleep(seconds(60)).await;
        assert_eq!(host.fake.starts("scheduled"), 2);
    });
}

#[test]
fn the_outcome_of_a_run_is_reported_once_and_needs_no_event_log() {
    let host = Host::new();
    host.with_agent(async |agent| start_schedule(&host, agent).await);
    host.fake.exit("scheduled", 9);
    for reports in [vec!["failed: exited with code 9; last log lines: a line"], vec![]] {
        std::fs::remove_file(host.home.journal().join("newer.1.jsonl")).unwrap();
        host.with_agent(async |agent| {
            sleep(seconds(1)).await;
            assert_eq!(events(agent, "job"), reports);
            let status = status(agent).await;
            assert_eq!(status.health, Health::Degraded);
            assert_eq!(status.last_run.unwrap(), "exited with code 9");
        });
    }
}

#[test]
fn a_stop_ends_the_scheduled_run_and_a_delete_leaves_nothing() {
    let host = Host::new();
    host.with_agent(async |agent| {
        start_schedule(&host, agent).await;
        let cli = Cli::lock(agent, None).await.unwrap();
        cli.prepare(Action::Stop, PrepareSource::Switched { is_stopped: true }).await;
        cli.roll_out("v1").await;
        assert!(host.fake.running().is_empty());
        sleep(seconds(180)).await;
        assert_eq!(host.fake.starts("scheduled"), 1);

        let cli = Cli::lock(agent, None).await.unwrap();
        cli.call(Delete { generation: cli.generation(), volumes: false }).await.unwrap();
        assert!(host.fake.world().containers.is_empty() && !host.record_path().exists());
    });
}

#[test]
fn a_schedule_goes_on_while_the_disk_hangs() {
    let host = Host::new();
    host.with_agent(async |agent| {
        start_schedule(&host, agent).await;
        let disk = BlockedDisk::new(agent).await;
        host.fake.exit("scheduled", 0);
        disk.pass(seconds(62)).await;
        assert_eq!(host.fake.starts("scheduled"), 2);
    });
}

#[test]
fn a_migration_outlives_its_lease_and_its_agent_and_runs_once() {
    let host = Host::new();
    host.with_agent(async |agent| {
        let cli = Cli::prepared(agent, "v2", web("v2")).await;
        drop(cli.call(migration(&cli)));
        until("it runs", || host.fake.starts("step") == 1).await;
    });
    host.with_agent(async |agent| {
        let refusal = Cli::lock(agent, Some("v3")).await.err().unwrap();
        assert!(refusal.code == Code::Locked && refusal.message.contains("`migrate`"));

        let cli = Cli::prepared(agent, "v2", web("v2")).await;
        let attached = cli.call(migration(&cli));
        sleep(seconds(10)).await;
        host.fake.exit("step", 0);
        let executed = attached.await.unwrap();
        assert!(executed.earlier.is_some() && executed.output.0.unwrap() == "a line");
        assert_eq!(host.fake.starts("step"), 1);
    });
}

#[test]
fn a_step_starts_only_once_it_is_stored_and_is_stopped_at_its_limit() {
    let host = Host::new();
    host.with_agent(async |agent| {
        let cli = Cli::prepared(agent, "v2", web("v2")).await;
        let (disk, began) = (BlockedDisk::new(agent).await, Instant::now());
        let step = cli.call(migration(&cli));
        disk.pass(seconds(10)).await;
        assert_eq!(host.fake.starts("step"), 0);
        drop(disk);
        assert_eq!(step.await.unwrap_err().message, "did not end within 100s");
        assert_eq!((host.fake.starts("step"), began.elapsed().as_secs()), (1, 100));
        assert!(host.fake.running().is_empty());
    });
}

#[test]
fn the_outcome_of_the_last_cutover_run_is_stored_without_its_arguments() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        for code in [0, 4] {
            let job = Job::Run { command: vec!["hunter2".into(), code.to_string()] };
            let call = OpenConsole { service: name(), job, terminal: None, masks_errors: false };
            assert_eq!(Cli::connect(agent).call(call).await, Ok(code));
        }
        sleep(seconds(1)).await;
    });
    let runs = &host.stored()["data"]["steps"];
    assert_eq!(runs[0]["ending"]["Err"]["message"], "exited with code 4");
    assert!(runs[1].is_null() && !runs.to_string().contains("hunter2"));
}

#[test]
fn a_failed_run_that_was_not_stored_counts_after_a_restart() {
    let host = Host::new();
    let mut succeeded = json!(null);
    host.with_agent(async |agent| {
        start_schedule(&host, agent).await;
        host.fake.exit("scheduled", 0);
        until("it is stored", || host.stored()["data"]["steps"][0]["ending"].is_object()).await;
        succeeded = host.stored();
        sleep(seconds(60)).await;
        assert_eq!(host.fake.starts("scheduled"), 2);
    });
    host.fake.exit("scheduled", 1);
    std::fs::write(host.record_path(), succeeded.to_string()).unwrap();
    host.with_agent(async |agent| {
        sleep(seconds(1)).await;
        let status = status(agent).await;
        assert_eq!(status.health, Health::Degraded);
        assert_eq!(status.last_run.unwrap(), "exited with code 1");
    });
}

#[test]
fn a_run_in_a_repaired_record_is_watched_to_its_end() {
    let host = Host::new();
    host.with_agent(async |agent| start_schedule(&host, agent).await);
    let whole = host.stored();
    std::fs::write(host.record_path(), "{").unwrap();
    host.with_agent(async |agent| {
        sleep(seconds(1)).await;
        std::fs::write(host.record_path(), whole.to_string()).unwrap();
        drop(Cli::lock(agent, None).await.unwrap());
        host.fake.exit("scheduled", 0);
        sleep(seconds(70)).await;
        assert_eq!(host.fake.starts("scheduled"), 2);
    });
}
