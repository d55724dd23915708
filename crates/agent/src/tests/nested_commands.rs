//! Tests commands that work under the lease of the command whose step has started them.

use std::sync::Arc;
use std::time::Duration;

use cutover_protocol::agent::{Identify, Lock, Locked, SetMaintenance};
use cutover_protocol::{Code, Failure};
use tokio::time::sleep;

use super::harness::{Cli, Host, deploy, name, seconds};
use crate::agent::Agent;

fn identity(token: &str, outer: &str, may_share: bool) -> Identify {
    let outer_tokens = vec![outer.to_owned()];
    Identify { command: "a command".into(), token: token.into(), outer_tokens, may_share }
}

async fn nested(
    agent: &Arc<Agent>,
    outer: &str,
    may_share: bool,
) -> Result<(Cli, Locked), Failure> {
    let cli = Cli::connect(agent);
    cli.call(identity("inner", outer, may_share)).await?;
    let lock = Lock { service: name(), holder: "ada".into(), wait: Duration::ZERO, resumes: None };
    let locked = cli.call(lock).await?;
    Ok((cli, locked))
}

fn maintenance(locked: &Locked, is_on: bool) -> SetMaintenance {
    let generation = locked.generation.clone();
    SetMaintenance { generation, user: "ada".into(), is_on, message: None }
}

#[test]
fn a_nested_command_leaves_the_outer_rollout_alone_and_its_token_ends_with_that() {
    let host = Host::new();
    host.with_agent(async |agent| {
        deploy(agent, "v1").await;
        let outer = Cli::staged(agent, "v2").await;
        outer.call(identity("outer", "none", false)).await.unwrap();
        assert_eq!(nested(agent, "wrong", true).await.err().unwrap().code, Code::Locked);
        assert_eq!(nested(agent, "outer", false).await.err().unwrap().code, Code::Usage);

        for is_on in [true, false] {
            let (cli, locked) = nested(agent, "outer", true).await.unwrap();
            cli.call(maintenance(&locked, is_on)).await.unwrap();
        }
        sleep(seconds(1)).await;
        outer.swap().await.unwrap();
        outer.commit().await.unwrap();
        host.settles_on("v2").await;

        let (late, locked) = nested(agent, "outer", true).await.unwrap();
        drop(outer);
        let _rival = Cli::lock(agent, None).await.unwrap();
        sleep(seconds(1)).await;
        assert!(late.call(maintenance(&locked, true)).await.is_err());
        assert_eq!(nested(agent, "outer", true).await.err().unwrap().code, Code::Locked);
    });
}
