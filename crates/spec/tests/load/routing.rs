//! The keys of `proxy` that say what becomes of a public request.

use cutover_spec::{Assets, Check, SecretSource};

use crate::folder::Folder;

fn proxy(keys: &str) -> Folder {
    Folder::container(&format!("proxy: {{host: [www.a.test, a.test], {keys}}}"))
}

#[test]
fn every_rule_reaches_the_model() {
    let service = proxy(
        "path: /shop/, strip_path: true, canonical_host: A.test, compress: true, sticky: true, \
         basic_auth: {ann: {env: WORD}}, error_pages: {502: a.html, maintenance: b.html}, \
         assets: {path: /shop/static/, from: /app/public/, immutable: true}",
    );
    let service = service.with("a.html", "a").with("b.html", "b").service();
    let proxy = service.template.proxy.unwrap();
    let rules = proxy.rules;
    assert_eq!(proxy.hosts, ["a.test", "www.a.test"]);
    assert_eq!((&*rules.path, rules.canonical_host.as_deref()), ("/shop", Some("a.test")));
    assert!(rules.strips_path && rules.compresses && rules.is_sticky);
    assert_eq!(service.password_sources["ann"], SecretSource::Env("WORD".into()));
    assert_eq!(rules.pages.by_status, [("502".into(), "a".into())].into());
    assert_eq!(rules.pages.maintenance.as_deref(), Some("b"));
    let assets =
        Assets { path: "/shop/static".into(), from: "/app/public".into(), is_immutable: true };
    assert_eq!(rules.assets, Some(assets));
}

#[test]
fn the_default_check_asks_for_the_root_that_the_app_sees() {
    for (keys, expected) in
        [("path: /api", "/api/"), ("path: /api, strip_path: true", "/"), ("path: /", "/")]
    {
        let check = proxy(keys).service().template.app.health.check;
        assert!(matches!(check, Some(Check::Http { path, .. }) if path == expected), "{keys}");
    }
}

#[test]
fn a_bad_rule_is_one_error() {
    for (keys, part) in [
        ("path: api", "start it with `/`"),
        ("path: /api/*", "leave out the `*`"),
        ("path: /a/../b", "no `//`"),
        ("path: /a%2Fb", "use letters"),
        ("path: /.cutover/x", "the proxy's own"),
        ("pth: /a", "did you mean `path`"),
        ("strip_path: true", "no `path` to strip"),
        ("canonical_host: b.test", "list it under `host`"),
        ("basic_auth: {}", "from 1 to 100 users"),
        ("basic_auth: {'a:b': {env: X}}", "not a valid user name"),
        ("assets: {path: /a}", "has no `from`"),
        ("assets: {path: /a, from: public}", "whole path in the image"),
        ("assets: {path: /a, from: /}", "becomes public"),
        ("path: /x, assets: {path: /a, from: /p}", "as in `/x/a`"),
        ("error_pages: {500: a.html}", "not a key"),
        ("error_pages: {502: none.html}", "does not exist"),
        ("error_pages: {502: large.html}", "larger than 64 KiB"),
    ] {
        proxy(keys).with("large.html", "x".repeat(70_000)).assert_only_error(5, part);
    }
}

#[test]
fn a_password_written_in_the_file_is_refused_and_not_shown() {
    for users in ["\n    ann: hunter2", " ann:hunter2", " {ann:hunter2}", " [ann:hunter2]"] {
        let folder = Folder::container(&format!("proxy:\n  host: a\n  basic_auth:{users}"));
        assert_eq!(folder.problems().len(), 1);
        assert!(!folder.messages().contains("hunter2"), "{}", folder.messages());
    }
}

#[test]
fn two_members_cannot_claim_one_name_and_path_on_one_listener() {
    let beside = |keys: &str| {
        Folder::group(&["name: a, file: a.yml", "name: b, file: b.yml"])
            .member("a.yml", "a", "proxy: {host: [x.test, a.test], path: /api}")
            .member("b.yml", "b", &format!("proxy: {{{keys}}}"))
    };
    let messages = beside("host: a.test, path: /api/, listen: 80").group_messages();
    assert!(messages.contains("a.yml and b.yml both claim `a.test/api` on h1"), "{messages}");
    for keys in ["host: a.test", "host: b.test, path: /api", "host: a.test, path: /api, listen: 81"]
    {
        assert_eq!(beside(keys).group_messages(), "", "{keys}");
    }
    let elsewhere =
        "version: 2\nservice: b\nimage: a:1\nhosts: h2\nproxy: {host: a.test, path: /api}";
    assert_eq!(beside("").with("b.yml", elsewhere).group_messages(), "");
    assert!(beside("sticky: true").group_messages().contains("there is no `host`"));
}
