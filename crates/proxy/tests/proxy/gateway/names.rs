//! Tests resolving a group's names.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use cutover_protocol::Code;
use cutover_protocol::gateway::{GatewayEntry, MEMBERS_ONLY_OFFSET, ReplicaAddress};
use cutover_spec::MemberNames;

use super::harness::{A, AAAA, Answer, Network, REFUSED, TLSA, TRANSPORTS, Transport, query};

#[test]
fn each_listed_name_has_an_address_of_its_own_after_the_gateways() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &["db", "My_Cache"]);
    let mut found = ["api", "db", "my_cache"].map(|name| gateway.place(name).ip());
    found.sort();
    let [a, b, c, _] = network.address.octets();
    assert_eq!(found, [2, 3, 4].map(|d| IpAddr::from([a, b, c, d])));
}

#[test]
fn a_listed_name_is_never_forwarded_in_any_case_or_type() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &["store"]);
    let IpAddr::V4(address) = gateway.place("store").ip() else { unreachable!() };
    for transport in TRANSPORTS {
        assert_eq!(gateway.ask(transport, "sHoP.STORE", A), Answer::Address(address));
        for kind in [AAAA, TLSA, 15, 65, 255, 65000] {
            assert_eq!(gateway.ask(transport, "shop.store", kind), Answer::Empty);
        }
    }
    assert_eq!(network.outside.heard(), []);
}

#[test]
fn a_name_with_no_port_refuses_connections() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &["db"]);
    let refusal = TcpStream::connect(gateway.place("db")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_name_goes_with_its_last_listing_and_its_address_is_not_the_next_ones() {
    let network = Network::new();
    let gateway = network.start();
    let api = gateway.list("api.web", &[]);
    gateway.list("front.web", &["api"]);
    assert_eq!(gateway.set("shop.api.web", None), Ok(1));
    assert_eq!(gateway.place("api"), api);
    assert!(TcpStream::connect(api).is_err());

    assert_eq!(gateway.set("shop.front.web", None), Ok(0));
    assert_eq!(gateway.ask(Transport::Udp, "shop.api", A), Answer::UpstreamDns);
    assert_ne!(gateway.list("next.web", &[]), api);
}

#[test]
fn a_listing_that_is_refused_changes_nothing() {
    let network = Network::new();
    let gateway = network.start();
    let api = gateway.list("api.web", &[]);
    let holder = TcpListener::bind((api.ip(), 0)).unwrap();
    let ports = [holder.local_addr().unwrap().port()].into();
    let listing =
        GatewayEntry { names: ["db".parse().unwrap()].into(), ports, ..GatewayEntry::default() };

    let taken = gateway.set("shop.api.web", Some(listing.clone())).unwrap_err();
    assert_eq!(taken.code, Code::PortTaken);
    let foreign = gateway.set("bank.other.web", Some(listing)).unwrap_err();
    assert_eq!(foreign.message, "bank.other.web is not in the group shop");
    assert_eq!(gateway.ask(Transport::Udp, "shop.db", A), Answer::UpstreamDns);
    assert!(TcpStream::connect(api).is_ok());
}

/// An entry that says this of the member `name`.
fn telling_of(name: &str, names: MemberNames) -> GatewayEntry {
    let members = [(name.parse().unwrap(), names)].into();
    let names = [name.parse().unwrap()].into();
    GatewayEntry { names, members, is_bare: true, ..GatewayEntry::default() }
}

fn aliased(alias: &str) -> MemberNames {
    MemberNames { aliases: [alias.to_owned()].into(), ..MemberNames::default() }
}

#[test]
fn a_member_has_its_bare_name_and_aliases_before_it_is_listed_and_then_decides_them() {
    let network = Network::new();
    let gateway = network.start();
    let ask = |name| gateway.ask(Transport::Udp, name, A);
    gateway.set("shop.nginx.web", Some(telling_of("api", aliased("api.shop.svc")))).unwrap();
    let stable = ask("shop.api");
    assert!(matches!(stable, Answer::Address(_)));
    assert!(ask("API") == stable && ask("api.shop.svc") == stable);
    assert_eq!(ask("api.corp.test"), Answer::UpstreamDns);

    let own = GatewayEntry { is_bare: false, ..telling_of("api", aliased("backend")) };
    gateway.set("shop.api.web", Some(own)).unwrap();
    assert_eq!(ask("backend"), stable);
    assert_eq!([ask("api"), ask("api.shop.svc")], [Answer::UpstreamDns, Answer::UpstreamDns]);
}

#[test]
fn a_name_of_another_network_is_refused_and_not_forwarded() {
    let network = Network::new();
    let gateway = network.start();
    let names = MemberNames { networks: ["back".parse().unwrap()].into(), ..aliased("postgres") };
    assert_eq!(gateway.set("shop.db", Some(telling_of("db", names))), Ok(0));
    for name in ["db", "shop.db", "postgres"] {
        assert_eq!(gateway.ask(Transport::Udp, name, A), Answer::Error(REFUSED));
    }
    assert_eq!(network.outside.heard(), []);
}

#[test]
fn the_gateway_of_an_internal_network_answers_for_members_and_forwards_nothing() {
    let network = Network::new();
    let gateway = network.start();
    let names = MemberNames { internal_networks: [Default::default()].into(), ..aliased("pg") };
    gateway.set("shop.db", Some(telling_of("db", names))).unwrap();
    for transport in TRANSPORTS {
        assert!(matches!(gateway.ask(transport, "pg", A), Answer::Address(_)));
        assert_eq!(gateway.ask(transport, "far.test", A), Answer::Error(REFUSED));
    }
    assert_eq!(network.outside.heard(), []);
}

#[test]
fn the_second_server_answers_for_members_and_leaves_the_rest_to_the_clients_own_servers() {
    let network = Network::new();
    let gateway = network.start();
    gateway.list("api.web", &[]);
    let [a, b, c, d] = network.address.octets();
    let second = SocketAddr::from(([a, b, c, d + MEMBERS_ONLY_OFFSET], network.dns.port));
    for transport in TRANSPORTS {
        let ask = |name: &str| {
            let query = query(name, A);
            Answer::read(&query, &transport.exchange(second, &[&query]).unwrap())
        };
        assert_eq!(ask("shop.api"), gateway.ask(transport, "shop.api", A));
        assert_eq!(ask("far.test"), Answer::Error(REFUSED));
    }
    assert_eq!(network.outside.heard(), []);
}

#[test]
fn a_running_accessory_is_answered_with_its_address_on_this_network() {
    let network = Network::new();
    let gateway = network.start();
    let [a, b, c, _] = network.address.octets();
    let (near, far) = ([a, b, c, 200].into(), [192, 0, 2, 1].into());
    let replicas = [far, near]
        .map(|address| ReplicaAddress { address, is_serving: true, stable_index: None })
        .into();
    let entry = GatewayEntry { address: Some(far), replicas, ..telling_of("db", aliased("pg")) };
    gateway.set("shop.db", Some(entry)).unwrap();
    assert_eq!(gateway.ask(Transport::Udp, "pg", A), Answer::Address(near));
}
