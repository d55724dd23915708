//! `aliases`, `bare_name`, `networks`, `internal_networks`, `expose` and `proxy.tcp`.

use std::time::Duration;

use cutover_spec::Check;

use crate::folder::Folder;

/// The member's lines start at the fifth.
fn pair(api: &str, db: &str) -> Folder {
    Folder::group(&["name: api, file: deploy.yml", "name: db, file: db.yml"])
        .member("deploy.yml", "api", api)
        .member("db.yml", "db", db)
}

#[test]
fn a_member_knows_the_aliases_and_networks_of_the_others() {
    let folder = pair("networks: [default]", "aliases: [PG_1, db.shop.svc.]\nnetworks: [back]");
    let api = folder.service();
    assert_eq!(api.template.networking, Default::default());
    let db = &api.membership.names[&"db".parse().unwrap()];
    assert_eq!(Vec::from_iter(&db.aliases), ["db.shop.svc", "pg_1"]);
    assert_eq!(api.separated_members(), ["db".parse().unwrap()].into());
    assert_eq!(folder.load_group().unwrap().group.members[0].service, api);
}

#[test]
fn a_plain_port_of_expose_is_no_change_and_a_mapped_one_may_lead_to_http() {
    let plain = pair("expose: [80, '81:81/tcp']", "").service();
    assert_eq!(plain.exposed, [80, 81].into());
    assert_eq!(plain.template.fingerprint(), pair("", "").service().template.fingerprint());

    let http_ports = |expose| {
        pair(&format!("proxy: {{port: 8080}}\nexpose: {expose}"), "")
            .service()
            .template
            .http_ports()
    };
    assert_eq!(http_ports("['80:8080', '81:8080/udp', '82:9']"), [80, 8080].into());
    assert_eq!(http_ports("['8080:9']"), [].into());
}

#[test]
fn a_proxy_block_with_only_tcp_routes_no_http_and_checks_its_first_port() {
    let folder = Folder::container("replicas: 2\nproxy: {tcp: ['1:2', '3:4'], drain_timeout: 5}");
    let template = folder.service().template;
    assert_eq!(template.proxy, None);
    assert_eq!(template.app.health.check, Some(Check::Tcp { port: 2 }));
    assert_eq!(template.drain_timeout(), Duration::from_secs(5));
    assert_eq!(template.networking.tcp_ports[0].listen.to_string(), "127.0.0.1:1");
    assert!(!template.is_exclusive() && !template.can_succeed());

    let both = Folder::container("proxy: {host: a, tcp: '1:2'}").service().template;
    assert_eq!((both.proxy.unwrap().port, both.networking.tcp_ports.len()), (80, 1));
}

#[test]
fn what_cannot_work_is_refused_at_its_line() {
    for (more, part) in [
        ("aliases: ['db:5432']", "with no port"),
        ("aliases: [10.0.0.1]", "a host name"),
        ("aliases: ['a..b']", "a host name"),
        ("networks: ['a/b']", "a network's name"),
        ("networks: [a, b, c, d]", "at most 3"),
        ("internal_networks: [back]", "add it to `networks`"),
        ("ports: ['1:2']\nnetworks: [a]\ninternal_networks: [a]", "no port is published"),
        ("container: {dns: [192.0.2.1, 192.0.2.2]}\nnetworks: [a, b]", "room for 1"),
        ("expose: ['80:1', '80:2']", "leads to both 1 and 2"),
        ("expose: ['0.0.0.0:80:80']", "`ports` publishes"),
        ("expose: [8000-8010]", "PORT[:TARGET_PORT]"),
        ("proxy: {tcp: [5672]}", "HOST_PORT:PORT"),
        ("proxy: {tcp: ['53:53/udp']}", "no UDP"),
        ("proxy: {tcp: ['0.0.0.0:1:2', '1:3']}", "listed twice"),
        ("proxy: {host: a, tcp: ['80:2']}", "`proxy.listen`"),
        ("proxy: {tcp: ['1:2']}\nports: ['1:3']", "`ports`"),
        ("aliases: [a]\ncontainer: {network_mode: host}", "the group's network"),
    ] {
        pair(more, "").assert_only_error(5, part);
    }
    for more in ["aliases: [a]", "networks: [a]", "internal_networks: [default]"] {
        Folder::container(more).assert_only_error(5, "in a group");
    }
}

#[test]
fn the_members_of_a_network_agree_on_whether_it_is_internal() {
    let db = "networks: [back]\ninternal_networks: [back]";
    let folder = pair("networks: [back, front]\ninternal_networks: [back]", db);
    assert_eq!(folder.group_messages(), "");
    let api = folder.service();
    assert!(api.template.networking.names.has_way_out());
    assert!(!api.membership.names[&"db".parse().unwrap()].has_way_out());

    let messages = pair("networks: [back, front]", db).group_messages();
    assert!(messages.contains("whether the network `back` is internal"), "{messages}");
    let default = "internal_networks: [default]";
    assert!(pair("", default).group_messages().contains("`default` is internal"));
    assert_eq!(pair("container: {network_mode: host}", default).group_messages(), "");
}

#[test]
fn a_cluster_refuses_a_member_that_is_on_internal_networks_only() {
    let messages = |networks: &str| {
        let more = format!("kubernetes: {{}}\nnetworks: {networks}\ninternal_networks: [back]");
        let file = format!("version: 2\nservice: api\nimage: a:1\n{more}\n");
        Folder::group(&["name: api, file: deploy.yml"]).with("deploy.yml", file).messages()
    };
    assert!(messages("[back]").contains("`internal_networks` does not apply"));
    assert!(!messages("[back, front]").contains("internal_networks"));
}

#[test]
fn a_member_may_have_dns_servers_of_its_own_but_no_other_ndots() {
    let own = "container: {dns: [127.0.0.1, 192.0.2.1], dns_opt: ['ndots:0']}";
    assert_eq!(pair(own, "").messages(), "");
    let folder = pair("container: {dns_opt: ['ndots:2']}", "");
    assert!(folder.load_group().is_ok() && folder.messages().contains("`ndots` is always 0"));
}

#[test]
fn two_members_cannot_have_one_port_of_a_host() {
    let messages = pair("proxy: {tcp: ['0.0.0.0:1:2']}", "ports: ['1:3']").group_messages();
    assert!(messages.contains("both claim port 1 on h1"), "{messages}");
    assert_eq!(pair("proxy: {tcp: ['127.0.0.2:1:2']}", "ports: ['1:3']").group_messages(), "");
}

#[test]
fn a_worker_on_only_some_hosts_of_its_group_needs_them_to_reach_each_other() {
    let on_two =
        |more: &str| format!("version: 2\nservice: db\nimage: a:1\nhosts: [h1, h2]\n{more}\n");
    let has_peers = |more| pair(more, "").with("db.yml", on_two("")).service().has_peers();
    assert!(has_peers("") && !has_peers("peers: false") && !has_peers("schedule: '@daily'"));
    assert!(!pair("", "").service().has_peers());
}
