//! Checks HTTP basic authentication.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cutover_protocol::rules::BasicAuthHashes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::message::ProxyError;

const FORWARDED_USER: HeaderName = HeaderName::from_static("x-forwarded-user");

/// The app gets the user's name, and not the password, which it might log.
pub fn check(logins: &BasicAuthHashes, headers: &mut HeaderMap) -> Result<(), ProxyError> {
    let credentials = headers.remove(AUTHORIZATION).as_ref().and_then(decode);
    let credentials =
        credentials.filter(|given| logins.admit(given)).ok_or(ProxyError::Unauthorized)?;
    let user = credentials.split(|byte| *byte == b':').next().unwrap_or_default();
    let user = HeaderValue::from_bytes(user).map_err(|_| ProxyError::Unauthorized)?;
    headers.insert(FORWARDED_USER, user);
    Ok(())
}

fn decode(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then(|| BASE64_STANDARD.decode(encoded.trim()).ok())?
}
