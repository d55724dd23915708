//! Reads the proxy's limits, trusted proxies, access log and metrics.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::ports::parse_listen;
use crate::invalid::not_a;
use crate::model::units::{parse_count, parse_nonzero_duration, parse_size};
use crate::yaml::{Block, Field};
use crate::{AppProtocol, ConnectionLimits, Invalid, Listen, ProxyOptions, RequestLimits};

const MAX_TRUSTED: usize = 256;

pub(super) fn read_protocol(proxy: &Block) -> AppProtocol {
    let choices = [("http1", AppProtocol::Http1), ("h2c", AppProtocol::H2c)];
    proxy.choice("protocol", &choices).unwrap_or_default()
}

pub(super) fn read(proxy: &Block, protocol: AppProtocol) -> ProxyOptions {
    let limits = proxy.filled("limits").and_then(|field| field.block("proxy.limits"));
    ProxyOptions {
        trusted_proxies: proxy.filled("trusted_proxies").map(read_trusted).unwrap_or_default(),
        request: limits.as_ref().map(read_request_limits).unwrap_or_default(),
        connection: limits.as_ref().map(read_connection_limits).unwrap_or_default(),
        access_log: proxy.boolean("access_log").unwrap_or(false),
        metrics: proxy.parse("metrics", parse_metrics),
        is_unbuffered: read_is_unbuffered(proxy, protocol),
    }
}

fn read_is_unbuffered(proxy: &Block, protocol: AppProtocol) -> bool {
    let buffer = proxy.boolean("buffer");
    if protocol == AppProtocol::Http1 {
        return buffer == Some(false);
    }
    if buffer == Some(true) {
        let message =
            "`proxy.buffer` does not apply to `protocol: h2c`, whose bodies always stream";
        proxy.refuse("buffer", message, "remove it");
    }
    false
}

fn read_trusted(field: &Field) -> Vec<IpNet> {
    let items = field.items();
    if items.len() > MAX_TRUSTED {
        let message = format!("`proxy.trusted_proxies` has more than {MAX_TRUSTED} entries");
        field.refuse(&message, "join them into networks, such as `10.0.0.0/8`");
        return Vec::new();
    }
    items.iter().filter_map(|item| item.parse(parse_network)).collect()
}

fn read_request_limits(limits: &Block) -> RequestLimits {
    let default = RequestLimits::default();
    RequestLimits {
        body_size: limits.parse("body_size", or_none(parse_body_size)).unwrap_or(default.body_size),
        app_timeout: limits
            .parse("app_timeout", or_none(parse_nonzero_duration))
            .unwrap_or(default.app_timeout),
    }
}

fn read_connection_limits(limits: &Block) -> ConnectionLimits {
    let default = ConnectionLimits::default();
    let timeout = |key| limits.parse(key, parse_nonzero_duration);
    let connections = limits.parse("connections", |text| parse_count(text, 100..=1_000_000));
    ConnectionLimits {
        connections: connections.unwrap_or(default.connections),
        header_size: limits.parse("header_size", parse_header_size).unwrap_or(default.header_size),
        header_timeout: timeout("header_timeout").unwrap_or(default.header_timeout),
        client_timeout: timeout("client_timeout").unwrap_or(default.client_timeout),
        idle_timeout: timeout("idle_timeout").unwrap_or(default.idle_timeout),
    }
}

fn or_none<T>(
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> impl Fn(&str) -> Result<Option<T>, Invalid> {
    move |text| if text == "none" { Ok(None) } else { parse(text).map(Some) }
}

/// Elsewhere 0 often means no limit, so it is not taken to forbid every body.
fn parse_body_size(text: &str) -> Result<u64, Invalid> {
    parse_size(text)
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| not_a("a size", text, "write it as `512K`, `10M` or `2G`, or `none`"))
}

fn parse_header_size(text: &str) -> Result<u32, Invalid> {
    parse_size(text)
        .and_then(|bytes| u32::try_from(bytes).ok())
        .filter(|bytes| (1 << 10..=1 << 20).contains(bytes))
        .ok_or_else(|| not_a("a size from 1K to 1M", text, "write one such as `16K`"))
}

fn parse_network(text: &str) -> Result<IpNet, Invalid> {
    let address = text.parse::<IpAddr>().map(|address| IpNet::from(address.to_canonical()));
    address.or_else(|_| text.parse()).map_err(|_| {
        not_a("an address or a network", text, "write it as `10.0.0.7`, `10.0.0.0/8` or `fd00::/8`")
    })
}

/// Metrics are public only where the file says so.
fn parse_metrics(text: &str) -> Result<Listen, Invalid> {
    let Listen { address, port } = parse_listen(text)?;
    Ok(Listen { address: address.or(Some(Ipv4Addr::LOCALHOST.into())), port })
}
