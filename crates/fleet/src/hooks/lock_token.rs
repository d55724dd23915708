//! Gives steps a token, by which a cutover that they start is let in under this command's locks.

use std::sync::LazyLock;

use cutover_protocol::agent::Identify;

use crate::agent_client::AgentClient;

const VARIABLE: &str = "CUTOVER_LOCK_TOKEN";

/// The commands that leave replicas and revisions alone, and so may run in the middle of a rollout.
const SHARING_COMMANDS: [&str; 4] = ["maintenance", "backup", "restore", "prune"];

/// An agent knows it only for as long as this process's connection lasts.
static OWN: LazyLock<String> = LazyLock::new(|| format!("{:032x}", fastrand::u128(..)));

fn outer_tokens() -> Vec<String> {
    std::env::var(VARIABLE).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// The variable of a step. It has the tokens of the outer commands too, if a step started this one.
pub(super) fn variable() -> (String, String) {
    let mut tokens = outer_tokens();
    tokens.push(OWN.clone());
    (VARIABLE.to_owned(), tokens.join(" "))
}

/// Comes before a lock. An agent that does not know the call lets no command in under another's lock.
pub async fn identify(client: &AgentClient, command: &str) {
    let outer_tokens = outer_tokens();
    let is_nested = !outer_tokens.is_empty();
    let call = Identify {
        command: command.to_owned(),
        token: OWN.clone(),
        outer_tokens,
        may_share: SHARING_COMMANDS.contains(&command),
    };
    if is_nested {
        client.ask(call).await.ok();
    } else {
        // Its own lock does not depend on the answer, so that costs no round trip.
        drop(client.start(call));
    }
}
