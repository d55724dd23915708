//! Reads the proxy's rules for public requests. No message here quotes a password.

use std::collections::BTreeMap;

use super::env::secret_source;
use crate::invalid::not_a;
use crate::yaml::{Block, Field};
use crate::{
    Assets, ErrorPages, Invalid, Proxy, ProxyRules, RuntimeKind, Secret, SecretSource, below,
};

const KEYS: [&str; 8] = [
    "path",
    "strip_path",
    "canonical_host",
    "basic_auth",
    "compress",
    "sticky",
    "assets",
    "error_pages",
];
const MAX_PATH: usize = 255;
const MAX_USERS: usize = 100;
/// Each page travels with every change of the route.
const MAX_PAGE: usize = 64 << 10;

pub(super) type PasswordSources = BTreeMap<String, SecretSource>;

/// Fills in the rules of an enabled proxy, and returns where its passwords are fetched from.
/// The canonical host name is put first, since probes send the first.
pub(super) fn read(block: &Block, proxy: &mut Proxy, runtime: RuntimeKind) -> PasswordSources {
    if block.filled("host").is_none() {
        forbid(block);
        return PasswordSources::new();
    }
    let path = block.parse("path", parse_prefix);
    let strips_path = block.boolean("strip_path").unwrap_or(false);
    if strips_path && block.get("path").is_none() {
        block.refuse(
            "strip_path",
            "`proxy.strip_path` has no `path` to strip",
            "add `path`, or remove it",
        );
    }
    let path = path.unwrap_or_default();
    let sources = block.get("basic_auth").map(password_sources).unwrap_or_default();
    proxy.rules = ProxyRules {
        strips_path: strips_path && !path.is_empty(),
        canonical_host: block.parse("canonical_host", |name| put_first(name, &mut proxy.hosts)),
        passwords: sources.keys().map(|user| (user.clone(), Secret::new(""))).collect(),
        compresses: block.boolean("compress").unwrap_or(false),
        is_sticky: block.boolean("sticky").unwrap_or(false),
        assets: block.filled("assets").and_then(|field| assets(field, &path, runtime)),
        pages: block.filled("error_pages").and_then(pages).unwrap_or_default(),
        path,
    };
    sources
}

/// Refuses these keys for a service that has no public route.
fn forbid(block: &Block) {
    for field in KEYS.iter().filter_map(|key| block.filled(key)) {
        let message =
            format!("{} applies to public requests, and there is no `host`", field.name());
        field.refuse(&message, "add `host`, or remove it");
    }
}

fn parse_prefix(text: &str) -> Result<String, Invalid> {
    let prefix = text.strip_suffix('/').unwrap_or(text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~@+".contains(c);
    let hint = if !text.starts_with('/') {
        "start it with `/`, and leave out the scheme and the host"
    } else if text.len() > MAX_PATH {
        "use at most 255 characters"
    } else if text.contains('*') {
        "leave out the `*`: a prefix covers all that is below it"
    } else if !prefix.chars().all(is_plain) {
        "use letters, digits and `-._~@+`"
    } else if prefix.split('/').skip(1).any(|segment| matches!(segment, "" | "." | "..")) {
        "write it with no `//`, `.` or `..`"
    } else if below("/.cutover", prefix).is_some() {
        "choose another: `/.cutover` is the proxy's own"
    } else {
        return Ok(prefix.to_owned());
    };
    Err(not_a("a path prefix", text, hint))
}

fn put_first(text: &str, hosts: &mut [String]) -> Result<String, Invalid> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let Some(index) = hosts.iter().position(|host| *host == name && !host.contains('*')) else {
        let hint = "list it under `host` too, written out with no wildcard";
        return Err(not_a("one of the names of `proxy.host`", text, hint));
    };
    hosts[..=index].rotate_right(1);
    Ok(name)
}

/// An empty `basic_auth` is an error, so that commenting out its users does not open the site.
fn password_sources(field: &Field) -> PasswordSources {
    let Some(users) = field.entries() else { return PasswordSources::new() };
    if !(1..=MAX_USERS).contains(&users.len()) {
        let message = format!("`proxy.basic_auth` needs from 1 to {MAX_USERS} users");
        field.refuse(&message, "write `USER: {env: NAME}` for each, or remove it");
        return PasswordSources::new();
    }
    let mut sources = PasswordSources::new();
    for (user, entry) in users {
        let is_plain = user.chars().all(|c| c.is_ascii_graphic() && c != ':');
        if !is_plain || !(1..=255).contains(&user.len()) {
            let hint = "write `USER: {env: NAME}`, with a name of ASCII and no space or `:`";
            entry.refuse("this is not a valid user name", hint);
        } else if let Some(source) = secret_source(&entry) {
            sources.insert(user.to_owned(), source);
        }
    }
    sources
}

fn assets(field: &Field, prefix: &str, runtime: RuntimeKind) -> Option<Assets> {
    let block = field.block("proxy.assets")?;
    let hint = "write the start of their URLs, as in `path: /assets`";
    let path = block.parse_required("path", hint, |text| parse_assets_path(text, prefix));
    let hint = "write their folder, as in `from: /app/public/assets`";
    let from = block.parse_required("from", hint, |text| parse_folder(text, runtime));
    let is_immutable = block.boolean("immutable").unwrap_or_default();
    Some(Assets { path: path?, from: from?, is_immutable })
}

fn parse_assets_path(text: &str, prefix: &str) -> Result<String, Invalid> {
    let path = parse_prefix(text)?;
    if below(prefix, &path).is_none() {
        let hint = format!("write it as a client asks for it, as in `{prefix}{path}`");
        return Err(not_a("below `proxy.path`", text, &hint));
    }
    Ok(path)
}

fn parse_folder(text: &str, runtime: RuntimeKind) -> Result<String, Invalid> {
    let hint = if text.split('/').all(|part| matches!(part, "" | "." | "..")) {
        "name the folder that holds only the static files: all in it becomes public"
    } else if runtime == RuntimeKind::Docker && !text.starts_with('/') {
        "write its whole path in the image, as in `/app/public/assets`"
    } else {
        return Ok(text.trim_end_matches('/').to_owned());
    };
    Err(not_a("a folder of assets", text, hint))
}

fn pages(field: &Field) -> Option<ErrorPages> {
    const KIND: &str = "proxy.error_pages";
    let block = field.block(KIND)?;
    let mut by_status = BTreeMap::new();
    for key in field.reader.vocabulary.keys(KIND) {
        if let Some(page) = block.get(key).and_then(page) {
            by_status.insert((*key).to_owned(), page);
        }
    }
    Some(ErrorPages { maintenance: by_status.remove("maintenance"), by_status })
}

fn page(field: &Field) -> Option<String> {
    let text = field.file()?.text;
    if text.len() > MAX_PAGE {
        let message = format!("{} is larger than 64 KiB", field.name());
        field.error(&message, "make it smaller, and link to images in `proxy.assets`");
        return None;
    }
    Some(text)
}
