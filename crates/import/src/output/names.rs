//! Turns another tool's names and paths into valid names of services and volumes.

const MAX_NAME: usize = 63;

/// The nearest text that is valid as the name of a group or a service.
pub(crate) fn to_name(text: &str) -> String {
    let mut name = String::new();
    for c in text.chars() {
        if c.is_ascii_alphanumeric() {
            name.push(c);
        } else if name.ends_with(|c: char| c.is_ascii_alphanumeric()) {
            name.push(if c == '_' { c } else { '-' });
        }
    }
    name.truncate(MAX_NAME);
    name.trim_end_matches(['-', '_']).to_owned()
}

/// `/app/uploads` of `web` is `web-app-uploads`. The whole path keeps two such folders apart.
pub(crate) fn volume_name(owner: &str, path: &str) -> String {
    to_name(&format!("{owner}{}", path.to_lowercase().replace('_', "-")))
}
