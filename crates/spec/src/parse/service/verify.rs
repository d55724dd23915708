//! Reads `rollout.verify` and `rollout.on_low_traffic`, which set the canary analysis.

use crate::invalid::not_a;
use crate::model::units::{parse_boolean, parse_count, parse_nonzero_duration, parse_share};
use crate::yaml::Block;
use crate::{Invalid, Verify};

const MAX_MIN_REQUESTS: u32 = 1_000_000;
const REQUEST_KEYS: [&str; 4] = ["max_error_rate", "max_p99", "min_requests", "on_low_traffic"];

pub(super) fn read(rollout: &Block, has_proxy: bool, has_steps: bool) -> Option<Verify> {
    let field = rollout.filled("verify");
    let (mut block, is_on) = match field {
        None => (None, has_steps),
        // A value that cannot be read was more likely meant to turn it on.
        Some(field) if field.scalar().is_some() => (None, field.parse(parse_switch) != Some(false)),
        Some(field) => (field.block("rollout.verify"), true),
    };
    let outer = rollout.get("on_low_traffic");
    if !is_on {
        if let Some(field) = field.filter(|_| has_steps) {
            let message = "`rollout.verify` cannot be off: each step of `traffic` is verified";
            field.error(message, "remove it, or remove `traffic`");
        } else if let Some(field) = outer {
            let message = "`rollout.on_low_traffic` has no verification to apply to";
            field.refuse(message, "add `verify: true`, or remove it");
        }
        return None;
    }

    if !has_proxy {
        let message = |key| format!("`{key}` needs a proxy: without one, only crashes can be seen");
        let hint = "remove it, or add a `proxy` block";
        if let Some(block) = &mut block {
            REQUEST_KEYS.into_iter().for_each(|key| block.forbid(key, &message(key), hint));
        }
        if let Some(field) = outer {
            field.refuse(&message("on_low_traffic"), hint);
        }
    }
    let inner = block.as_ref().and_then(|block| block.get("on_low_traffic"));
    if let (Some(field), Some(_)) = (outer, inner) {
        field.refuse("`on_low_traffic` is also set under `verify`", "remove one of the two");
    }
    let needs_traffic =
        inner.or(outer).and_then(|field| field.choice(&[("continue", false), ("fail", true)]));
    let verify = block.as_ref().map(limits).unwrap_or_default();
    Some(Verify { needs_traffic: needs_traffic.unwrap_or(verify.needs_traffic), ..verify })
}

pub(super) fn parse_switch(text: &str) -> Result<bool, Invalid> {
    let hint = "write `true`, `false`, or a block such as `{for: 30s}`";
    parse_boolean(text).map_err(|_| not_a("a boolean or a block", text, hint))
}

fn limits(block: &Block) -> Verify {
    let default = Verify::default();
    let max_error_rate = block.parse("max_error_rate", |text| parse_share(text, "1%"));
    let min_requests = block.parse("min_requests", |text| parse_count(text, 1..=MAX_MIN_REQUESTS));
    Verify {
        duration: block.parse("for", parse_nonzero_duration).unwrap_or(default.duration),
        max_error_rate: max_error_rate.unwrap_or(default.max_error_rate),
        max_p99: block.parse("max_p99", parse_nonzero_duration),
        min_requests: min_requests.unwrap_or(default.min_requests),
        ..default
    }
}
