//! Reads and sets the cookie that keeps a client on one replica.

use hyper::header::HeaderMap;

use crate::message::{caching, cookies};
use crate::routing::{Rules, StickyId};

pub fn read(rules: &Rules, request: &HeaderMap) -> Option<StickyId> {
    let parse = |value| u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok();
    cookies(request, &rules.sticky_cookie).find_map(parse).map(StickyId)
}

pub fn set(rules: &Rules, StickyId(sticky_id): StickyId, is_https: bool, response: &mut HeaderMap) {
    let secure = if is_https { "; Secure" } else { "" };
    let cookie =
        format!("{}={sticky_id:x}; Path=/; HttpOnly; SameSite=Lax{secure}", rules.sticky_cookie);
    caching::set_cookie(response, cookie);
}
