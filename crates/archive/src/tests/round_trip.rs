use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use super::trees::{awkward_data, is_root, new_data, old_data, packed, snapshot, volumes};
use crate::{pack, settle, unpack};

fn restored(archive: &[u8]) -> tempfile::TempDir {
    let root = old_data();
    unpack(root.path(), archive).unwrap();
    settle(root.path()).unwrap();
    root
}

#[test]
fn a_restore_gives_back_every_entry() {
    let source = awkward_data();
    let target = restored(&packed(source.path()));
    assert_eq!(snapshot(target.path()), snapshot(source.path()));
}

#[test]
#[cfg(target_os = "linux")]
fn gnu_tar_lists_and_extracts_it() {
    let (source, target, folder) = (awkward_data(), volumes(&[]), volumes(&[]));
    let file = folder.path().join("backup.tar");
    fs::write(&file, packed(source.path())).unwrap();
    let tar = |flags: &str| {
        let mut command = Command::new("tar");
        command.args(["--warning=no-timestamp", flags]).arg(&file).current_dir(target.path());
        let output = command.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    };

    let list = tar("-tf");
    assert!(list.starts_with(".cutover-manifest\nconf\ndata\n"), "{list}");
    assert!(list.ends_with("logs/today\n.cutover-checksum\n"), "{list}");

    tar("-xpf");
    assert_eq!(
        fs::read_to_string(target.path().join(".cutover-manifest")).unwrap(),
        r#"{"format":2,"volumes":["conf","data","logs"]}"#
    );
    let mut extracted = snapshot(target.path());
    extracted.remove(Path::new(".cutover-manifest"));
    extracted.remove(Path::new(".cutover-checksum"));
    assert_eq!(extracted, snapshot(source.path()));
}

#[test]
fn sockets_and_staging_are_left_out() {
    let source = new_data();
    let expected = snapshot(source.path());
    let _socket = UnixListener::bind(source.path().join("data/socket")).unwrap();
    fs::create_dir_all(source.path().join("data/.cutover-restore/incoming/half")).unwrap();
    assert_eq!(snapshot(restored(&packed(source.path())).path()), expected);
}

#[test]
fn a_file_linked_into_two_volumes_becomes_two_files() {
    let source = new_data();
    fs::hard_link(source.path().join("logs/today"), source.path().join("conf/today")).unwrap();
    let target = restored(&packed(source.path()));
    for name in ["conf/today", "logs/today"] {
        assert_eq!(fs::read(target.path().join(name)).unwrap(), b"new logs/today");
        assert_eq!(target.path().join(name).metadata().unwrap().nlink(), 1);
    }
}

#[test]
fn unpack_leaves_the_live_data_alone() {
    let root = old_data();
    let before = snapshot(root.path());
    unpack(root.path(), &packed(new_data().path())[..]).unwrap();
    let mut after = snapshot(root.path());
    after.retain(|name, _| !name.iter().any(|part| part == ".cutover-restore"));
    assert_eq!(after, before);
}

#[test]
fn an_output_that_fails_at_the_last_byte_fails_the_backup() {
    let source = new_data();
    let mut output = packed(source.path());
    let error = pack(source.path(), &mut output[1..]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}

#[test]
fn a_backup_of_the_first_format_is_restored() {
    if !is_root() {
        return eprintln!("skipped: only root can give the sample's files their owners");
    }
    let root = restored(include_bytes!("../../samples/backup.1.tar"));
    let path = |name| root.path().join(name);
    assert!(snapshot(root.path()).keys().eq(snapshot(new_data().path()).keys()));
    for name in ["data/base/1", "data/version", "logs/today"] {
        assert_eq!(fs::read_to_string(path(name)).unwrap(), format!("new {name}"));
    }
    let about = |name| path(name).metadata().unwrap();
    assert_eq!(about("data/link").ino(), about("data/current/1").ino());
    assert_eq!((about("conf").uid(), about("conf").mode() & 0o7777), (70, 0o3775));
}

#[test]
fn a_host_folder_is_restored_from_format_2_and_left_alone_by_format_1() {
    if !is_root() {
        return eprintln!("skipped: only root can give the samples' files their owners");
    }
    let root = volumes(&["app+wal", "conf", "data", "logs"]);
    let read = |name| fs::read_to_string(root.path().join(name)).unwrap();
    fs::write(root.path().join("app+wal/1"), "live").unwrap();
    let restore = |archive: &[u8]| {
        let skipped = unpack(root.path(), archive).unwrap();
        settle(root.path()).unwrap();
        skipped
    };
    assert_eq!(restore(include_bytes!("../../samples/backup.1.tar")), ["app+wal"]);
    assert_eq!([read("app+wal/1"), read("data/version")], ["live", "new data/version"]);
    assert!(restore(include_bytes!("../../samples/backup.2.tar")).is_empty());
    assert_eq!([read("app+wal/1"), read("data/version")], ["archived\n", "second\n"]);
}
