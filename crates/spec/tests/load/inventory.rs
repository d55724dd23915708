//! `inventory`. The fleet's tests compare the formats with Ansible itself.

use cutover_spec::{Hook, Host, Options, Service, parse_hosts};

use crate::folder::{Folder, RELEASE};

pub const SHOP: &str = "\
[web]
web2 ansible_host=10.0.0.2
web1 ansible_host=10.0.0.1 ansible_user=own ansible_port=2201 ansible_ssh_extra_args=-4
[lb]
lb[1:2]
[control]
runner ansible_connection=local
[edge:children]
lb
web
[windows]
win ansible_connection=winrm ansible_password=hunter2
[empty]
";

/// `hosts` is on line 5.
fn project(file: &str, inventory: &str, hosts: &str) -> Folder {
    let head = "version: 2\nservice: app\nimage: app:1";
    Folder::new(format!("{head}\ninventory: {file}\nhosts: {hosts}\n")).with(file, inventory)
}

fn shop(hosts: &str) -> Folder {
    project("hosts.ini", SHOP, hosts)
}

fn names(hosts: &[Host]) -> String {
    hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn entries_give_each_host_once_in_the_inventorys_order() {
    for (hosts, expected) in [
        ("web", "web2 web1"),
        ("[web1, edge]", "web1 lb1 lb2 web2"),
        ("[control, local, root@other]", "local root@other"),
        ("root@web", "root@web2 root@web1"),
    ] {
        assert_eq!(names(&shop(hosts).service().hosts), expected);
        assert_eq!(shop(hosts).messages(), "");
    }
}

#[test]
fn an_entry_wins_over_the_inventory_and_that_over_the_ssh_block() {
    let Service { ssh, .. } = shop("web\nssh: {user: block, port: 2000, options: -C}").service();
    let login = |host: &str| ssh.login(&host.parse().unwrap()).unwrap();
    assert_eq!(login("web2").to_string(), "block@10.0.0.2:2000");
    assert_eq!(login("web1").to_string(), "own@10.0.0.1:2201");
    assert_eq!(login("root@web1:22").to_string(), "root@10.0.0.1:22");
    assert_eq!(login("web1").options, ["-4", "-C"]);
    for (host, address) in [("web1", "10.0.0.1"), ("lb1", "lb1"), ("me@other", "other")] {
        assert_eq!(ssh.address_of(&host.parse().unwrap()), address);
    }
}

#[test]
fn ansibles_older_names_win_wherever_they_are_set() {
    let inventory = "a ansible_host=new\n[all:vars]\nansible_ssh_host=old";
    let service = project("hosts", inventory, "a").service();
    assert_eq!(service.ssh.address_of(&service.hosts[0]), "old");
}

#[test]
fn a_host_that_moves_into_the_inventory_is_the_same_host() {
    let service = shop("web").service();
    let is_web2 = |old: &str| service.is_same_host(&service.hosts[0], &old.parse().unwrap());
    assert!(is_web2("root@10.0.0.2") && !is_web2("10.0.0.2:23") && !is_web2("web1"));
}

#[test]
fn delegates_and_the_command_line_name_groups_too() {
    let folder = shop("windows\nsteps: {before_host: {run: 'true', delegate_to: [lb, lb3]}}");
    let options = Options { hosts: Some(parse_hosts("web,lb1").unwrap()), ..RELEASE };
    let loaded = folder.load(&options).unwrap();
    assert_eq!(names(&loaded.service.hosts), "web2 web1 lb1");
    assert_eq!(
        names(&loaded.service.strategy.steps.0[&Hook::BeforeHost][0].delegates),
        "lb1 lb2 lb3"
    );
    assert_eq!(loaded.warnings, []);
}

#[test]
fn a_limit_is_a_host_a_group_or_a_glob() {
    let Service { hosts, ssh, .. } = shop("[edge, control, root@other]").service();
    for (word, expected) in [
        ("web", "web2 web1"),
        ("edge", "lb1 lb2 web2 web1"),
        ("*1", "lb1 web1"),
        ("cont*", "local"),
        ("runner", "local"),
        ("root@other", "root@other"),
        ("a*", ""),
        ("ro*", ""),
    ] {
        let meant: Vec<_> =
            hosts.iter().filter(|it| ssh.matches_limit(it, word)).cloned().collect();
        assert_eq!(names(&meant), expected, "{word}");
    }
}

#[test]
fn doubtful_entries_are_refused_or_warned_of() {
    shop("[web, 10.0.0.2]").assert_only_error(5, "`web2` and `10.0.0.2` have the same address");
    shop("empty").assert_only_error(5, "the group `empty` has no hosts");
    shop("all").assert_only_error(12, "neither `ssh` nor `local`");
    project("hosts", "[local]\nvm", "local").assert_only_error(5, "`local` is this machine");
    project("hosts", "h[1:1001]", "all").assert_only_error(5, "at most 1000");
    assert!(shop("wbe").messages().contains("did you mean `web`?"));
    assert!(shop("localhost").messages().contains("write `local`"));
}

#[test]
fn what_cannot_be_honoured_is_an_error_on_its_line_that_shows_no_value() {
    let ini = [
        ("a ansible_host='{{ hunter2 }}'", 1, "Jinja"),
        ("a[1:300]\n[all:vars]\nansible_user={{ hunter2 }}", 3, "Jinja"),
        ("a\n[all:vars]\nansible_user=me # hunter2", 3, "not a user name"),
        ("a ansible_port=hunter2", 1, "not a port"),
        ("a ansible_host=-oProxyCommand=hunter2", 1, "not a host's name or address"),
        ("a ansible_ssh_common_args=hunter2", 1, "take for the host"),
        ("a ansible_ssh_executable=hunter2", 1, "not supported"),
        ("a password='hunter2", 1, "open quote"),
        ("a password=my hunter2", 1, "not NAME=VALUE"),
        ("a\npassword=hunter2", 2, "not a host's name"),
        ("a\n[all:vars]\npassword: hunter2", 3, "no `=`"),
        ("a\n[web:vars]", 2, "no group `web`"),
        ("[web:children]\ndb", 2, "no group `db`"),
        ("[web:var]\npassword=hunter2", 1, "kind of section"),
        ("[a:children]\nb\n[b:children]\na", 4, "a -> b -> a"),
        ("[a:children]\nall", 2, "its own child"),
        ("[db]\ndb\ndb2", 2, "both a host and a group"),
        ("a[3:1]", 1, "backwards"),
        ("a[1:3:0]", 1, "no range"),
        ("a[01:100]", 1, "differ in length"),
        ("a[0:99999999999999]", 1, "over 10000 hosts"),
        ("a[0:999][0:999]", 1, "over 10000 hosts"),
        ("a[1:9000]\nb[1:9000]\nc[1:9000]", 2, "over 10000 hosts"),
        ("#!/bin/sh\necho hunter2", 1, "a script"),
        ("$ANSIBLE_VAULT;1.1;AES256\n6162", 1, "encrypted"),
    ];
    let yaml = [
        ("all:\n  hosts:\n    a: {ansible_host: !vault hunter2}", 3, "not plain text"),
        ("all:\n  hosts:\n    a: password=hunter2", 3, "block of variables"),
        ("all:\n  hosts: [a, hunter2]", 2, "block of hosts"),
        ("all:\n  hosts:\n    a: {password: \"hunter2\\q\"}", 3, "not valid YAML"),
        ("plugin: aws_ec2\nkey: hunter2", 1, "a plugin"),
    ];
    for (file, cases) in [("hosts.ini", &ini[..]), ("hosts.yml", &yaml[..])] {
        for (inventory, line, part) in cases {
            let folder = project(file, inventory, "all");
            folder.assert_only_error(*line, part);
            let messages = folder.messages();
            assert!(messages.starts_with(file) && !messages.contains("hunter2"), "{messages}");
        }
    }
}

#[test]
fn what_is_left_unused_is_a_warning_on_its_line() {
    for (inventory, start) in [
        ("a ansible_password=hunter2", "hosts:1: `ansible_password` is not used"),
        ("a ansible_host_key_checking=False", "hosts:1: `ansible_host_key_checking` is not used"),
        ("a ansible_private_key_file=hunter2", "hosts:1: `ansible_private_key_file` names no file"),
        ("a Ansible_Host=hunter2", "hosts:1: `ansible_host` has capitals here"),
        ("a:2201\na:2202", "hosts:2: this port is not used"),
        ("all:\n  hosts: a\n  ansible_user: hunter2", "hosts:3:3: this key of the group `all`"),
    ] {
        let folder = project("hosts", inventory, "all");
        assert_eq!(names(&folder.service().hosts), "a");
        let messages = folder.messages();
        assert!(messages.starts_with(start) && !messages.contains("hunter2"), "{messages}");
    }
}

#[test]
fn files_of_variables_count_only_for_the_hosts_in_use() {
    let with_files = |hosts| {
        shop(hosts)
            .with("group_vars/web/main.yml", "token: !vault |\n  6162\nansible_user: file")
            .with("group_vars/web/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n6162")
            .with("host_vars/lb1.yml", "a: b\nansible_host: '{{ address }}'")
    };
    let (web, lb) = (with_files("web"), with_files("lb"));
    let service = web.service();
    assert_eq!(service.ssh.login(&service.hosts[0]).unwrap().to_string(), "file@10.0.0.2");
    assert!(web.messages().starts_with("group_vars/web/vault.yml:1: this file is encrypted"));
    assert!(lb.messages().starts_with("host_vars/lb1.yml:2: `ansible_host` is a Jinja template"));
}

#[test]
fn members_of_a_group_must_mean_one_machine_by_one_name() {
    let group = |inventory: &str| {
        Folder::group(&["name: db, file: db/db.yml", "name: web, file: web.yml"])
            .member("db/db.yml", "db", &format!("kind: accessory\ninventory: {inventory}"))
            .member("web.yml", "web", "inventory: hosts")
            .with("hosts", "h1 ansible_host=10.0.0.1")
            .with("db/hosts", "h1 ansible_host=10.0.0.2")
    };
    let members = group("../hosts").load_group().unwrap().group.members;
    let addresses: Vec<_> =
        members.iter().map(|it| it.service.ssh.address_of(&it.service.hosts[0])).collect();
    assert_eq!(addresses, ["10.0.0.1"; 2]);
    assert!(group("hosts").group_messages().contains("mean different machines by `h1`"));
}

#[test]
fn an_empty_inventory_gets_a_warning() {
    for file in ["hosts.ini", "hosts.yml"] {
        assert!(
            project(file, "", "web").messages().contains("the inventory has no hosts"),
            "{file}"
        );
    }
}
