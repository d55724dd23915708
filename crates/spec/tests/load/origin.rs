//! `build`, `files`, `pull: local` and `registry`.

use cutover_spec::{ArtifactSource, Build, ImageRef, Options, Pull, RuntimeKind, Username};

use crate::folder::{ADDRESS, Folder, PROCESS, RELEASE};

/// A file with no image, and these lines from line 4.
fn unnamed(more: &str) -> Folder {
    Folder::new(format!("version: 2\nservice: app\nhosts: [h1]\n{more}\n")).with("Dockerfile", "")
}

fn build_of(folder: &Folder) -> Build {
    match folder.service().origin {
        ArtifactSource::Build { build, .. } => build,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_path_alone_is_the_context_and_needs_no_image() {
    for line in ["build: .", "build: {}", "build: {context: ../app/, dockerfile: Dockerfile}"] {
        let folder = unnamed(&format!("{line}\ncommand: ./app"));
        let (service, build) = (folder.service(), build_of(&folder));
        assert_eq!((build.context, build.dockerfile), (folder.path(""), folder.path("Dockerfile")));
        assert_eq!((service.template.runtime, service.pull), (RuntimeKind::Docker, Pull::Missing));
        assert_eq!(service.template.app.image, Some(ImageRef::built()));
    }
}

#[test]
fn a_dockerfile_is_looked_for_in_the_context_and_then_beside_the_file() {
    for (line, found) in [
        ("build: web", "web/Containerfile"),
        ("build: {context: web, dockerfile: Both}", "web/Both"),
        ("build: {context: web, dockerfile: web/Both}", "web/Both"),
    ] {
        let folder =
            unnamed(line).with("web/Containerfile", "").with("web/Both", "").with("Both", "");
        assert_eq!(build_of(&folder).dockerfile, folder.path(found), "{line}");
    }
}

#[test]
fn arguments_stay_as_typed() {
    let build = build_of(&unnamed("build: {args: {A: 1.10, B: no, C: ''}, target: 010}"));
    assert_eq!(build.args.values().collect::<Vec<_>>(), ["1.10", "no", ""]);
    assert_eq!(build.target.as_deref(), Some("010"));
}

#[test]
fn what_is_not_used_need_not_exist() {
    let folder = unnamed("build: gone");
    assert!(folder.load(&ADDRESS).is_ok());
    let named = Options { image: Some("app:2".parse().unwrap()), ..RELEASE };
    assert_eq!(folder.load(&named).unwrap().service.origin, ArtifactSource::Host);
}

#[test]
fn mistakes_are_named() {
    for (line, part) in [
        ("build: gone", "`build` names no folder"),
        ("build:", "`build` has no value"),
        ("build: ..", "has no Dockerfile"),
        ("build: {dockerfile: Gone}", "`build.dockerfile` names no file"),
        ("build: {push: true}", "add `image: "),
        ("build: {args: {'A=b': c}}", "not a name"),
        ("build: {secrets: {a: hunter2}}", "exactly one source"),
        ("build: {secrets: {a: {file: 'b,c'}}}", "has a comma"),
        ("files: .", "has no `command`"),
    ] {
        let folder = unnamed(line);
        let messages = folder.messages();
        assert!(folder.problems().len() == 1 && messages.contains(part), "{line}: {messages}");
        assert!(!messages.contains("hunter2"), "{messages}");
    }
    let pinned = format!("image: app@sha256:{}\nbuild: .", "a".repeat(64));
    unnamed(&pinned).assert_only_error(4, "cannot be given a digest");
    unnamed("registry: {username: a, password: {env: B}}\nbuild: .").assert_only_error(4, "server");
    for (line, part) in [
        ("files: .", "does not apply to a container"),
        ("registry: {username: a}", "has no `password`"),
        ("registry: {username: a, password: hunter2}", "exactly one source"),
        ("registry: {server: 'https://a.test', username: a, password: {env: B}}", "no scheme"),
    ] {
        Folder::container(line).assert_only_error(5, part);
        assert!(!Folder::container(line).messages().contains("hunter2"));
    }
    Folder::new(format!("{PROCESS}build: .\nruntime: process")).assert_only_error(5, "a process");
}

#[test]
fn a_login_is_for_the_registry_of_the_files_own_image() {
    let folder = unnamed("image: ghcr.io/acme/app\nregistry: {username: ann, password: {env: T}}");
    let elsewhere = Options { image: Some("other.test/app".parse().unwrap()), ..RELEASE };
    let registry = folder.load(&elsewhere).unwrap().service.registry.unwrap();
    assert_eq!(
        (&*registry.server, registry.username),
        ("ghcr.io", Username::Written("ann".into()))
    );

    let unused = Folder::container("registry: {server: ghcr.io, username: a, password: {env: T}}");
    assert!(unused.messages().contains("the image comes from docker.io"));
}

#[test]
fn a_local_image_is_never_pulled() {
    let service = Folder::container("pull: local").service();
    assert_eq!((service.origin, service.pull), (ArtifactSource::Local, Pull::Never));
}
