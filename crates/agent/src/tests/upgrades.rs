//! Tests how an agent takes over the state of a format before 6, which stored no scheduled runs.

use serde_json::{Value, json};
use tokio::time::sleep;

use super::harness::{Cli, Host, events, seconds, status};
use super::jobs::start_schedule;

/// Rewrites the service's file as such an agent had it.
fn downgrade(host: &Host) -> Value {
    let mut file = host.stored();
    (file["format"], file["data"]["steps"]) = (json!(5), json!([]));
    file["data"].as_object_mut().unwrap().remove("mounts");
    std::fs::write(host.record_path(), file.to_string()).unwrap();
    file
}

#[test]
fn a_scheduled_run_that_is_under_way_is_taken_over() {
    let host = Host::new();
    host.with_agent(async |agent| start_schedule(&host, agent).await);
    downgrade(&host);
    host.with_agent(async |agent| {
        assert!(status(agent).await.last_run.unwrap().starts_with("running since"));
        sleep(seconds(70)).await;
        assert_eq!(host.fake.starts("scheduled"), 1);
    });
    let file = host.stored();
    assert_eq!(
        (&file["format"], &file["data"]["steps"][0]["trigger"]),
        (&json!(6), &json!("schedule"))
    );
}

#[test]
fn a_scheduled_run_that_has_ended_is_reported_once_by_either_agent() {
    for was_reported in [false, true] {
        let host = Host::new();
        host.with_agent(async |agent| {
            start_schedule(&host, agent).await;
            host.fake.exit("scheduled", 9);
            if was_reported {
                sleep(seconds(1)).await;
            }
        });
        downgrade(&host);
        host.with_agent(async |agent| {
            sleep(seconds(1)).await;
            assert_eq!(status(agent).await.last_run.unwrap(), "exited with code 9");
            assert_eq!(events(agent, "job").len(), 2);
        });
    }
}

#[test]
fn nothing_is_written_while_an_upgrade_may_be_undone() {
    for is_accepted_by_a_command in [false, true] {
        let host = Host::new();
        host.with_agent(async |agent| start_schedule(&host, agent).await);
        let before = downgrade(&host);
        host.fake.world().old_proxy = Some("old".into());
        host.with_agent(async |agent| {
            host.fake.exit("scheduled", 0);
            sleep(seconds(45)).await;
            assert_eq!(status(agent).await.last_run.unwrap(), "exited with code 0");
            assert_eq!(host.stored(), before);

            if is_accepted_by_a_command {
                Cli::lock(agent, None).await.unwrap();
            }
            sleep(seconds(if is_accepted_by_a_command { 1 } else { 16 })).await;
            assert_eq!(host.stored()["format"], 6);
        });
    }
}
