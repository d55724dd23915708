//! Tests what ends a run that hangs: its time limit, a new revision, and `abort`.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::Code;
use cutover_protocol::agent::{AbortRuns, Exec, RunKind};
use cutover_protocol::status::{Action, Intent};
use cutover_spec::{Schedule, WorkloadKind};
use tokio::time::sleep;

use super::harness::{Cli, Host, clock, deploy, events, name, seconds, status, until, web};
use crate::agent::Agent;

/// Deploys a job for each minute, whose command names its `code`.
async fn deploy_job(agent: &Arc<Agent>, revision: &str, code: &str, timeout: Option<Duration>) {
    let mut template = web(code);
    let schedule = Schedule { timeout, ..Schedule::new("* * * * *", "UTC") };
    (template.kind, template.proxy) = (WorkloadKind::Scheduled(schedule), None);
    Cli::prepared(agent, revision, template).await.roll_out(revision).await;
}

async fn until_run(host: &Host, number: usize) {
    until("the job runs", || host.fake.starts("scheduled") == number).await;
    sleep(seconds(1)).await;
}

fn abort(is_scheduled: bool) -> AbortRuns {
    let intent = Intent { time: clock(), action: Action::Abort, user: "bob".into(), sequence: 0 };
    AbortRuns { selector: (&name()).into(), intent, is_scheduled }
}

#[test]
fn a_scheduled_run_is_stopped_at_its_limit_also_across_a_restart() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_job(agent, "v1", "v1", Some(seconds(90))).await;
        until_run(&host, 1).await;
        sleep(seconds(50)).await;
    });
    host.with_agent(async |agent| {
        sleep(seconds(30)).await;
        assert_eq!(host.fake.running(), ["v1"]);
        sleep(seconds(15)).await;
        assert!(host.fake.running().is_empty());
        assert_eq!(status(agent).await.last_run.unwrap(), "did not end within 90s");
        let reported = "failed: did not end within 90s; last log lines: a line";
        assert!(events(agent, "job").iter().any(|event| event == reported));
        until_run(&host, 2).await;
    });
}

#[test]
fn a_new_limit_applies_to_the_run_in_progress_and_does_not_restart_it() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_job(agent, "v1", "v1", Some(seconds(90))).await;
        until_run(&host, 1).await;
        deploy_job(agent, "v2", "v1", Some(seconds(330))).await;
        sleep(seconds(300)).await;
        assert_eq!(host.fake.running(), ["v1"]);
        sleep(seconds(35)).await;
        assert_eq!(status(agent).await.last_run.unwrap(), "did not end within 330s");
    });
}

#[test]
fn a_new_revision_leaves_a_first_run_to_its_time_limit() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_job(agent, "v1", "v1", Some(seconds(4000))).await;
        until_run(&host, 1).await;
        deploy_job(agent, "v2", "v2", Some(seconds(4000))).await;
        sleep(seconds(3950)).await;
        assert_eq!(host.fake.running(), ["v1"]);
        sleep(seconds(150)).await;
        assert_eq!(host.fake.running(), ["v2"]);
    });
}

#[test]
fn a_new_revision_gives_a_run_an_hour_or_twice_the_time_of_the_longest_that_succeeded() {
    for (longest, allowed) in [(5, 3600), (2000, 4000)] {
        let host = Host::new();
        host.with_agent(async |agent| {
            deploy_job(agent, "v1", "v1", None).await;
            until_run(&host, 1).await;
            sleep(seconds(longest)).await;
            host.fake.exit("scheduled", 0);
            until_run(&host, 2).await;
            deploy_job(agent, "v2", "v2", None).await;
            sleep(seconds(allowed - 30)).await;
            assert_eq!(host.fake.running(), ["v1"]);
            sleep(seconds(120)).await;
            assert_eq!(host.fake.running(), ["v2"]);
            assert!(events(agent, "job").iter().any(|event| event.contains("stopped for rev=v2")));
        });
    }
}

#[test]
fn abort_ends_a_scheduled_run_only_where_it_asks_for_one() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_job(agent, "v1", "v1", None).await;
        until_run(&host, 1).await;
        let cli = Cli::connect(agent);
        assert!(cli.call(abort(false)).await.unwrap().is_empty());
        assert_eq!(cli.call(abort(true)).await.unwrap()[0].kind, RunKind::Scheduled);
        assert!(host.fake.running().is_empty());
        assert!(status(agent).await.last_run.unwrap().contains("aborted by bob"));
        until_run(&host, 2).await;
    });
}

#[test]
fn abort_ends_a_migration_under_the_lease_of_another_and_is_no_change_to_catch_up_with() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::prepared(agent, "v2", web("v2")).await;
        let step = cli.call(Exec {
            is_logged: None,
            generation: cli.generation(),
            revision: "v2".parse().unwrap(),
            step: "migrate".into(),
            command: vec!["migrate".into()],
            env: Default::default(),
            timeout: seconds(3600),
            is_once: true,
        });
        until("it runs", || host.fake.starts("step") == 1).await;
        let other = Cli::connect(agent);
        let aborted = other.call(abort(false)).await.unwrap();
        assert_eq!(aborted[0].summary(), "ended the step `migrate`");
        assert_eq!(step.await.unwrap_err().code, Code::Aborted);

        let service = agent.services.get(&name());
        let record = &service.state().record;
        assert_eq!(record.history.last().unwrap().intent.action, Action::Abort);
        assert_eq!(record.last_change().unwrap().action, Action::Deploy);
    });
}
