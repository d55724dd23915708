//! The proxy's protocol, limits, trust, log and metrics.

use std::time::Duration;

use cutover_spec::{AppProtocol, ConnectionLimits, Listen, RequestLimits};

use crate::folder::Folder;

fn with(keys: &str) -> Folder {
    Folder::container(&format!("proxy: {{host: a.test, {keys}}}\n"))
}

#[test]
fn each_key_is_read() {
    let folder = with(
        "protocol: h2c, access_log: true, metrics: 9100, trusted_proxies: [10.0.0.0/8, '::1'], \
         limits: {header_size: 8K, body_size: 2G, connections: 500, header_timeout: 1, \
         client_timeout: 2, idle_timeout: 3, app_timeout: none}",
    );
    let proxy = folder.service().template.proxy.unwrap();
    let options = proxy.options;
    assert_eq!((proxy.protocol, options.access_log), (AppProtocol::H2c, true));
    assert_eq!(options.metrics, Some(Listen { port: 9100, ..Listen::LOCAL }));
    let trusted = ["10.1.2.3", "::1", "::2"].map(|peer| options.trusts(peer.parse().unwrap()));
    assert_eq!(trusted, [true, true, false]);
    assert_eq!(options.request, RequestLimits { body_size: Some(2 << 30), app_timeout: None });
    let connection = ConnectionLimits {
        connections: 500,
        header_size: 8192,
        header_timeout: Duration::from_secs(1),
        client_timeout: Duration::from_secs(2),
        idle_timeout: Duration::from_secs(3),
    };
    assert_eq!(options.connection, connection);
}

#[test]
fn bodies_are_buffered_unless_the_file_says_no() {
    for (keys, is_unbuffered) in
        [("port: 80", false), ("buffer: true", false), ("buffer: false", true)]
    {
        assert_eq!(
            with(keys).service().template.proxy.unwrap().options.is_unbuffered,
            is_unbuffered
        );
    }
}

#[test]
fn a_bad_value_is_refused_with_its_hint() {
    for (keys, part) in [
        ("protocol: grpc", "h2c"),
        ("protocol: h2c, buffer: true", "`proxy.buffer` does not apply"),
        ("trusted_proxies: [lb.example.com]", "`10.0.0.0/8`"),
        ("trusted_proxies: 10.0.0.0/33", "not an address or a network"),
        ("metrics: true", "not a port"),
        ("limits: {body_size: 0}", "or `none`"),
        ("limits: {header_size: 2M}", "from 1K to 1M"),
        ("limits: {connections: 5}", "from 100 to 1000000"),
        ("limits: {idle_timeout: 0}", "at least `1ms`"),
        ("limits: {body_sise: 1M}", "body_size"),
    ] {
        let messages = with(keys).messages();
        assert!(messages.contains(part), "{keys}: {messages}");
    }
}
