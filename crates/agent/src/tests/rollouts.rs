//! Tests rollouts against lost leases, dying replicas and crashes of the agent.

use cutover_protocol::Code;
use cutover_protocol::agent::{PrepareSource, SILENCE_LIMIT};
use cutover_protocol::status::Action;
use cutover_protocol::status::Outcome::{Failed, Interrupted, Succeeded};
use tokio::time::{Instant, sleep};

use super::harness::{BlockedDisk, Cli, Host, deploy, outcomes, seconds, status, until, web};
use crate::failover::sync::roll_out;

fn running_v1() -> Host {
    let host = Host::new();
    host.with_agent(async |agent| deploy(agent, "v1").await);
    host
}

#[test]
fn a_deploy_moves_traffic_only_at_the_swap_and_stops_the_old_replicas_only_after_the_commit() {
    let host = running_v1();
    host.with_agent(async |agent| {
        let cli = Cli::staged(agent, "v2").await;
        assert_eq!(host.fake.routed(), ["v1", "v1"]);
        cli.swap().await.unwrap();
        sleep(seconds(90)).await;
        assert_eq!(host.fake.routed(), ["v2", "v2"]);
        assert_eq!(host.fake.running(), ["v1", "v1", "v2", "v2"]);
        cli.commit().await.unwrap();
        cli.commit().await.unwrap();
        assert_eq!(host.stored_revision(), "v2");
        host.settles_on("v2").await;
        assert_eq!(outcomes(agent).await, [Succeeded, Succeeded]);
    });
}

#[test]
fn a_lease_that_is_lost_before_the_swap_removes_the_new_replicas() {
    let host = running_v1();
    host.with_agent(async |agent| {
        drop(Cli::staged(agent, "v2").await);
        host.settles_on("v1").await;
        assert_eq!(host.fake.starts("v1"), 2);
        assert_eq!(outcomes(agent).await, [Succeeded, Interrupted]);
    });
}

#[test]
fn a_lease_that_is_lost_while_the_proxy_takes_the_swap_gives_the_traffic_back() {
    let host = running_v1();
    host.with_agent(async |agent| {
        let cli = Cli::staged(agent, "v2").await;
        host.fake.is_proxy_slow.send_replace(true);
        drop(cli.swap());
        until("the proxy has the new route", || host.fake.routed() == ["v2", "v2"]).await;
        drop(cli);
        sleep(seconds(1)).await;
        host.fake.is_proxy_slow.send_replace(false);
        host.settles_on("v1").await;
        assert_eq!(host.fake.starts("v1"), 2);
    });
}

#[test]
fn a_cli_that_falls_silent_after_the_swap_loses_its_lease_at_the_limit() {
    let host = running_v1();
    host.with_agent(async |agent| {
        let mut cli = Cli::swapped(agent, "v2").await;
        cli.keepalive = None;
        let began = Instant::now();
        assert_eq!(Cli::lock(agent, None).await.err().unwrap().code, Code::Locked);
        host.settles_on("v1").await;
        assert_eq!(began.elapsed().as_secs(), SILENCE_LIMIT.as_secs());
        deploy(agent, "v3").await;
    });
}

#[test]
fn a_replica_that_dies_at_the_gate_fails_the_stage_with_its_last_lines() {
    let host = running_v1();
    host.fake.world().unready.insert("v2".into());
    host.with_agent(async |agent| {
        let cli = Cli::prepared(agent, "v2", web("v2")).await;
        let staged = cli.stage("v2");
        until("it has started", || host.fake.starts("v2") == 2).await;
        host.fake.exit("v2", 3);
        let failure = staged.await.unwrap_err();
        assert!(failure.message.ends_with("exited with code 3"), "{failure}");
        assert!(failure.details.contains(&"  a line".to_owned()));
        assert_eq!(cli.swap().await, Err(failure));
        host.settles_on("v1").await;
        assert_eq!(outcomes(agent).await, [Succeeded, Failed]);
    });
}

