//! Finds the client's address behind trusted proxies, and writes the `X-Forwarded-*` headers.

use std::net::{IpAddr, SocketAddr};

use cutover_spec::ProxyOptions;
use hyper::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};

use super::{remove_where, tokens};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// The other end of a client's connection, which may be a proxy in front.
pub struct Remote {
    pub ip: IpAddr,
    /// `ip`, formatted once for `X-Forwarded-For`.
    pub ip_header: HeaderValue,
    pub is_tls: bool,
}

/// Writes the forwarding headers, and returns the client's address.
pub fn set_headers(
    remote: &Remote,
    options: &ProxyOptions,
    host: &HeaderValue,
    headers: &mut HeaderMap,
) -> IpAddr {
    let (mut address, mut text) = (remote.ip, remote.ip_header.clone());
    if options.trusts(remote.ip) {
        let proxies;
        (address, proxies) = client_behind_proxies(remote.ip, options, headers);
        text = HeaderValue::try_from(address.to_string()).unwrap_or(text);
        sanitize_trusted(headers, address, &text, proxies);
    } else {
        remove_headers(headers);
    }
    // One address, so that an app may read the list from either end.
    headers.insert(&FORWARDED_FOR, text);
    headers.entry(&FORWARDED_HOST).or_insert_with(|| host.clone());
    let (https, http) =
        const { (HeaderValue::from_static("https"), HeaderValue::from_static("http")) };
    headers.entry(&FORWARDED_PROTO).or_insert(if remote.is_tls { https } else { http });
    address
}

/// Whether the client used HTTPS, here or at a trusted proxy. It reads what [`set_headers`] wrote.
pub fn is_https(headers: &HeaderMap) -> bool {
    tokens(headers, &FORWARDED_PROTO)
        .next()
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"https"))
}

pub fn remove_headers(headers: &mut HeaderMap) {
    remove_where(headers, is_forwarding_header);
}

/// A proxy in front writes a few forwarding headers, and passes on the others as its client sent them.
/// Frameworks differ in which they prefer, so none may contradict those few.
fn sanitize_trusted(headers: &mut HeaderMap, address: IpAddr, text: &HeaderValue, proxies: usize) {
    let has_proto = headers.contains_key(&FORWARDED_PROTO);
    remove_where(headers, |name| {
        (name.contains('_') && is_forwarding_header(name)) || (has_proto && is_scheme_alias(name))
    });
    let own_element = tokens(headers, &FORWARDED)
        .filter(|element| parse_element(element) == Some(address))
        .last()
        .and_then(|element| HeaderValue::from_bytes(element).ok());
    match own_element {
        Some(element) if !headers.contains_key(&FORWARDED_FOR) => {
            headers.insert(FORWARDED, element)
        }
        _ => headers.remove(FORWARDED),
    };
    for (name, value) in headers.iter_mut() {
        if is_address_alias(name.as_str()) {
            *value = text.clone();
        }
    }
    // These hold one value each. If proxies append to one, the outermost proxy's value is kept.
    for name in [&FORWARDED_PROTO, &FORWARDED_HOST, &FORWARDED_PORT, &FORWARDED_PREFIX] {
        let outermost = tokens(headers, name).count().saturating_sub(proxies.max(1));
        let value = tokens(headers, name).nth(outermost).map(HeaderValue::from_bytes);
        if let Some(Ok(value)) = value {
            headers.insert(name, value);
        }
    }
    // A proxy that adds a header, and does not replace it, puts its line after the client's.
    let is_repeated = |name: &&HeaderName| headers.get_all(*name).iter().nth(1).is_some();
    let forwarding = headers.keys().filter(|name| is_forwarding_header(name.as_str()));
    for name in forwarding.filter(is_repeated).cloned().collect::<Vec<_>>() {
        if let Some(last) = headers.get_all(&name).iter().next_back().cloned() {
            headers.insert(name, last);
        }
    }
}

