//! Tests that a disk which hangs or is full holds up commits, and nothing else.

use std::sync::{Arc, Mutex};

use cutover_protocol::Code;
use cutover_protocol::status::Outcome::Succeeded;
use futures_util::FutureExt;

use super::harness::{BlockedDisk, Cli, Host, deploy, name, outcomes, seconds, until};
use crate::disk::Disk;
use crate::failover::raise_sequence;
use crate::locked;

#[tokio::test]
async fn writes_run_in_their_order_even_if_nobody_waits_for_them() {
    let (disk, written) = (Disk::start(), Arc::new(Mutex::new(Vec::new())));
    for number in 0..100 {
        let written = written.clone();
        drop(disk.run(move || {
            locked(&written).push(number);
            Ok(())
        }));
    }
    disk.run(|| Ok(())).await.unwrap();
    assert!(locked(&written).iter().copied().eq(0..100));
}

#[test]
fn a_commit_is_answered_once_it_is_durable_while_probes_healing_and_the_lease_go_on() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::swapped(agent, "v2").await;
        let disk = BlockedDisk::new(agent).await;
        let mut commit = cli.commit();
        disk.pass(seconds(1)).await;
        let probes = host.fake.world().probes;
        host.fake.exit("v2", 1);
        raise_sequence(&agent.services.get(&name()), 77);
        disk.pass(seconds(60)).await;

        assert!((&mut commit).now_or_never().is_none());
        assert!(host.fake.world().probes >= probes + 8);
        assert_eq!(host.fake.starts("v2"), 3);
        assert_eq!(host.fake.running(), ["v1", "v1", "v2", "v2"]);
        assert_eq!(host.stored_revision(), "v1");

        drop(disk);
        commit.await.unwrap();
        assert_eq!(host.stored_revision(), "v2");
        until("the later change is stored", || host.stored()["data"]["peer_sequence"] == 77).await;
        assert_eq!(host.stored_revision(), "v2");
        host.settles_on("v2").await;
    });
}

#[test]
fn a_lease_that_is_lost_during_the_write_of_a_commit_rolls_nothing_back() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::swapped(agent, "v2").await;
        let disk = BlockedDisk::new(agent).await;
        drop(cli.commit());
        disk.pass(seconds(1)).await;
        drop(cli);
        let (second, ()) = tokio::join!(Cli::lock(agent, None), disk.pass(seconds(30)));
        assert_eq!(second.err().unwrap().code, Code::Locked);
        assert_eq!(host.fake.routed(), ["v2", "v2"]);

        drop(disk);
        host.settles_on("v2").await;
        assert_eq!(host.stored_revision(), "v2");
        assert_eq!(outcomes(agent).await, [Succeeded, Succeeded]);
        deploy(agent, "v3").await;
    });
}

#[test]
fn a_rollback_waits_for_no_disk() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::swapped(agent, "v2").await;
        let disk = BlockedDisk::new(agent).await;
        drop(cli);
        disk.pass(seconds(1)).await;
        assert_eq!(host.fake.routed(), ["v1", "v1"]);
        assert_eq!(host.fake.running(), ["v1", "v1"]);
    });
}

#[test]
fn a_crash_before_a_commit_is_written_rolls_back() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::swapped(agent, "v2").await;
        let disk = BlockedDisk::new(agent).await;
        drop(cli.commit());
        disk.pass(seconds(1)).await;
    });
    host.with_agent(async |_| host.settles_on("v1").await);
    assert_eq!(host.fake.starts("v1"), 2);
}

#[test]
fn a_commit_that_cannot_be_written_fails_and_is_rolled_back() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let cli = Cli::swapped(agent, "v2").await;
        std::fs::create_dir(host.record_path().with_extension("draft")).unwrap();
        cli.commit().await.unwrap_err();
        drop(cli);
        host.settles_on("v1").await;
        assert_eq!(host.stored_revision(), "v1");
    });
}