#[test]
fn a_replica_that_never_passes_its_probe_fails_the_gate_at_its_timeout() {
    let host = running_v1();
    host.fake.world().unready.insert("v2".into());
    host.with_agent(async |agent| {
        let (cli, began) = (Cli::prepared(agent, "v2", web("v2")).await, Instant::now());
        assert_eq!(cli.stage("v2").await.unwrap_err().code, Code::GateFailed);
        assert_eq!(began.elapsed().as_secs(), web("v2").app.health.timeout.as_secs());
        host.settles_on("v1").await;
    });
}

#[test]
fn a_replica_that_dies_just_before_the_commit_fails_it() {
    let host = running_v1();
    host.with_agent(async |agent| {
        let cli = Cli::swapped(agent, "v2").await;
        host.fake.exit("v2", 1);
        assert_eq!(cli.commit().await.unwrap_err().code, Code::GateFailed);
        host.settles_on("v1").await;
        assert_eq!(host.stored_revision(), "v1");
    });
}

#[test]
fn an_agent_that_restarts_in_a_rollout_goes_back_and_restarts_no_old_replica() {
    for has_swapped in [false, true] {
        let host = running_v1();
        host.with_agent(async |agent| {
            let cli = Cli::staged(agent, "v2").await;
            if has_swapped {
                cli.swap().await.unwrap();
            }
        });
        host.with_agent(async |agent| {
            host.settles_on("v1").await;
            assert_eq!(host.fake.starts("v1"), 2);
            assert_eq!(outcomes(agent).await, [Succeeded, Interrupted]);
        });
    }
}

#[test]
fn an_agent_that_crashes_just_after_a_commit_is_stored_finishes_the_rollout() {
    let host = running_v1();
    host.with_agent(async |agent| {
        let cli = Cli::swapped(agent, "v2").await;
        // The old replicas cannot drain, so they outlive the agent.
        host.fake.is_proxy_slow.send_replace(true);
        drop(cli.commit());
        until("it is stored", || host.stored_revision() == "v2").await;
    });
    host.fake.is_proxy_slow.send_replace(false);
    assert_eq!(host.fake.running().len(), 4);
    host.with_agent(async |_| host.settles_on("v2").await);
    assert_eq!(host.fake.starts("v2"), 2);
}

#[test]
fn a_catch_up_commits_a_healthy_revision_and_no_other() {
    let host = running_v1();
    host.fake.world().unready.insert("v2".into());
    host.with_agent(async |agent| {
        for (revision, result) in [("v2", "v1"), ("v3", "v3")] {
            let cli = Cli::prepared(agent, revision, web(revision)).await;
            let (generation, name) = (cli.generation(), revision.parse().unwrap());
            let outcome =
                roll_out(&agent.services.get(&generation.service), generation, name, 9).await;
            assert_eq!(outcome.is_ok(), revision == result);
            host.settles_on(result).await;
            assert_eq!(host.stored_revision(), result);
        }
    });
}

#[test]
fn a_rollback_whose_command_died_tells_which_change_it_left() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        deploy(agent, "v2").await;
        let releases = host.stored()["data"]["releases"].as_array().unwrap().clone();
        let left = releases.iter().find(|release| release["revision"] == "v2").unwrap();
        let cli = Cli::lock(agent, None).await.unwrap();
        let source =
            PrepareSource::Kept { revision: "v1".parse().unwrap(), current_secrets: false };
        cli.prepare(Action::Rollback, source).await;
        cli.stage("v1").await.unwrap();
        cli.swap().await.unwrap();
        let disk = BlockedDisk::new(agent).await;
        drop(cli.commit());
        disk.pass(seconds(1)).await;
        drop(cli);
        disk.pass(seconds(1)).await;
        drop(disk);
        host.settles_on("v1").await;
        assert_eq!(status(agent).await.rollback_left, Some(left["sequence"].as_u64().unwrap()));
    });
}
