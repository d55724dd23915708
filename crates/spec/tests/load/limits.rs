//! What is too large is refused, and what is only large is not.

use std::path::Path;

use cutover_spec::{MAX_HOSTS, MAX_PORTS, MAX_REPLICAS, load, parse_hosts};

use crate::folder::{Folder, RELEASE};

#[test]
fn an_endless_file_is_refused() {
    let problems = load(Path::new("/dev/zero"), &RELEASE).unwrap_err();
    assert!(problems.to_string().contains("larger than 1 MiB"));
    assert!(Folder::container("env: {file: /dev/zero}").messages().contains("larger than 1 MiB"));
}

#[test]
fn nesting_ends_at_64_levels() {
    let nested = |levels: usize| format!("x-a: &a {}{}", "[".repeat(levels), "]".repeat(levels));
    assert!(Folder::container(&nested(63)).load(&RELEASE).is_ok());
    Folder::container(&nested(64)).assert_only_error(5, "64 levels");
    Folder::container(&nested(100_000)).assert_only_error(5, "64 levels");
    Folder::container(&format!("{}\nx-b: [*a]", nested(63))).assert_only_error(6, "64 levels");
}

#[test]
fn aliases_cannot_multiply_without_end() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let laughs = format!("x-0: &a0 ha\n{}", (1..30).map(level).collect::<String>());
    let wide = format!("x-a: &a {}\ncommand: [{}]", "a".repeat(500_000), "*a, ".repeat(1000));
    for more in [laughs, wide] {
        assert!(Folder::container(&more).messages().contains("aliases expanded"));
    }
}

#[test]
fn a_large_honest_file_loads() {
    let vars: String = (0..50_000).map(|n| format!("    V{n}: *a\n")).collect();
    let service = Folder::container(&format!("x-a: &a text\nenv:\n  vars:\n{vars}")).service();
    assert_eq!(service.template.app.vars.len(), 50_000);
}

#[test]
fn hosts_are_counted() {
    let list = |count: usize| (0..count).map(|n| format!("h{n}")).collect::<Vec<_>>().join(",");
    let file = |n| Folder::new(format!("version: 2\nservice: a\nimage: a\nhosts: [{}]", list(n)));
    assert_eq!(file(MAX_HOSTS).service().hosts, parse_hosts(&list(MAX_HOSTS)).unwrap());
    file(MAX_HOSTS + 1).assert_only_error(4, "at most 1000");
    assert!(parse_hosts(&list(MAX_HOSTS + 1)).is_err());
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let keys: String = (0..10_000).map(|n| format!("key{n}: 1\n")).collect();
    let problems = Folder::container(&keys).problems();
    assert_eq!((problems.len(), &*problems[200].message), (201, "there are more than 200 errors"));
}

#[test]
fn an_inventory_is_counted_with_its_ranges_expanded() {
    for (inventory, expected) in [
        ("h[0:10000]", "hosts.ini:1: this range has over 10000 hosts"),
        ("h[1:101]-[1:100]", "hosts.ini:1: this range has over 10000 hosts"),
        ("h[0:18446744073709551615]", "hosts.ini:1: this range has over 10000 hosts"),
        ("a[1:10000]\nb", "hosts.ini:2: the inventory has over 10000 hosts"),
        ("h[0:1000]", "1001 hosts are listed"),
        (&"h[a:z][0:400]\n".repeat(70_000), "more than 200 errors"),
    ] {
        let file = "version: 2\nservice: a\nimage: a\ninventory: hosts.ini\nhosts: all";
        let messages = Folder::new(file).with("hosts.ini", inventory).messages();
        assert!(messages.contains(expected), "{expected}: {messages}");
    }
}

#[test]
fn replicas_and_ports_are_counted() {
    assert!(Folder::container(&format!("replicas: {MAX_REPLICAS}")).load(&RELEASE).is_ok());
    Folder::container(&format!("replicas: {}", MAX_REPLICAS + 1)).assert_only_error(5, "to 500");
    let ports = |count| Folder::container(&format!("ports: [{}]", "80, ".repeat(count)));
    assert_eq!(ports(MAX_PORTS).service().template.ports.len(), MAX_PORTS);
    ports(MAX_PORTS + 1).assert_only_error(5, "at most 10000");
}

#[test]
fn every_file_that_a_file_names_has_the_limit_on_size() {
    for key in ["extends", "inventory", "ssh"] {
        let folder = Folder::container(&format!("{key}: big.yml"))
            .with("big.yml", "#".repeat((1 << 20) + 1));
        assert!(folder.messages().contains("big.yml: the file is larger than 1 MiB"), "{key}");
    }
    assert!(Folder::group(&["file: /dev/zero"]).group_messages().contains("larger than 1 MiB"));
}
