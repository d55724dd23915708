//! Asks on the terminal which secrets a rollback is to run with.

use std::sync::Arc;

use cutover_backend::{AskSecrets, SecretChoice};

use super::{Output, tell};

const QUESTION: &str = "Keep the current secrets, or bring back the old ones? Type `current` or `old`; nothing cancels.";

impl Output {
    /// None where nobody is there to answer.
    pub fn ask_secrets(&self) -> Option<AskSecrets> {
        if !self.is_attended {
            return None;
        }
        let live = self.live.clone();
        Some(Arc::new(move |difference| {
            if let Some(live) = &live {
                live.end();
            }
            tell(difference);
            loop {
                tell(QUESTION);
                let mut answer = String::new();
                std::io::stdin().read_line(&mut answer).ok()?;
                match answer.trim().to_lowercase().as_str() {
                    "c" | "current" => return Some(SecretChoice::Current),
                    "o" | "old" => return Some(SecretChoice::Old),
                    "" => return None,
                    _ => {}
                }
            }
        }))
    }
}
