//! Where a request came from, and whose word is taken for it.

use std::net::{IpAddr, SocketAddr};

use cutover_spec::ProxyOptions;
use hyper::header::{FORWARDED, HeaderMap, HeaderName, HeaderValue};

use super::client::Client;
use super::headers::{remove_where, tokens};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Writes the forwarding headers, and returns the client's address.
pub fn declare(
    client: &Client,
    options: &ProxyOptions,
    host: &HeaderValue,
    headers: &mut HeaderMap,
) -> IpAddr {
    let (mut address, mut text) = (client.peer, client.address.clone());
    if options.trusts(client.peer) {
        let proxies;
        (address, proxies) = behind_proxies(client.peer, options, headers);
        text = HeaderValue::try_from(address.to_string()).unwrap_or(text);
        keep_what_the_proxy_wrote(headers, address, &text, proxies);
    } else {
        remove_claims(headers);
    }
    // One address, so that an app may read the list from either end.
    headers.insert(&FORWARDED_FOR, text);
    headers.entry(&FORWARDED_HOST).or_insert_with(|| host.clone());
    let (https, http) =
        const { (HeaderValue::from_static("https"), HeaderValue::from_static("http")) };
    headers.entry(&FORWARDED_PROTO).or_insert(if client.is_tls { https } else { http });
    address
}

/// Whether the client used HTTPS, here or at a trusted proxy. It reads what [`declare`] wrote.
pub fn is_https(headers: &HeaderMap) -> bool {
    tokens(headers, &FORWARDED_PROTO).next().is_some_and(|it| it.eq_ignore_ascii_case(b"https"))
}

pub fn remove_claims(headers: &mut HeaderMap) {
    remove_where(headers, is_claim);
}

/// A proxy in front writes a few forwarding headers, and passes on the others as its client sent them.
/// Frameworks differ in which they prefer, so none may contradict those few.
fn keep_what_the_proxy_wrote(
    headers: &mut HeaderMap,
    address: IpAddr,
    text: &HeaderValue,
    proxies: usize,
) {
    let has_proto = headers.contains_key(&FORWARDED_PROTO);
    remove_where(headers, |name| {
        (name.contains('_') && is_claim(name)) || (has_proto && is_other_name_for_scheme(name))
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
        if is_other_name_for_address(name.as_str()) {
            *value = text.clone();
        }
    }
    // These hold one value each. Where proxies append to one, that of the outermost tells of the client.
    for name in [&FORWARDED_PROTO, &FORWARDED_HOST, &FORWARDED_PORT, &FORWARDED_PREFIX] {
        let outermost = tokens(headers, name).count().saturating_sub(proxies.max(1));
        let value = tokens(headers, name).nth(outermost).map(HeaderValue::from_bytes);
        if let Some(Ok(value)) = value {
            headers.insert(name, value);
        }
    }
    // A proxy that adds a header, and does not replace it, puts its line after the client's.
    let is_repeated = |name: &&HeaderName| headers.get_all(*name).iter().nth(1).is_some();
    let claims = headers.keys().filter(|name| is_claim(name.as_str()));
    for name in claims.filter(is_repeated).cloned().collect::<Vec<_>>() {
        if let Some(last) = headers.get_all(&name).iter().next_back().cloned() {
            headers.insert(name, last);
        }
    }
}

/// Each proxy adds its own peer on the right, so a hop is believed while all after it are trusted.
/// Gives the client, and the number of proxies between it and this one.
fn behind_proxies(peer: IpAddr, options: &ProxyOptions, headers: &HeaderMap) -> (IpAddr, usize) {
    let hops: Vec<_> = if headers.contains_key(&FORWARDED_FOR) {
        tokens(headers, &FORWARDED_FOR).map(parse_hop).collect()
    } else if headers.contains_key(FORWARDED) {
        tokens(headers, &FORWARDED).map(parse_element).collect()
    } else {
        tokens(headers, &REAL_IP).map(parse_hop).collect()
    };
    let (mut address, mut proxies) = (peer, 0);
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
    let pair = pairs.find(|it| it.get(..4).is_some_and(|key| key.eq_ignore_ascii_case(b"for=")))?;
    parse_hop(&pair[4..])
}

fn parse_hop(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?.trim_matches('"');
    let with_port = text.parse::<SocketAddr>().map(|socket| socket.ip());
    let address = with_port.or_else(|_| text.trim_matches(['[', ']']).parse());
    address.ok().map(|address| address.to_canonical())
}

/// The names by which frameworks learn a client's address, scheme or host. Servers in the manner of
/// CGI read `_` and `-` alike.
fn is_claim(name: &str) -> bool {
    if name.contains('_') {
        return is_claim(&name.replace('_', "-"));
    }
    name.starts_with("x-forwarded-")
        || name == "forwarded"
        || is_other_name_for_address(name)
        || is_other_name_for_scheme(name)
}

fn is_other_name_for_address(name: &str) -> bool {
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

fn is_other_name_for_scheme(name: &str) -> bool {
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
        let [proxy, client]: [IpAddr; 2] = ["10.0.0.1", "192.0.2.7"].map(|it| it.parse().unwrap());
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
                assert_eq!(behind_proxies(proxy, &options, &headers).0, client);
                assert_eq!(behind_proxies(client, &options, &headers).0, client);
            }
        });
    }
}
