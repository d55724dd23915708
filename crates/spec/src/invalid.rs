//! Says why a text is not a valid value, and how to fix it.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}; {hint}")]
pub struct Invalid {
    pub problem: String,
    pub hint: String,
}

impl Invalid {
    pub fn new(problem: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { problem: problem.into(), hint: hint.into() }
    }
}

pub(crate) fn not_a(what: &str, text: &str, hint: impl Into<String>) -> Invalid {
    Invalid::new(format!("`{}` is not {what}", text.escape_debug()), hint)
}

/// Returns the text if it is valid, and otherwise says that it is not `what`.
pub(crate) fn valid_if(
    is_valid: bool,
    what: &str,
    text: &str,
    hint: &str,
) -> Result<String, Invalid> {
    if is_valid { Ok(text.to_owned()) } else { Err(not_a(what, text, hint)) }
}
