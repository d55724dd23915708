//! Reads `rollout.shadow`.

use super::probes::parse_path;
use super::verify::parse_switch;
use crate::invalid::not_a;
use crate::model::units::parse_nonzero_duration;
use crate::yaml::Block;
use crate::{Invalid, Shadow};

const MAX_PATHS: usize = 50;

/// `has_overlap` says that old replicas go on serving beside the new ones.
pub(super) fn read(rollout: &Block, has_proxy: bool, has_overlap: bool) -> Option<Shadow> {
    let field = rollout.filled("shadow")?;
    let shadow = if field.scalar().is_some() {
        field.parse(parse_switch)?.then(Shadow::default)?
    } else {
        settings(&field.block("rollout.shadow")?)
    };
    if !has_proxy {
        let message = "`rollout.shadow` needs a proxy to send its requests";
        field.refuse(message, "add a `proxy` block, or remove it");
    } else if shadow.copies_traffic && !has_overlap {
        field.refuse(
            "`rollout.shadow` compares users' requests with the old revision's answers, and this \
             service stops an old replica before it starts the new one",
            "write `shadow: {requests: [/], copy_traffic: false}`, or remove it",
        );
    }
    Some(shadow)
}

fn settings(block: &Block) -> Shadow {
    let paths = |key: &str, parse: fn(&str) -> Result<String, Invalid>| -> Vec<String> {
        let items = block.filled(key).map(|list| list.items_up_to(MAX_PATHS, "paths"));
        items.unwrap_or_default().iter().filter_map(|item| item.parse(parse)).collect()
    };
    let default = Shadow::default();
    let shadow = Shadow {
        duration: block.parse("for", parse_nonzero_duration).unwrap_or(default.duration),
        requests: paths("requests", parse_path),
        copies_traffic: block.boolean("copy_traffic").unwrap_or(default.copies_traffic),
        excluded: paths("exclude", parse_prefix),
    };
    if !shadow.copies_traffic && block.items("requests").is_empty() {
        let message = "with `copy_traffic: false` and no `requests`, `shadow` has nothing to send";
        block.error("copy_traffic", message, "list some paths, as in `requests: [/]`");
    }
    shadow
}

/// Returns it without a final `/`.
fn parse_prefix(text: &str) -> Result<String, Invalid> {
    if text.contains(['?', '*']) {
        let hint = "write a path with no `?` or `*`: all that is below it is excluded too";
        return Err(not_a("the start of a path", text, hint));
    }
    Ok(parse_path(text)?.trim_end_matches('/').to_owned())
}
