//! Finds the fields of a request that a later release added, and that this one would ignore.
//!
//! An empty field asks for nothing, and is accepted. So a new field must mean "as before" when it
//! is null, false or empty, and must be left out at any other default.

use serde::Serialize;
use serde_json::Value;

/// The path of the first field of `sent` that `read`, which was made from it, has lost.
pub fn lost_field(sent: &Value, read: &impl Serialize) -> Option<String> {
    let mut path = lost(sent, &serde_json::to_value(read).unwrap_or_default())?;
    path.reverse();
    Some(path.join("."))
}

/// Returns the path with its innermost key first.
fn lost<'a>(sent: &'a Value, kept: &Value) -> Option<Vec<&'a str>> {
    match sent {
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(at, item)| lost(item, &kept[at]))
        }
        Value::Object(fields) => fields.iter().find_map(|(key, value)| {
            let mut path = match kept.get(key) {
                Some(kept) => lost(value, kept)?,
                None if is_empty(value) => return None,
                None => Vec::new(),
            };
            path.push(key);
            Some(path)
        }),
        _ => None,
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Bool(true) | Value::Number(_) => false,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_field_that_says_something_is_missed() {
        let read = json!({"ports": [{"host": 1}, {"host": 2}], "added": 7});
        for (value, is_missed) in [
            (json!([null, false, "", [], {}]), false),
            (json!([true, 0, "x", [false], {"on": false}]), true),
        ] {
            for value in value.as_array().unwrap() {
                let sent = json!({"ports": [{"host": 1}, {"host": 2, "new": value}]});
                assert_eq!(lost_field(&sent, &read).as_deref(), is_missed.then_some("ports.new"));
            }
        }
    }
}
