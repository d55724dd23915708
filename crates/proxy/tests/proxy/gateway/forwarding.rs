//! Tests forwarding DNS queries upstream.

use std::net::UdpSocket;
use std::thread;

use cutover_protocol::gateway::Request;

use super::harness::{
    A, Answer, Network, SERVFAIL, TLSA, TRANSPORTS, Transport, UpstreamDns, query,
};
use crate::harness::{free_address, wait_until};

#[test]
fn other_names_are_forwarded_untouched_on_the_transport_that_they_came_by() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &[]);
    let mut sent = Vec::new();
    for transport in TRANSPORTS {
        for name in ["Far.test", "api", "shop", "shop.other", "bank.api", "shop.api.far.test"] {
            for kind in [A, TLSA] {
                assert_eq!(gateway.ask(transport, name, kind), Answer::UpstreamDns, "{name}");
                sent.push((transport, query(name, kind)));
            }
        }
    }
    assert_eq!(network.outside.heard(), sent);
}

#[test]
fn a_query_with_edns_is_answered_and_forwarded_like_any_other() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &[]);
    for (name, forwarded) in [("shop.api", 0), ("far.test", 1)] {
        let mut query = [&query(name, A)[..], &[0, 0, 41, 4, 208, 0, 0, 0, 0, 0, 0]].concat();
        query[11] = 1;
        let answer = Transport::Udp.exchange(gateway.dns, &[&query]).unwrap();
        assert_eq!((answer[3] & 0xf, network.outside.heard().len()), (0, forwarded));
    }
}

#[test]
fn a_silent_upstream_holds_up_no_other_query_and_ends_in_servfail() {
    let network = Network::new();
    let gateway = &network.start();
    thread::scope(|scope| {
        let waiting = TRANSPORTS.map(|by| scope.spawn(move || gateway.ask(by, "silent.test", A)));
        wait_until(|| network.outside.heard().len() == 2);
        for transport in TRANSPORTS {
            assert_eq!(gateway.ask(transport, "far.test", A), Answer::UpstreamDns);
        }
        assert!(waiting.iter().all(|thread| !thread.is_finished()));
        for thread in waiting {
            assert_eq!(thread.join().unwrap(), Answer::Error(SERVFAIL));
        }
    });
}

#[test]
fn past_the_bound_on_queries_in_flight_only_listed_names_are_answered() {
    let network = Network::new();
    let gateway = network.start();
    let api = gateway.list("api.web", &[]);
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    for sent in (32..=256).step_by(32) {
        for _ in 0..32 {
            client.send_to(&query("silent.test", A), gateway.dns).unwrap();
        }
        wait_until(|| network.outside.heard().len() == sent);
    }
    assert_eq!(gateway.ask(Transport::Udp, "far.test", A), Answer::Error(SERVFAIL));
    assert_eq!(gateway.place("api"), api);
    wait_until(|| gateway.ask(Transport::Udp, "far.test", A) == Answer::UpstreamDns);
}

#[test]
fn the_next_upstream_is_asked_where_one_is_down_and_with_none_it_is_servfail() {
    let mut network = Network::new();
    let (down, itself) = (free_address(), (network.address, network.dns.port).into());
    for (upstreams, answer) in [
        (vec![down, itself, network.outside.address], Answer::UpstreamDns),
        (vec![down], Answer::Error(SERVFAIL)),
        (vec![], Answer::Error(SERVFAIL)),
    ] {
        network.dns.upstreams = upstreams;
        let gateway = network.start();
        for transport in TRANSPORTS {
            assert_eq!(gateway.ask(transport, "far.test", A), answer);
        }
    }
}

#[test]
fn the_hosts_servers_are_asked_first_while_they_differ_from_those_at_the_start() {
    let network = Network::new();
    let gateway = network.start();
    let (first, later) = (UpstreamDns::start(), UpstreamDns::start());
    // How many queries the engine's server and the host's later one have had.
    for (host, expected) in [
        (first.address, [1, 0]),
        (later.address, [1, 1]),
        (free_address(), [2, 1]),
        (first.address, [3, 1]),
    ] {
        assert_eq!(gateway.call(&Request::SetHostDns(vec![host])), Ok(1));
        assert_eq!(gateway.ask(Transport::Udp, "far.test", A), Answer::UpstreamDns);
        assert_eq!([network.outside.heard().len(), later.heard().len()], expected);
    }
    assert_eq!(first.heard(), []);
}

#[test]
fn what_is_not_one_whole_question_is_dropped() {
    let network = Network::new();
    let gateway = network.start();
    let good = query("far.test", A);
    let with = |index: usize, byte, more: &[u8]| {
        let mut bytes = [&good, more].concat();
        bytes[index] = byte;
        bytes
    };
    let bad = [
        Vec::new(),
        good[..good.len() - 1].to_vec(),
        with(2, 0x81, &[]),
        with(5, 0, &[]),
        with(5, 2, &query("shop.api", A)[12..]),
        with(11, 1, &[0, 0]),
        [&good[..12], &[0xc0, 12, 0, 1, 0, 1]].concat(),
    ];
    for bad in &bad {
        assert!(Transport::Tcp.exchange(gateway.dns, &[bad]).is_err(), "{bad:?}");
        let first = Transport::Udp.exchange(gateway.dns, &[bad, &good]).unwrap();
        assert_eq!(Answer::read(&good, &first), Answer::UpstreamDns);
    }
    assert_eq!(network.outside.heard(), vec![(Transport::Udp, good); bad.len()]);
}