/// Each proxy appends its own peer, so a hop is believed while all hops after it are trusted.
/// Returns the client, and the number of proxies between it and this one.
fn client_behind_proxies(
    remote: IpAddr,
    options: &ProxyOptions,
    headers: &HeaderMap,
) -> (IpAddr, usize) {
    let hops: Vec<_> = if headers.contains_key(&FORWARDED_FOR) {
        tokens(headers, &FORWARDED_FOR).map(parse_hop).collect()
    } else if headers.contains_key(FORWARDED) {
        tokens(headers, &FORWARDED).map(parse_element).collect()
    } else {
        tokens(headers, &REAL_IP).map(parse_hop).collect()
    };
    let (mut address, mut proxies) = (remote, 0);
    for hop in hops.into_iter().rev() {
        match hop {
            Some(hop) if options.trusts(address) => (address, proxies) = (hop, proxies + 1),
            _ => break,
        }
    }
    (address, proxies)
}

/// One element of `Forwarded`, such as `for="[2001:db8::1]:4711";proto=https`.
fn parse_element(element: &[u8]) -> Option<IpAddr> {
    let mut pairs = element.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
    let pair =
        pairs.find(|pair| pair.get(..4).is_some_and(|key| key.eq_ignore_ascii_case(b"for=")))?;
    parse_hop(&pair[4..])
}

fn parse_hop(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?.trim_matches('"');
    let with_port = text.parse::<SocketAddr>().map(|socket| socket.ip());
    let address = with_port.or_else(|_| text.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

/// The headers from which frameworks read a client's address, scheme or host. CGI-style servers
/// treat `_` and `-` alike.
fn is_forwarding_header(name: &str) -> bool {
    if name.contains('_') {
        return is_forwarding_header(&name.replace('_', "-"));
    }
    name.starts_with("x-forwarded-")
        || name == "forwarded"
        || is_address_alias(name)
        || is_scheme_alias(name)
}

fn is_address_alias(name: &str) -> bool {
    matches!(
        name,
        "forwarded-for"
            | "x-forwarded"
            | "x-original-forwarded-for"
            | "x-real-ip"
            | "client-ip"
            | "x-client-ip"
            | "x-cluster-client-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
            | "cf-connecting-ipv6"
            | "cf-pseudo-ipv4"
            | "fastly-client-ip"
            | "fly-client-ip"
            | "x-appengine-user-ip"
            | "x-envoy-external-address"
    )
}

fn is_scheme_alias(name: &str) -> bool {
    matches!(
        name,
        "x-forwarded-ssl"
            | "x-forwarded-scheme"
            | "x-forwarded-protocol"
            | "cf-visitor"
            | "front-end-https"
            | "x-scheme"
            | "x-url-scheme"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_client_claims_hides_the_hop_that_a_proxy_adds() {
        let options = ProxyOptions {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            ..ProxyOptions::default()
        };
        let [proxy, client]: [IpAddr; 2] =
            ["10.0.0.1", "192.0.2.7"].map(|text| text.parse().unwrap());
        let seeds = [
            "198.51.100.1, 10.0.0.2:80, [::ffff:10.0.0.3]",
            "for=\"[2001:db8::1]:4711\";proto=https, For=10.0.0.2",
        ];
        cutover_testkit::fuzz::bytes(500, &seeds, |claim| {
            for (name, added) in
                [(FORWARDED_FOR.clone(), ", 192.0.2.7"), (FORWARDED, ", for=192.0.2.7")]
            {
                let Ok(value) = HeaderValue::from_bytes(&[claim, added.as_bytes()].concat()) else {
                    return;
                };
                let headers = HeaderMap::from_iter([(name, value)]);
                assert_eq!(client_behind_proxies(proxy, &options, &headers).0, client);
                assert_eq!(client_behind_proxies(client, &options, &headers).0, client);
            }
        });
    }
}
