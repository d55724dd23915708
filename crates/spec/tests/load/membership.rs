//! The group of a member's file that is addressed directly.

use std::fs;
use std::os::unix::fs::symlink;

use cutover_spec::{Membership, Problems, load_group};
use insta::assert_snapshot;

use crate::folder::{Folder, RELEASE};

const WEB: &str = "web/deploy.yml";

fn shop() -> Folder {
    Folder::group(&[
        "name: store, file: ./db.yml",
        "name: jobs, file: jobs/deploy.yml, needs: store",
        "name: web, file: web/deploy.yml, needs: jobs",
    ])
    .member("db.yml", "db", "kind: accessory")
    .member("jobs/deploy.yml", "app", "role: worker")
    .member(WEB, "app", "proxy: {port: 80}")
}

#[track_caller]
fn name(folder: &Folder, file: &str) -> String {
    folder.load_file(file).unwrap().service.name.to_string()
}

#[track_caller]
fn errors(folder: &Folder, file: &str) -> String {
    folder.relative(folder.load_file(file).unwrap_err())
}

#[test]
fn a_member_is_the_same_either_way() {
    let folder = shop();
    let members = folder.load_group().unwrap().group.members;
    for member in &members {
        assert_eq!(
            *cutover_spec::load(&member.service.path, &RELEASE).unwrap().service,
            member.service
        );
    }
    let membership = Membership {
        declared: ["app", "db"].map(|name| name.parse().unwrap()).into(),
        needs: ["shop.app.worker", "shop.db"].map(|name| name.parse().unwrap()).into(),
        other_roles: ["shop.app.worker".parse().unwrap()].into(),
        ..Membership::default()
    };
    assert_eq!(members[2].service.membership, membership);
    fs::rename(folder.path("group.yml"), folder.path("group.yaml")).unwrap();
    assert_eq!(name(&folder, WEB), "shop.app.web");
}

#[test]
fn links_lead_to_the_same_group() {
    let (folder, elsewhere) = (shop(), Folder::new(""));
    symlink(folder.path("web"), elsewhere.path("site")).unwrap();
    symlink(folder.path(WEB), elsewhere.path("link.yml")).unwrap();
    assert_eq!(name(&elsewhere, "site/deploy.yml"), "shop.app.web");
    assert_eq!(name(&elsewhere, "link.yml"), "shop.app.web");
}

#[test]
fn a_file_that_is_not_listed_is_in_the_default_group() {
    let folder = shop().member("web/other.yml", "other", "");
    let loaded = folder.load_file("web/other.yml").unwrap();
    assert_eq!(loaded.service.name.to_string(), "default.other.web");
    assert_eq!((loaded.service.membership, loaded.warnings), (Membership::default(), vec![]));
    assert_eq!(name(&Folder::new("").member("group.yml", "a", ""), "group.yml"), "default.a.web");
}

#[test]
fn a_listed_path_that_may_be_a_slip_gets_a_warning() {
    let folder = Folder::group(&["name: a, file: a.yaml"]).member("a.yml", "a", "");
    let warnings = folder.relative(Problems(folder.load_file("a.yml").unwrap().warnings));
    assert!(warnings.contains("a.yaml does not exist, and a.yml is in the default"), "{warnings}");
}

#[test]
fn an_error_elsewhere_in_a_sibling_does_not_block() {
    let whole = shop().load_file(WEB).unwrap().service.membership;
    for more in ["replicas: many", "env: {file: absent}", "nonsense: 1", "command: [a", "\tx: 1"] {
        let folder = shop().member("jobs/deploy.yml", "app", &format!("{more}\nrole: worker"));
        assert!(folder.load_group().is_err());
        assert_eq!(folder.load_file(WEB).unwrap().service.membership, whole, "{more}");
    }
}

#[test]
fn a_sibling_with_no_name_of_its_own_blocks() {
    for more in ["kind: other", "role: a.b", "x-a: &a {role: b}\n<<: *a\ncommand: [a"] {
        let errors = errors(&shop().member("db.yml", "db", more), WEB);
        assert!(errors.contains("the name of the member db.yml cannot be read"), "{errors}");
    }
    assert!(errors(&shop().member("db.yml", "app", ""), WEB).contains("are both `shop.app.web`"));
    let folder = shop();
    fs::remove_file(folder.path("db.yml")).unwrap();
    assert!(errors(&folder, WEB).contains("db.yml, which does not exist"));
}

#[test]
fn a_broken_group_file_never_means_the_default_group() {
    assert_snapshot!(errors(&shop().with("group.yml", "version: 2\ngroup: [shop"), WEB));
    let misspelt = "version: 2\ngroup: shop\nservices: [{name: db, fiel: db.yml}]";
    for file in [&b""[..], b"\xff", b"- a", b"version: 2", misspelt.as_bytes()] {
        assert!(errors(&shop().with("group.yml", file), "db.yml").contains("group is not known"));
    }
    let folder = Folder::container("");
    symlink("absent", folder.path("group.yml")).unwrap();
    assert!(errors(&folder, "deploy.yml").contains("group is not known"));
}

#[test]
fn a_file_cannot_be_in_two_groups() {
    let own = "version: 2\ngroup: site\nservices: [{name: web, file: deploy.yml}]";
    let errors = errors(&shop().with("web/group.yml", own), WEB);
    assert!(errors.contains("both web/group.yml and group.yml list it"), "{errors}");
}

#[test]
fn a_group_that_its_members_cannot_find_gets_a_warning() {
    let folder = Folder::group(&["name: a, file: a.yml", "name: b, file: too/deep/b.yml"]);
    let folder = folder.member("a.yml", "a", "").member("too/deep/b.yml", "b", "");
    let too_deep = folder.group_messages();
    assert_eq!(name(&folder, "too/deep/b.yml"), "default.b.web");
    fs::rename(folder.path("group.yml"), folder.path("shop.yml")).unwrap();
    let renamed = load_group(&folder.path("shop.yml"), &RELEASE).unwrap().warnings;
    assert_snapshot!(format!("{too_deep}\n\n{}", folder.relative(Problems(renamed))));
}
