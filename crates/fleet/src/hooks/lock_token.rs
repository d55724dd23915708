//! Gives steps a token, by which a cutover that they start is let in under this command's locks.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use cutover_protocol::agent::Identify;

use crate::agent_client::AgentClient;

const VARIABLE: &str = "CUTOVER_LOCK_TOKEN";

/// The commands that leave replicas and revisions alone, and so may run in the middle of a rollout.
const SHARING_COMMANDS: [&str; 4] = ["maintenance", "backup", "restore", "prune"];

/// The connections that take locks keep it. So in `ui`, which outlasts them, the next action has another.
static OWN: Mutex<Weak<String>> = Mutex::new(Weak::new());

fn own() -> Arc<String> {
    let mut own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
    let token = own.upgrade().unwrap_or_else(|| Arc::new(format!("{:032x}", fastrand::u128(..))));
    *own = Arc::downgrade(&token);
    token
}

fn outer_tokens() -> Vec<String> {
    std::env::var(VARIABLE).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

/// The variable of a step. It has the tokens of the outer commands too, if a step started this one.
pub(super) fn variable() -> (String, String) {
    let mut tokens = outer_tokens();
    tokens.push(own().to_string());
    (VARIABLE.to_owned(), tokens.join(" "))
}

/// Comes before a lock. An agent that does not know the call lets no command in under another's lock.
pub async fn identify(client: &AgentClient, command: &str) {
    let outer_tokens = outer_tokens();
    let is_nested = !outer_tokens.is_empty();
    let call = Identify {
        command: command.to_owned(),
        token: client.lock_token.get_or_init(own).to_string(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_lasts_only_while_it_is_kept() {
        let kept = own();
        let text = kept.to_string();
        assert!(variable().1.ends_with(&text));
        drop(kept);
        assert!(!variable().1.ends_with(&text));
    }
}
