//! Edits stored state as if an operator's clock had been ahead, since no test may set a real clock.

use std::fs;
use std::path::Path;

use serde_json::Value;

/// Moves the last change in a service's state file, and its newest revision, to the year 2100. The
/// agent must not be running. It gives that change's counter.
pub fn move_last_change_ahead(state: &Path) -> u64 {
    const MILLISECONDS: u64 = 4_102_444_800_000;
    let mut file: Value = fs::read_to_string(state).unwrap().parse().unwrap();
    for list in ["history", "releases"] {
        let last = file["data"][list].as_array_mut().unwrap().last_mut().unwrap();
        last["sequence"] = MILLISECONDS.into();
        if list == "history" {
            last["time"] = "2100-01-01T00:00:00Z".into();
        }
    }
    fs::write(state, file.to_string()).unwrap();
    MILLISECONDS
}
