//! Tests that the agent writes damaged state again, and shows what it cannot write or reach.

use std::sync::Arc;

use tokio::time::sleep;

use super::harness::{Host, deploy, events, name, seconds, until};
use crate::agent::Agent;
use crate::failover::raise_sequence;
use crate::repair::check_files;

fn failure(agent: &Agent) -> Option<String> {
    agent.services.get(&name()).state().failure().map(ToString::to_string)
}

async fn deploy_and_check_files(agent: &Arc<Agent>) {
    deploy(agent, "v1").await;
    let agent = agent.clone();
    tokio::spawn(async move { check_files(&agent).await });
    sleep(seconds(1)).await;
}

#[test]
fn a_damaged_record_is_written_again_but_not_one_of_a_newer_format() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_and_check_files(agent).await;
        let (path, newer) = (host.record_path(), r#"{"format": 999, "data": {}}"#);
        std::fs::write(&path, "").unwrap();
        sleep(seconds(30)).await;
        assert_eq!(host.stored_revision(), "v1");
        assert!(events(agent, "agent").last().unwrap().contains("written again"));

        std::fs::write(&path, newer).unwrap();
        sleep(seconds(30)).await;
        assert_eq!(std::fs::read_to_string(&path).unwrap(), newer);
        assert!(failure(agent).unwrap().contains("newer state format"));

        std::fs::remove_file(&path).unwrap();
        until("the failure is over", || failure(agent).is_none()).await;
        assert_eq!(host.stored_revision(), "v1");
    });
}

#[test]
fn a_failing_write_is_shown_and_repeated_while_healing_goes_on() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy_and_check_files(agent).await;
        let draft = host.record_path().with_extension("draft");
        std::fs::create_dir(&draft).unwrap();
        raise_sequence(&agent.services.get(&name()), 77);
        host.fake.exit("v1", 1);
        sleep(seconds(30)).await;
        assert!(failure(agent).unwrap().contains("cannot be written"));
        assert_eq!(host.fake.running(), ["v1", "v1"]);

        std::fs::remove_dir(&draft).unwrap();
        until("the failure is over", || failure(agent).is_none()).await;
        assert_eq!(host.stored()["data"]["peer_sequence"], 77);
    });
}
