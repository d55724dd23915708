//! The cookie that keeps a client on one replica.

use hyper::header::HeaderMap;

use crate::routing::{Mark, Rules};
use crate::traffic::caching;
use crate::traffic::placement::cookies;

pub fn read(rules: &Rules, request: &HeaderMap) -> Option<Mark> {
    let parse = |value| u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok();
    cookies(request, &rules.sticky_cookie).find_map(parse).map(Mark)
}

pub fn set(rules: &Rules, Mark(mark): Mark, is_https: bool, response: &mut HeaderMap) {
    let secure = if is_https { "; Secure" } else { "" };
    let cookie =
        format!("{}={mark:x}; Path=/; HttpOnly; SameSite=Lax{secure}", rules.sticky_cookie);
    caching::set_cookie(response, cookie);
}
