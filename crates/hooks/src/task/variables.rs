//! Expands `$NAME`, `${NAME}` and `$$` in text that no shell reads.

use std::collections::BTreeMap;

use cutover_protocol::Failure;
use cutover_protocol::bridge::{BUILD_VARIABLE, BUNDLE_VARIABLE};

use crate::context::failed;

/// These are hidden from steps, because they would mislead a cutover that a step starts.
pub const OWN_VARIABLES: [&str; 2] = [BUNDLE_VARIABLE, BUILD_VARIABLE];

/// A task's variables, and behind them the runner's.
#[derive(Clone, Copy)]
pub struct Variables<'a>(pub &'a BTreeMap<String, String>);

impl Variables<'_> {
    pub fn expand(self, text: &str) -> Result<String, Failure> {
        self.expand_with(text, |_, value| Ok(value))
    }

    /// `encode` gets each variable's name and value. What it gives is not expanded again.
    pub fn expand_with(
        self,
        mut text: &str,
        encode: impl Fn(&str, String) -> Result<String, Failure>,
    ) -> Result<String, Failure> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded += before;
            let (name, rest) = reference(after)?;
            match name {
                "" => expanded.push('$'),
                name => expanded += &encode(name, self.value(name)?)?,
            }
            text = rest;
        }
        Ok(expanded + text)
    }

    fn value(self, name: &str) -> Result<String, Failure> {
        let inherited = if OWN_VARIABLES.contains(&name) { None } else { std::env::var(name).ok() };
        self.0.get(name).cloned().or(inherited).ok_or_else(|| {
            failed(format!("the variable `{name}` is not set"))
                .hint("`register` it in an earlier step, or write `$$` for a dollar sign")
        })
    }
}

/// Splits what follows a `$` into a name and the rest. With no name, the `$` stands for itself.
fn reference(text: &str) -> Result<(&str, &str), Failure> {
    if let Some(rest) = text.strip_prefix('$') {
        return Ok(("", rest));
    }
    let Some(braced) = text.strip_prefix('{') else { return Ok(split_name(text)) };
    let (name, rest) = split_name(braced);
    match rest.strip_prefix('}') {
        Some(rest) if !name.is_empty() => Ok((name, rest)),
        _ => Err(failed("a `${` is not followed by a name and `}`")
            .hint("write `${NAME}`, or `$$` for a dollar sign")),
    }
}

fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    text.split_at(end.unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_through_a_variable_or_doubled_dollars_as_it_is() {
        cutover_testkit::fuzz::text(500, &["a $A ${A}b $$ $1 $"], |text| {
            let own = BTreeMap::from([("A".to_owned(), text.to_owned())]);
            let variables = Variables(&own);
            variables.expand(text).ok();
            assert_eq!(variables.expand("${A}").unwrap(), text);
            assert_eq!(variables.expand(&text.replace('$', "$$")).unwrap(), text);
        });
    }
}
