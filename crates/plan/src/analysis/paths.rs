//! Groups request paths that differ only in an ID, and finds the parts of one that may be secret.

const MAX_LENGTH: usize = 200;
const MIN_TOKEN: usize = 16;
/// An ID that follows one of these in a path usually grants something, as in `/reset/ID`.
const GRANTING_WORDS: [&str; 13] = [
    "activat",
    "auth",
    "confirm",
    "invit",
    "key",
    "login",
    "magic",
    "reset",
    "secret",
    "session",
    "token",
    "unsubscribe",
    "verif",
];

/// The path with `:id` for each ID: `/orders/17/items` gives `/orders/:id/items`.
pub fn path_pattern(path: &str) -> String {
    let mut pattern = String::with_capacity(path.len());
    for segment in path.split('/').skip(1) {
        let (stem, extension) = split_extension(segment);
        pattern.extend(["/", if is_id(stem) { ":id" } else { stem }, extension]);
    }
    shortened(&pattern)
}

/// The path as it may be shown: of bounded length, and as its pattern if it may hold a secret.
pub fn shown_path(path: &str) -> String {
    if may_hold_secret(path) { path_pattern(path) } else { shortened(path) }
}

pub fn may_hold_secret(path: &str) -> bool {
    grants_access(path)
        || path.split('/').map(|segment| split_extension(segment).0).any(is_opaque_segment)
}

/// Whether it looks like a link that was sent to one user, and that may work only once.
pub fn grants_access(path: &str) -> bool {
    let is_granting = |segment: &str| {
        let word = segment.to_ascii_lowercase();
        !word.starts_with("author") && GRANTING_WORDS.iter().any(|known| word.contains(known))
    };
    path.split('/').skip_while(|segment| !is_granting(segment)).skip(1).any(is_id)
}

/// Whether it looks random, and is long enough not to be guessed. A slug does not.
pub fn looks_like_token(text: &str) -> bool {
    let count = |word: &str, test: fn(&u8) -> bool| word.bytes().filter(test).count();
    let is_random = |word: &str| {
        let (digits, capitals) =
            (count(word, u8::is_ascii_digit), count(word, u8::is_ascii_uppercase));
        word.len() >= 32
            || (word.len() >= 8 && digits > 0 && digits < word.len())
            || (capitals >= 5 && capitals + digits < word.len())
    };
    text.len() >= MIN_TOKEN && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// Whether it names a file such as a script, whose name may change with each release.
pub(super) fn is_file(path: &str) -> bool {
    let (_, extension) = split_extension(path.rsplit('/').next().unwrap_or(path));
    !["", ".html", ".php"].contains(&extension)
}

/// A UUID is far more often the name of a record than a secret.
fn is_opaque_segment(segment: &str) -> bool {
    let is_uuid = segment.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    segment.contains([';', '=']) || (looks_like_token(segment) && !is_uuid)
}

fn is_id(segment: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_hex = segment.len() >= 6
        && segment.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        && segment.bytes().any(|byte| byte.is_ascii_digit());
    // `17-blue-shirt` is as much an ID as `17`.
    is_hex || segment.split('-').next().is_some_and(is_number) || is_opaque_segment(segment)
}

/// The extension comes with its dot.
fn split_extension(segment: &str) -> (&str, &str) {
    let is_extension = |text: &str| {
        text.len() <= 5
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    match segment.rsplit_once('.') {
        Some((stem, extension)) if is_extension(extension) => segment.split_at(stem.len()),
        _ => (segment, ""),
    }
}

/// A client chooses the text, and a terminal shows it.
fn shortened(path: &str) -> String {
    path.chars().filter(|c| !c.is_control()).take(MAX_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_grouped_and_tokens_are_found() {
        for (path, pattern, is_secret) in [
            ("/", "/", false),
            ("/api/v2/page7/", "/api/v2/page7/", false),
            ("/orders/17/items/2.json", "/orders/:id/items/:id.json", false),
            ("/shirts/17-blue", "/shirts/:id", false),
            ("/authors/17", "/authors/:id", false),
            ("/blog/how-to-deploy-in-2024", "/blog/how-to-deploy-in-2024", false),
            ("/u/123e4567-e89b-12d3-a456-426614174000", "/u/:id", false),
            ("/invite/123e4567-e89b-12d3-a456-426614174000", "/invite/:id", true),
            ("/password-reset/481516", "/password-reset/:id", true),
            ("/s/kJhGtRfDeSwQaZxCvB", "/s/:id", true),
            ("/app.3f2a9c1d4e5b6a7c.js", "/:id.js", true),
            ("/cart;jsessionid=1", "/:id", true),
        ] {
            assert_eq!((&*path_pattern(path), may_hold_secret(path)), (pattern, is_secret));
            assert_eq!(shown_path(path), if is_secret { pattern } else { path });
        }
        assert_eq!(shown_path(&"/é".repeat(500)).chars().count(), MAX_LENGTH);
    }
}
