//! Lists the texts that give a secret away: its lines, the passwords inside it, and their base64.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::MIN_LENGTH;

/// How the names of credentials end, in connection strings and in JSON.
const CREDENTIAL_NAMES: [&str; 8] =
    ["password", "passwd", "pass", "pwd", "secret", "token", "key", "signature"];
/// A URL's user of this length, with no password, is a token.
const MIN_TOKEN: usize = 16;
/// Where `openssl` and `base64` break their lines.
const BASE64_WIDTHS: [usize; 2] = [64, 76];

/// None is shorter than [`MIN_LENGTH`].
pub(super) fn of(secret: &str) -> Vec<String> {
    let mut values = vec![secret.trim().to_owned()];
    for password in url_passwords(secret).into_iter().chain(named_passwords(secret)) {
        values.push(percent_decode_str(password).decode_utf8_lossy().into_owned());
        values.push(password.to_owned());
    }
    if let Ok(json) = serde_json::from_str(secret) {
        add_json_passwords(&json, &mut values);
    }
    let mut forms = Vec::new();
    for value in values.iter().filter(|value| value.len() >= MIN_LENGTH) {
        // Output comes line by line, so each line of a secret is masked by itself.
        forms.extend(value.lines().map(|line| line.trim().to_owned()));
        forms.extend(base64_forms(value));
    }
    forms.retain(|form| form.len() >= MIN_LENGTH);
    forms
}

/// From `SCHEME://USER:PASSWORD@HOST`, and from the same with no scheme, as MySQL's drivers write it.
fn url_passwords(secret: &str) -> Vec<&str> {
    let mut passwords = Vec::new();
    for url in secret.split("://").flat_map(str::split_whitespace) {
        // A password may hold an `@` that is not escaped, and so may a path: both readings count.
        for (login, _) in [url.split_once('@'), url.rsplit_once('@')].into_iter().flatten() {
            match login.split_once(':') {
                Some((_, password)) if password.len() >= MIN_LENGTH => passwords.push(password),
                // One that is too short by itself is still masked beside its user.
                Some(_) => passwords.push(login),
                None if login.len() >= MIN_TOKEN => passwords.push(login),
                None => {}
            }
        }
    }
    passwords
}

/// From `password=VALUE`, in a URL's query and in the connection strings of libpq, ODBC and ADO.NET.
fn named_passwords(secret: &str) -> Vec<&str> {
    let mut passwords = Vec::new();
    for (at, _) in secret.match_indices('=') {
        if !is_credential(secret[..at].trim_end()) {
            continue;
        }
        let rest = secret[at + 1..].trim_start();
        let (value, ends): (_, &[&[char]]) = match rest.chars().next() {
            Some('\'') => (&rest[1..], &[&['\'']]),
            Some('"') => (&rest[1..], &[&['"']]),
            Some('{') => (&rest[1..], &[&['}']]),
            // Each of these formats ends a value in its own way.
            _ => (rest, &[&[';', '\n'], &['&', '\n'], &[',', '\n'], &[' ', '\n']]),
        };
        passwords.extend(ends.iter().filter_map(|end| value.split(*end).next()));
    }
    passwords
}

fn add_json_passwords(json: &Value, passwords: &mut Vec<String>) {
    for (name, value) in json.as_object().into_iter().flatten() {
        match value {
            Value::String(text) if is_credential(name) => passwords.push(text.clone()),
            _ => add_json_passwords(value, passwords),
        }
    }
}

fn is_credential(name: &str) -> bool {
    let ends_with = |ending: &&str| {
        let start = name.len().saturating_sub(ending.len());
        name.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes())
    };
    CREDENTIAL_NAMES.iter().any(ends_with)
}

/// Base64 encodes three bytes at a time, so a value inside a longer text has one of three encodings.
/// Of each, the characters that also depend on the bytes around the value are left out.
fn base64_forms(value: &str) -> Vec<String> {
    let whole = BASE64_STANDARD.encode(value);
    let mut forms = Vec::new();
    for width in BASE64_WIDTHS.into_iter().filter(|width| whole.len() > *width) {
        let lines = whole.as_bytes()[..value.len() * 4 / 3].chunks(width);
        forms.extend(lines.map(|line| String::from_utf8_lossy(line).into_owned()));
    }
    for offset in 0..3 {
        let encoded = BASE64_STANDARD.encode(" ".repeat(offset) + value);
        let own = &encoded[(offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3];
        forms.push(own.replace('+', "-").replace('/', "_"));
        forms.push(own.to_owned());
    }
    forms.push(whole);
    forms
}
