//! The `container` block.

use crate::folder::Folder;

#[test]
fn each_container_has_its_own_options_and_they_are_stored() {
    let lines = "container: {shm_size: 256m, cap_add: [cap_net_admin]}
sidecars: [{name: a, image: 'a:1', container: {shm_size: 8192}}]";
    let template = Folder::container(lines).service().template;
    let (app, sidecar) = (&template.app.options, &template.sidecars[0].spec.options);
    assert_eq!((app.shm_size, sidecar.shm_size), (Some(256 << 20), Some(8192)));
    assert_eq!(Vec::from_iter(&app.cap_add), ["NET_ADMIN"]);
    assert!(sidecar.cap_add.is_empty());

    let plain = Folder::container("").service().template;
    assert_eq!(template.differences(&plain), ["container", "sidecars"]);
    assert_eq!(serde_json::from_value(serde_json::json!(template)).ok(), Some(template));
}

#[test]
fn a_bad_option_is_refused_with_the_fix() {
    for (lines, words) in [
        ("container: {cap_add: [NET_ADMN]}", "did you mean `NET_ADMIN`?"),
        ("container: {shm_size: 256}", "a number with no unit is bytes"),
        ("container: {shm_size: 0}", "write it as `256m`"),
        ("container: {shm_size: 1g}\nvolumes: ['a:/dev/shm/']", "remove one of the two"),
    ] {
        let problems = Folder::container(lines).messages();
        assert!(problems.contains(words), "{problems}");
    }
}
